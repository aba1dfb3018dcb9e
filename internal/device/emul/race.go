//go:build race

package emul

import "sync"

// RaceDetector says whether the race detector is on.
const RaceDetector = true

// origin says whether an access is a peer's one-sided operation.
type origin bool

func fromPeer() origin        { return true }
func (o origin) isPeer() bool { return bool(o) }

// copyUnseen avoids the built-in copy, which reports to the detector even from here.
//
//go:norace
func copyUnseen(dst, src []byte) {
	const chunk = 256
	n := min(len(dst), len(src))
	i := 0
	for ; i+chunk <= n; i += chunk {
		*(*[chunk]byte)(dst[i:]) = *(*[chunk]byte)(src[i:])
	}
	for ; i < n; i++ {
		dst[i] = src[i]
	}
}

var atomics sync.Mutex

// updateWord is atomic only among peers, as on most adapters. Package atomic would run
// in the detector, which reports the access and cannot survive a page fault.
//
//go:norace
func updateWord(word *uint64, update func(uint64) uint64) uint64 {
	atomics.Lock()
	defer atomics.Unlock()
	old := *word
	*word = update(old)
	return old
}
