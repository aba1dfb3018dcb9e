package soft

import "github.com/udapl/udapl/internal/device/soft/wire"

// input holds the bytes that have been read and not yet consumed.
type input struct {
	store      *buffer
	start, end int
}

func (in *input) len() int       { return in.end - in.start }
func (in *input) bytes() []byte  { return in.store.bytes[in.start:in.end] }
func (in *input) added(n int)    { in.end += n }
func (in *input) consumed(n int) { in.start += n }
func (in *input) discard()       { in.start, in.end = 0, 0 }

// room returns the space after the input, which is less than a frame. The space is
// enough to finish that frame.
func (in *input) room(cache *bufferCache) []byte {
	switch {
	case in.store == nil || len(in.store.bytes) == smallSize:
		in.moveTo(cache.borrow(largeSize), cache)
	case in.start == in.end || in.start+wire.MaxFrame > largeSize:
		in.start, in.end = 0, copy(in.store.bytes, in.bytes())
	}
	return in.store.bytes[in.end:]
}

// shrink keeps no more buffer than the input needs.
func (in *input) shrink(cache *bufferCache) {
	switch n := in.len(); {
	case in.store == nil:
	case n == 0:
		cache.giveBack(in.store)
		*in = input{}
	case n <= smallSize && len(in.store.bytes) > smallSize:
		in.moveTo(cache.borrow(n), cache)
	}
}

func (in *input) moveTo(b *buffer, cache *bufferCache) {
	if in.store != nil {
		in.start, in.end = 0, copy(b.bytes, in.bytes())
		cache.giveBack(in.store)
	}
	in.store = b
}

func (in *input) free() {
	in.store.free()
	*in = input{}
}
