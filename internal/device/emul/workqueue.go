package emul

import (
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

var errQueueFull = fmt.Errorf("the work queue is full; wait for a completion: %w", syscall.ENOMEM)

// workQueue holds work requests, each with room for maxSGE SGEs.
type workQueue[T any] struct {
	FIFO[T]
	sges          []device.SGE
	depth, maxSGE int
}

func checkQueue(name string, depth, mostDepth, sges int) error {
	if depth < 1 || depth > mostDepth {
		return Invalid("%s depth %d is not between 1 and %d", name, depth, mostDepth)
	}
	if sges < 1 || sges > MaxSGE {
		return Invalid("%d segments for each %s entry is not between 1 and %d", sges, name, MaxSGE)
	}
	return nil
}

func errSegments(n uint16, most int) error {
	return Invalid("a request names %d segments, where at most %d are allowed or given", n, most)
}

// list returns the first n SGEs of entry i.
func (w *workQueue[T]) list(i uint64, n int) []device.SGE { return w.sges[w.slot(i)*w.maxSGE:][:n] }

// add adds an entry, which the caller overwrites.
func (w *workQueue[T]) add(sges []device.SGE) *T {
	if w.Len() == len(w.items) {
		w.enlarge()
	}
	i := w.tail
	w.tail++
	copySGEs(w.list(i, len(sges)), sges)
	return w.at(i)
}

func (w *workQueue[T]) enlarge() {
	old := *w
	w.grow()
	w.sges = make([]device.SGE, len(w.items)*w.maxSGE)
	for i := w.head; i != w.tail; i++ {
		copy(w.list(i, w.maxSGE), old.list(i, w.maxSGE))
	}
}

// copySGEs is faster than the built-in copy for the usual one or two.
func copySGEs(dst, src []device.SGE) {
	dst = dst[:len(src)]
	for i := range src { //nolint:staticcheck // The built-in copy is a call.
		dst[i] = src[i]
	}
}

func totalLength(sges []device.SGE) (length uint64) {
	for i := range sges {
		length += uint64(sges[i].Length)
	}
	return length
}
