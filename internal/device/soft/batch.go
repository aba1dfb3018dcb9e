package soft

import (
	"sync"

	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// maxPayload is the most that one frame carries: whole cache lines, within
	// MPA's 16-bit length and one TCP segment on loopback. Any more, and each
	// system call would end in a segment of a few bytes.
	maxPayload = 1<<16 - 128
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
	held   []*grant
	lent   int // the bytes of the pieces that are held

	crc   bool
	sum   uint32 // of the frame being built, up to start
	start int    // where in copied its bytes are not yet summed
}

var batches = sync.Pool{New: func() any {
	return &batch{
		copied: make([]byte, 0, largeSize),
		pieces: make([][]byte, 0, maxPieces),
		held:   make([]*grant, 0, maxPieces),
	}
}}

func (s *spares) borrowBatch(crc bool) *batch {
	b := s.batch.Swap(nil)
	if b == nil {
		b = batches.Get().(*batch)
	}
	b.crc = crc
	return b
}

func (s *spares) giveBackBatch(b *batch) {
	for _, g := range b.held {
		g.release()
	}
	clear(b.held)
	clear(b.pieces)
	b.copied, b.pieces, b.held, b.cut, b.lent = b.copied[:0], b.pieces[:0], b.held[:0], 0, 0
	if !s.batch.CompareAndSwap(nil, b) {
		batches.Put(b)
	}
}

func (b *batch) size() int { return len(b.copied) + b.lent }

// fits reports whether there is room for a frame of n bytes from any number of
// SGEs, and for a control frame after it.
func (b *batch) fits(n int) bool {
	return b.size()+frameOverhead+n+controlRoom <= largeSize && len(b.pieces)+2*maxSGE < maxPieces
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

// add appends payload bytes that g holds, and takes over the hold. Bytes that
// may change meanwhile are copied if they are summed, or the CRC would be wrong.
func (b *batch) add(payload []byte, g *grant, mayChange bool) {
	if len(payload) <= copyLimit || mayChange && b.crc {
		b.copied = append(b.copied, payload...)
		g.release()
		return
	}
	if b.crc {
		b.sum, b.start = wire.Sum(wire.Sum(b.sum, b.copied[b.start:]), payload), len(b.copied)
	}
	b.pieces, b.held, b.lent = append(b.gather(), payload), append(b.held, g), b.lent+len(payload)
}

// end closes a frame whose payload had n bytes.
func (b *batch) end(n int) {
	b.copied = append(b.copied, "\x00\x00\x00"[:wire.Padding(n)]...)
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

// appendFrom adds to dst all but the first skip bytes.
func (b *batch) appendFrom(dst []byte, skip int) []byte {
	for _, piece := range b.gather() {
		n := min(skip, len(piece))
		dst, skip = append(dst, piece[n:]...), skip-n
	}
	return dst
}
