package soft

import (
	"errors"
	"io"

	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// Without CRCs, a payload with this much to come is read straight into place.
	directMin = 4 << 10
	// stagedRead is how much is then read at once where a frame's size is unknown.
	stagedRead = 32 << 10
)

// receiver is the inbound half of the frame engine. It can stop at any byte.
//
// With CRCs a frame is checked whole before any of it is placed, so that bad
// bytes never land, and a region that others change cannot spoil the sum.
type receiver struct {
	store      *buffer
	start, end int // the input that is yet to be consumed

	frame   wire.Header
	summed  bool // its CRC has been checked, before a wait for a receive
	inFrame bool // its header has been consumed
	left    int  // of its payload
	trailer int

	msn       [wire.Queues]uint32 // the last seen whole
	inbox     inbox
	awaited   uint64 // no send queue entry before this one awaits a response
	answered  int    // the bytes of that entry's response so far
	writing   uint32 // the bytes of the present write so far
	lastWrite uint32 // the length of the write that immediate data would follow
	local     keyCache
	remote    keyCache

	bytes   uint64 // ever read
	starved bool   // the next message waits for a receive
	ended   bool
}

func (r *receiver) midFrame() bool { return r.inFrame || r.start < r.end }

func (r *receiver) dropInput() {
	r.store.free()
	r.store, r.start, r.end = nil, 0, 0
}

// receive reads and acts on what has arrived.
func (c *conn) receive() {
	r := &c.rx
	if c.qp == nil || c.state == requested {
		c.expectNothing()
		return
	}
	if c.stopped {
		// A message that waited for a receive may have left the buffer full.
		r.start, r.inFrame = r.end, false
	}
	spares := &c.qp.poller.spares
	for limit, more := r.bytes+turnBytes, true; more && r.bytes < limit && !r.starved && !r.ended; {
		r.makeRoom(spares)
		var err error
		more, err = c.read()
		c.consume()
		if err != nil {
			c.inputEnded(err)
		}
	}
	r.shrink(spares)
}

// expectNothing reads from a requester, which may not send before the answer.
func (c *conn) expectNothing() {
	b := smallBuffers.Get().(*buffer)
	defer b.free()
	if n, err := c.sock.read(b.bytes, nil); n > 0 || err != nil {
		c.lose(errRequesterLeft)
	}
}

func (c *conn) inputEnded(err error) {
	if c.rx.ended = true; errors.Is(err, io.EOF) {
		c.peerClosed()
	} else {
		c.lose(err)
	}
}

// resume goes on with a message that waited for a receive.
func (c *conn) resume() {
	c.mu.Lock()
	defer c.unlock()
	if !c.rx.starved {
		return
	}
	// If another connection takes the receive first, the deadline stands.
	c.rx.starved = false
	c.consume()
	c.rx.shrink(&c.qp.poller.spares)
	if len(c.tx.backlog) == 0 {
		c.transmit()
	}
}

// makeRoom leaves the input in a large buffer, with room to finish its frame.
func (r *receiver) makeRoom(spares *spares) {
	switch {
	case r.store == nil || len(r.store.bytes) == smallSize:
		r.moveTo(spares.borrow(largeSize), spares)
	case r.start == r.end || r.start+wire.MaxFrame > largeSize:
		r.start, r.end = 0, copy(r.store.bytes, r.store.bytes[r.start:r.end])
	}
}

// shrink keeps no more buffer than the input needs.
func (r *receiver) shrink(spares *spares) {
	switch n := r.end - r.start; {
	case r.store == nil:
	case n == 0:
		spares.giveBack(r.store)
		r.store, r.start, r.end = nil, 0, 0
	case n <= smallSize && len(r.store.bytes) > smallSize:
		r.moveTo(spares.borrow(n), spares)
	}
}

func (r *receiver) moveTo(b *buffer, spares *spares) {
	if r.store != nil {
		r.start, r.end = 0, copy(b.bytes, r.store.bytes[r.start:r.end])
		spares.giveBack(r.store)
	}
	r.store = b
}

// read makes one system call, and reports whether it got all that it asked for.
func (c *conn) read() (bool, error) {
	r := &c.rx
	room := r.store.bytes[r.end:]
	if !c.crc && !c.stopped {
		if r.inFrame && r.left >= directMin {
			return c.readInPlace(room)
		}
		room = room[:min(len(room), stagedRead)]
	}
	n, err := c.sock.read(room, nil)
	r.end, r.bytes = r.end+n, r.bytes+uint64(n)
	return n == len(room), err
}

// readInPlace reads payload to where it belongs, and the next header to room.
func (c *conn) readInPlace(room []byte) (bool, error) {
	r := &c.rx
	target, g := c.target(r.left)
	if target == nil {
		return true, nil
	}
	if room = room[:r.trailer+wire.UntaggedSize]; len(target) < r.left {
		room = nil
	}
	n, err := c.sock.read(target, room)
	g.release()
	placed := min(n, len(target))
	r.left, r.end, r.bytes = r.left-placed, r.end+n-placed, r.bytes+uint64(n)
	return n == len(target)+len(room), err
}

// consume acts on the input, as far as it goes.
func (c *conn) consume() {
	r := &c.rx
	for r.start < r.end && !r.starved && !c.stopped {
		input := r.store.bytes[r.start:r.end]
		var n int
		if r.inFrame {
			n = c.continueFrame(input)
		} else {
			n = c.startFrame(input)
		}
		if n == 0 {
			break
		}
		r.start += n
	}
	if c.stopped {
		r.start, r.inFrame = r.end, false
	}
}

// startFrame returns how much of input it consumed: nothing, if it needs more.
func (c *conn) startFrame(input []byte) int {
	r := &c.rx
	if len(input) < wire.LengthSize {
		return 0
	}
	size := wire.FrameSize(input)
	if c.crc && !r.summed {
		if len(input) < size {
			return 0
		}
		if !wire.SumMatches(input[:size]) {
			c.refuse(wire.Terminate{Code: wire.BadCRC})
			return 0
		}
	}
	h := &r.frame
	headerSize, code := h.Parse(input)
	if code != wire.OK {
		c.refuse(wire.Terminate{Code: code})
	}
	if headerSize == 0 || !h.Opcode.CarriesData() && len(input) < size {
		return 0
	}
	if h.Opcode == wire.OpTerminate {
		c.terminated(wire.ParseTerminate(input[headerSize:][:h.Length]))
		return size
	}
	if c.state == confirming {
		c.confirm(h)
	} else if (c.tx.held || c.reminders > 0) && c.state == open {
		c.tx.held, c.reminders = false, 0
		c.clearDeadline()
	}
	if c.stopped || !c.admitFrame(h) {
		r.summed = true
		return 0
	}
	r.summed = false
	if !h.Opcode.CarriesData() {
		c.control(h, input[headerSize:][:h.Length])
		return size
	}
	r.inFrame, r.left, r.trailer = true, h.Length, size-headerSize-h.Length
	return headerSize + c.continueFrame(input[headerSize:])
}

// continueFrame places payload, and finishes the frame after its last byte.
func (c *conn) continueFrame(input []byte) int {
	r := &c.rx
	used := 0
	for r.left > 0 && used < len(input) {
		target, g := c.target(min(r.left, len(input)-used))
		if target == nil {
			return used
		}
		n := copy(target, input[used:])
		g.release()
		r.left, used = r.left-n, used+n
	}
	n := min(r.trailer, len(input)-used)
	if r.trailer -= n; r.trailer == 0 {
		r.inFrame = false
		c.placed(&r.frame)
	}
	return used + n
}
