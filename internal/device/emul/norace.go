//go:build !race

package emul

import "sync/atomic"

// RaceDetector says whether the race detector is on.
const RaceDetector = false

// origin matters only to the race detector. Without it a [Span] stays in registers.
type origin struct{}

func fromPeer() origin      { return origin{} }
func (origin) isPeer() bool { return false }

func copyUnseen(dst, src []byte) { copy(dst, src) }

// updateWord replaces *word atomically, and returns what it held.
func updateWord(word *uint64, update func(uint64) uint64) uint64 {
	for {
		old := atomic.LoadUint64(word)
		if atomic.CompareAndSwapUint64(word, old, update(old)) {
			return old
		}
	}
}
