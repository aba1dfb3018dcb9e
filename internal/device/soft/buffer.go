package soft

import (
	"sync"
	"sync/atomic"
)

const (
	// A large buffer holds what one system call moves.
	largeSize = 272 << 10
	// A small one holds the few bytes that a connection keeps between calls.
	smallSize = 2 << 10
)

// buffer is borrowed for as long as it holds bytes, so idle connections have none.
type buffer struct{ bytes []byte }

var (
	largeBuffers = sync.Pool{New: func() any { return &buffer{make([]byte, largeSize)} }}
	smallBuffers = sync.Pool{New: func() any { return &buffer{make([]byte, smallSize)} }}
)

// bufferCache keeps what a poller's connections borrow on every call, since a
// sync.Pool alone forgets at each garbage collection.
type bufferCache struct {
	large atomic.Pointer[buffer]
	batch atomic.Pointer[batch]
}

// borrow returns a buffer of at least size bytes, which is at most largeSize.
func (c *bufferCache) borrow(size int) *buffer {
	if size <= smallSize {
		return smallBuffers.Get().(*buffer)
	}
	if b := c.large.Swap(nil); b != nil {
		return b
	}
	return largeBuffers.Get().(*buffer)
}

func (c *bufferCache) giveBack(b *buffer) {
	if len(b.bytes) == smallSize || !c.large.CompareAndSwap(nil, b) {
		b.free()
	}
}

// free returns b, which may be nil, to its pool.
func (b *buffer) free() {
	switch {
	case b == nil:
	case len(b.bytes) == smallSize:
		smallBuffers.Put(b)
	default:
		largeBuffers.Put(b)
	}
}
