//go:build !amd64

package shm

const canBypassCache = false

func storeLines(dst, src []byte) { copy(dst, src) }
