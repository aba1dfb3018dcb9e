package soft

import (
	"errors"
	"io"
	"syscall"

	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// turnBytes is how much one connection moves, each way, before others get a turn.
	turnBytes = 2 << 20
	// Without CRCs, a payload with this much to come is read straight into place.
	directMin = 4 << 10
	// stagedRead is how much is then read at once where a frame's size is unknown.
	stagedRead = 32 << 10
	// stagedShared is the same where a read is no system call.
	stagedShared = 2 << 10
	// lastBytes of a payload are never read in place, so that they can land last.
	lastBytes = 8
)

// reader is the inbound half of a connection. It can stop at any byte. This file cuts
// the bytes into frames, and reader_place.go and reader_control.go act on them.
//
// With CRCs a frame is checked whole before any of it is placed, so that bad
// bytes never land, and a region that others change cannot spoil the sum.
type reader struct {
	conn  *conn
	input input
	bytes uint64 // ever read
	ended bool

	frame   wire.Header
	summed  bool // its CRC has been checked, before a wait for a receive
	inFrame bool // its header has been consumed
	left    int  // of its payload
	trailer int

	msn       [wire.Queues]uint32 // the last seen whole
	received  int                 // the bytes of the present send so far
	writing   uint32              // and of the present write
	lastWrite uint32              // the length of the write that immediate data would follow
	inRTR     bool                // the present send is the ready-to-receive message, and takes no receive

	awaited       uint64 // no request before this one awaits a response
	answered      int    // the bytes of that request's response so far
	responseBytes uint64 // ever placed

	waiting      bool       // the next message has no receive, so nothing more is read
	receiveTimer emul.Timer // bounds that wait
}

func (r *reader) init(c *conn) {
	r.conn = c
	r.receiveTimer = emul.NewTimer(c, r.noReceiveCame)
}

func (r *reader) wants() emul.Readiness {
	if r.ended || r.waiting {
		return 0
	}
	return emul.Readable
}

func (r *reader) midFrame() bool { return r.inFrame || r.input.len() > 0 }

// owed reports whether the peer has begun something that it must finish.
func (r *reader) owed() bool {
	return !r.waiting && (r.conn.writer.unanswered > 0 || r.midFrame() || r.conn.qp.Inbox.Taken())
}

// stop gives up the present message. All input is discarded from now on.
func (r *reader) stop() {
	r.waiting, r.inFrame = false, false
	r.input.discard()
	r.receiveTimer.Stop()
	r.conn.qp.Inbox.Flush()
}

// receive reads and acts on what has arrived, and reports whether anything had.
func (r *reader) receive() bool {
	c, before := r.conn, r.bytes
	if c.qp == nil || c.state == requested {
		c.handshake.expectNothing()
		return false
	}
	for more := true; more && r.bytes < before+turnBytes && !r.waiting && !r.ended; {
		var err error
		more, err = r.read()
		r.consume()
		if err != nil {
			r.end(err)
		}
	}
	r.input.shrink(c.buffers)
	return r.bytes != before
}

func (r *reader) end(err error) {
	r.ended = true
	if errors.Is(err, io.EOF) {
		r.conn.peerClosed()
	} else {
		r.conn.lose(err)
	}
}

// resume goes on with a message that waited for a receive, and reports whether there was one.
func (r *reader) resume() bool {
	if !r.waiting {
		return false
	}
	r.waiting = false
	r.consume()
	r.input.shrink(r.conn.buffers)
	return true
}

// read makes one system call, and reports whether it got all that it asked for.
func (r *reader) read() (bool, error) {
	c := r.conn
	room := r.input.room(c.buffers)
	if !c.crc && !c.stopped {
		if r.inFrame && r.left >= directMin {
			return r.readInPlace(room)
		}
		staged := stagedRead
		if c.shared {
			staged = stagedShared
		}
		room = room[:min(len(room), staged)]
	}
	n, err := c.transport.read(room, nil)
	r.input.added(n)
	r.bytes += uint64(n)
	return n == len(room), err
}

// readInPlace reads payload to where it belongs, and its end and the next header to room.
func (r *reader) readInPlace(room []byte) (bool, error) {
	target := r.target(r.left - lastBytes)
	if target.Bytes == nil {
		return true, nil
	}
	room = room[:lastBytes+r.trailer+wire.UntaggedSize]
	if len(target.Bytes) < r.left-lastBytes {
		room = nil
	}
	n, err := r.conn.transport.read(target.Bytes, room)
	target.Release()
	if err != nil && errors.Is(err, syscall.EFAULT) {
		r.targetFailed(emul.ErrPageFault)
		return true, nil
	}
	placed := min(n, len(target.Bytes))
	r.left -= placed
	r.input.added(n - placed)
	r.bytes += uint64(n)
	return n == len(target.Bytes)+len(room), err
}

// consume acts on the input, and leaves less than a frame unless a message has to wait.
func (r *reader) consume() {
	c := r.conn
	for r.input.len() > 0 && !r.waiting && !c.stopped {
		var n int
		if r.inFrame {
			n = r.continueFrame(r.input.bytes())
		} else {
			n = r.startFrame(r.input.bytes())
		}
		if n == 0 {
			break
		}
		r.input.consumed(n)
	}
	if c.stopped {
		r.input.discard()
	}
}

// startFrame returns how much of input it consumed: nothing, if it needs more.
func (r *reader) startFrame(input []byte) int {
	c := r.conn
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
	if c.handshake.expectsFrame {
		r.inRTR = c.handshake.firstFrame(h)
	}
	if c.stopped || !r.admit(h) {
		r.summed = true
		return 0
	}
	r.summed = false
	if !h.Opcode.CarriesData() {
		r.control(h, input[headerSize:][:h.Length])
		return size
	}
	r.inFrame, r.left, r.trailer = true, h.Length, size-headerSize-h.Length
	return headerSize + r.continueFrame(input[headerSize:])
}

// continueFrame places payload, and finishes the frame after its last byte.
func (r *reader) continueFrame(input []byte) int {
	used := 0
	for r.left > 0 && used < len(input) {
		target := r.target(min(r.left, len(input)-used))
		if target.Bytes == nil {
			return used
		}
		if !target.CopyIn(input[used:]) {
			r.targetFailed(emul.ErrPageFault)
			return used
		}
		r.left -= len(target.Bytes)
		used += len(target.Bytes)
	}
	n := min(r.trailer, len(input)-used)
	r.trailer -= n
	if r.trailer == 0 {
		r.inFrame = false
		r.placed(&r.frame)
	}
	return used + n
}

// blame is a Terminate for the frame being received.
func (r *reader) blame(code wire.Code) wire.Terminate {
	return wire.Terminate{Code: code, Frame: r.frame, HasFrame: true}
}
