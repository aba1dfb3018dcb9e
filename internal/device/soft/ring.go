package soft

import "github.com/udapl/udapl/internal/device"

// ring is a queue that grows on demand, so that an idle connection costs little
// however deep its queues may be. An entry keeps its index for life, and has
// room for stride SGEs.
type ring[T any] struct {
	items      []T // a power of two long
	sges       []device.SGE
	stride     int
	head, tail uint64
}

func (r *ring[T]) len() int { return int(r.tail - r.head) }

func (r *ring[T]) slot(i uint64) int { return int(i & uint64(len(r.items)-1)) }

func (r *ring[T]) at(i uint64) *T { return &r.items[r.slot(i)] }

// list returns the first n SGEs of entry i.
func (r *ring[T]) list(i uint64, n int) []device.SGE { return r.sges[r.slot(i)*r.stride:][:n] }

// push adds an entry, which the caller overwrites.
func (r *ring[T]) push(sges []device.SGE) *T {
	if r.len() == len(r.items) {
		r.grow()
	}
	i := r.tail
	r.tail++
	copy(r.list(i, len(sges)), sges)
	return r.at(i)
}

func (r *ring[T]) grow() {
	old, size := *r, max(2*len(r.items), 4)
	r.items, r.sges = make([]T, size), make([]device.SGE, size*r.stride)
	for i := r.head; i != r.tail; i++ {
		*r.at(i) = *old.at(i)
		copy(r.list(i, r.stride), old.list(i, r.stride))
	}
}
