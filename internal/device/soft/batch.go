package soft

import (
	"math"
	"slices"
	"sync"

	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// copyLimit is the most that is cheaper to copy than to give its own piece.
	copyLimit = 1 << 10
	// maxPieces bounds the pieces of one system call.
	maxPieces = 128

	frameOverhead = wire.UntaggedSize + wire.MaxTrailer
	// controlRoom holds any frame that carries no application data.
	controlRoom = frameOverhead + wire.AtomicRequestSize
)

// batch gathers frames for one system call. Headers and small payloads are
// copied together; large payloads are held where they are.
type batch struct {
	copied []byte
	cut    int      // how much of copied is in pieces
	pieces [][]byte // the frames, in order
	held   []heldSpan
	limit  int // of its size
	lent   int // the bytes of the pieces that are held

	crc   bool
	sum   uint32 // of the frame being built, up to start
	start int    // where in copied its bytes are not yet summed
}

// heldSpan is a payload that is a piece of its own.
type heldSpan struct {
	emul.Span
	piece   int
	request uint64 // its index in the send queue, or noRequest for a response
}

const noRequest = math.MaxUint64

var batches = sync.Pool{New: func() any {
	return &batch{
		copied: make([]byte, 0, largeSize),
		pieces: make([][]byte, 0, maxPieces),
		held:   make([]heldSpan, 0, maxPieces),
	}
}}

func (c *bufferCache) borrowBatch(limit int, crc bool) *batch {
	b := c.batch.Swap(nil)
	if b == nil {
		b = batches.Get().(*batch)
	}
	b.limit, b.crc = limit, crc
	return b
}

func (c *bufferCache) giveBackBatch(b *batch) {
	for i := range b.held {
		b.held[i].Release()
	}
	if len(b.held) > 0 {
		// The batch must not keep the program's memory alive.
		clear(b.held)
		clear(b.pieces)
	}
	b.copied, b.pieces, b.held, b.cut, b.lent = b.copied[:0], b.pieces[:0], b.held[:0], 0, 0
	if !c.batch.CompareAndSwap(nil, b) {
		batches.Put(b)
	}
}

func (b *batch) size() int { return len(b.copied) + b.lent }

// fits reports whether there is room for a frame of n bytes from any number of
// SGEs, and for a control frame after it.
func (b *batch) fits(n int) bool {
	return b.size()+frameOverhead+n+controlRoom <= b.limit && len(b.pieces)+2*emul.MaxSGE < maxPieces
}

// control adds a whole message that carries no application data.
func (b *batch) control(op wire.Opcode, msn uint32, payload []byte) {
	b.begin(&wire.Header{Opcode: op, MSN: msn, Length: len(payload), Last: true})
	b.copied = append(b.copied, payload...)
	b.end(len(payload))
}

// mark is a place between frames, to which a batch can go back.
type mark struct{ copied, cut, pieces, lent int }

func (b *batch) begin(h *wire.Header) mark {
	before := mark{len(b.copied), b.cut, len(b.pieces), b.lent}
	b.sum, b.start = 0, len(b.copied)
	b.copied = h.Append(b.copied)
	return before
}

func (b *batch) rewind(to mark) {
	clear(b.pieces[to.pieces:])
	b.copied, b.cut, b.pieces, b.lent = b.copied[:to.copied], to.cut, b.pieces[:to.pieces], to.lent
}

// add appends payload bytes, and takes over the hold. It reports whether no page faulted.
func (b *batch) add(payload emul.Span, request uint64, mustCopy bool) bool {
	n := len(payload.Bytes)
	if n <= copyLimit || mustCopy {
		at := len(b.copied)
		b.copied = b.copied[:at+n]
		return payload.CopyOut(b.copied[at:])
	}
	b.pieces = append(b.gather(), payload.Bytes)
	b.held = append(b.held, heldSpan{payload, len(b.pieces) - 1, request})
	b.lent += n
	if !b.crc {
		return true
	}
	b.sum = wire.Sum(b.sum, b.copied[b.start:])
	b.start = len(b.copied)
	return emul.Guard(func() { b.sum = wire.Sum(b.sum, payload.Bytes) })
}

// end closes a frame whose payload had n bytes.
func (b *batch) end(n int) {
	for range wire.Padding(n) {
		b.copied = append(b.copied, 0)
	}
	if b.crc {
		b.sum = wire.Sum(b.sum, b.copied[b.start:])
	}
	b.copied = wire.AppendSum(b.copied, b.sum)
}

// gather returns everything so far.
func (b *batch) gather() [][]byte {
	if b.cut < len(b.copied) {
		b.pieces, b.cut = append(b.pieces, b.copied[b.cut:]), len(b.copied)
	}
	return b.pieces
}

// appendFrom adds all but the first skip bytes to dst, which has the capacity. It stops
// before a piece in which a page faults, and returns that too.
func (b *batch) appendFrom(dst []byte, skip int) ([]byte, *heldSpan) {
	for i, piece := range b.gather() {
		n := min(skip, len(piece))
		skip -= n
		piece = piece[n:]
		if !emul.Copy(dst[len(dst):cap(dst)], piece) {
			return dst, &b.held[slices.IndexFunc(b.held, func(h heldSpan) bool { return h.piece == i })]
		}
		dst = dst[:len(dst)+len(piece)]
	}
	return dst, nil
}
