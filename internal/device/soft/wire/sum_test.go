package wire

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSumAgreesWithTheStandardLibrary(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	rng, data := rand.New(source), make([]byte, MaxFrame+64)
	_, _ = source.Read(data)
	for size := 0; size <= MaxFrame; size += 1 + size/2048*rng.IntN(100) {
		before, b := rng.Uint32(), data[rng.IntN(64):][:size]
		require.Equal(t, crc32.Update(before, castagnoli, b), Sum(before, b), "%d bytes", size)
	}
}
