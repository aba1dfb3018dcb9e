package shm

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestUncachedCopyAtEveryAlignment(t *testing.T) {
	src := make([]byte, longCopy+2*cacheLine)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for offset := range cacheLine {
		for _, n := range []int{longCopy, longCopy + offset, longCopy + cacheLine - offset} {
			got, want := make([]byte, len(src)+cacheLine), make([]byte, len(src)+cacheLine)
			require.True(t, copyUncached(got[offset:][:n], src[1:]))
			copy(want[offset:][:n], src[1:])
			require.True(t, bytes.Equal(want, got), "%d bytes at %d", n, offset)
		}
	}
}

func TestUncachedCopySurvivesAPageFault(t *testing.T) {
	page := os.Getpagesize()
	src, err := unix.Mmap(-1, 0, 3*page, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(src)) }()
	require.NoError(t, unix.Mprotect(src[page:2*page], unix.PROT_NONE))
	assert.False(t, copyUncached(make([]byte, len(src)), src))
}

func TestCopierFollowsTheFasterWay(t *testing.T) {
	var c copier
	bypassed := func(copies int, cached time.Duration) (n int) {
		for range copies {
			if c.bypassNext() {
				c.uncached.note(2*time.Microsecond, MaxRecord)
				n++
			} else {
				c.cached.note(cached, MaxRecord)
			}
		}
		return n
	}
	for range 2 {
		bypassed(retryEvery, time.Microsecond)
		assert.Zero(t, bypassed(1, time.Second), "one copy is interrupted")
		assert.Equal(t, 1, bypassed(retryEvery, time.Microsecond), "the cores share a cache")
		bypassed(retryEvery, 16*time.Microsecond)
		assert.Equal(t, retryEvery-1, bypassed(retryEvery, 16*time.Microsecond), "they do not")
	}
}
