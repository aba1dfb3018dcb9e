package wire

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

const (
	foldBlock = 256
	// foldMin is where folding starts to beat package crc32.
	foldMin = 4 * foldBlock
)

var canFold = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ && cpu.X86.HasSSE42

// foldFactors carry the two halves of 16 bytes forward by one block. Each exponent is one
// short, since the product of two bit-reversed numbers comes out shifted by one.
var foldFactors = [2]uint64{powerOfX(8*foldBlock + 32 - 1), powerOfX(8*foldBlock - 32 - 1)}

// powerOfX is x to the n modulo the CRC's polynomial, with its bits reversed.
func powerOfX(n int) uint64 {
	power := uint64(1) << 31
	for range n {
		power = power>>1 ^ power&1*crc32.Castagnoli
	}
	return power
}

// sumBlocks extends crc over as much of b as it can do quickly, and returns the rest.
func sumBlocks(crc uint32, b []byte) (uint32, []byte) {
	if len(b) < foldMin || !canFold {
		return crc, b
	}
	n := len(b) &^ (foldBlock - 1)
	return ^fold(^crc, b[:n], &foldFactors), b[n:]
}

// fold returns the CRC's register after two or more whole blocks. Carry-less multiplication
// reduces them to one block with the same remainder, for the CRC instruction to finish.
//
//go:noescape
func fold(register uint32, blocks []byte, factors *[2]uint64) uint32
