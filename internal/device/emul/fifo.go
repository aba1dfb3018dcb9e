package emul

// FIFO is a queue that grows on demand, so that an idle connection costs little
// however deep its queues may be. An entry keeps its index for life.
type FIFO[T any] struct {
	items      []T // a power of two long
	head, tail uint64
}

// Len is the number of entries.
func (f *FIFO[T]) Len() int { return int(f.tail - f.head) }

// First returns the oldest entry.
func (f *FIFO[T]) First() *T { return f.at(f.head) }

// Last returns the newest entry.
func (f *FIFO[T]) Last() *T { return f.at(f.tail - 1) }

// Pop removes the oldest entry.
func (f *FIFO[T]) Pop() { f.head++ }

// Clear removes every entry.
func (f *FIFO[T]) Clear() { f.head = f.tail }

// Push adds an entry, which the caller overwrites.
func (f *FIFO[T]) Push() *T {
	if f.Len() == len(f.items) {
		f.grow()
	}
	f.tail++
	return f.at(f.tail - 1)
}

func (f *FIFO[T]) slot(i uint64) int { return int(i & uint64(len(f.items)-1)) }

func (f *FIFO[T]) at(i uint64) *T { return &f.items[f.slot(i)] }

func (f *FIFO[T]) grow() {
	old := *f
	f.items = make([]T, max(2*len(old.items), 4))
	for i := f.head; i != f.tail; i++ {
		*f.at(i) = *old.at(i)
	}
}
