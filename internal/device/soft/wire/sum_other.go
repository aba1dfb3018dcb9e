//go:build !amd64

package wire

func sumBlocks(crc uint32, b []byte) (uint32, []byte) { return crc, b }
