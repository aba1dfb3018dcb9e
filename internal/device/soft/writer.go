package soft

import (
	"errors"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// writer is the outbound half of a connection. This file moves batches of frames to the
// transport, and writer_frames.go fills them.
//
// What the transport does not take of a batch is copied to the backlog. So no
// registered memory is held between calls, and every frame can be finished
// whatever becomes of its region or queue pair.
type writer struct {
	conn *conn

	written    uint64 // requests before this one have reached the transport
	next       uint64 // and before this one, a batch
	offset     int    // the bytes of request next that have
	unanswered int    // reads and atomics that await a response
	burst      emul.Burst

	responses emul.FIFO[response]
	// Messages do not interleave: requests and responses take turns between them.
	responding, midMessage bool

	msn        [wire.Queues]uint32 // the last used
	maxPayload int                 // of a frame; 0 until it matters

	backlog     []byte
	store       *buffer // behind backlog
	piece       [1][]byte
	bytes       uint64 // ever written
	requestsEnd uint64 // what bytes is once the last batch with a request has been
	more        bool   // its turn ended with frames to send
	full        bool   // it has frames to send, and the transport no room
	ended       bool
	err         error // why it ended, if not in order
}

// response is what a peer's read or atomic request is owed.
type response struct {
	msn    uint32
	read   wire.ReadRequest
	sent   int
	atomic bool
	result wire.AtomicResponse
}

// blame is a Terminate for r's read request.
func (r *response) blame() wire.Terminate {
	frame := wire.Header{Opcode: wire.OpReadRequest, MSN: r.msn, Length: wire.ReadRequestSize, Last: true}
	return wire.Terminate{Frame: frame, HasFrame: true, Request: r.read}
}

// sendFault is a frame that could not be built. It is acted on once the frames
// before it have gone.
type sendFault struct {
	status    device.Status // of request next, unless a response has a violation
	err       error
	violation emul.Violation
}

// blocked reports whether the writer waits for room in the transport.
func (w *writer) blocked() bool { return len(w.backlog) > 0 || w.full }

func (w *writer) wants() emul.Readiness {
	if !w.ended && (w.more || w.blocked()) {
		return emul.Writable
	}
	return 0
}

// delivered grows while the peer reads. What was written would not do: the system
// asks for more only once much of its buffer is free.
func (w *writer) delivered() uint64 {
	if w.conn.transport == nil {
		return w.bytes
	}
	undelivered, _ := w.conn.transport.undelivered()
	return w.bytes - uint64(undelivered)
}

func (w *writer) owe(r response) { *w.responses.Push() = r }

// owesRead reports whether the latest response that is owed is a read's.
func (w *writer) owesRead() bool { return w.responses.Len() > 0 && !w.responses.Last().atomic }

// answered notes that request i has its whole response.
func (w *writer) answered(i uint64) {
	sends := &w.conn.qp.Sends
	sends.At(i).Answered = true
	w.unanswered--
	w.burst.Heard()
	sends.Retire(w.written)
}

// appendBytes adds to the output, between frames.
func (w *writer) appendBytes(b []byte) { w.backlog = append(w.backlog, b...) }

// appendFrame adds a frame that belongs to no request.
func (w *writer) appendFrame(h wire.Header, payload []byte) {
	w.backlog = wire.AppendFrame(w.backlog, h, payload, w.conn.crc)
}

// transmit writes what it can.
func (w *writer) transmit() {
	c := w.conn
	w.more, w.full = false, false
	w.burst.Drained()
	for limit := w.bytes + turnBytes; c.state != closed && w.drainBacklog(); {
		if c.state != open || c.handshake.holding || !w.pickMessage() {
			return
		}
		if w.bytes >= limit {
			w.more = true
			return
		}
		room := c.transport.room()
		if room == 0 {
			w.full = true
			return
		}
		w.writeBatch(room)
		if w.blocked() {
			return
		}
	}
}

func (w *writer) writeBatch(room int) {
	c := w.conn
	b := c.buffers.borrowBatch(room, c.crc)
	next, offset := w.next, w.offset
	fault := w.fill(b)
	size := b.size()
	if w.next != next || w.offset != offset {
		w.requestsEnd = w.bytes + uint64(size)
	}
	if size > 0 {
		n := w.write(b.gather())
		if n < size && !w.ended && !w.keepRest(b, n) {
			return
		}
	}
	c.buffers.giveBackBatch(b)
	if !w.blocked() {
		w.caughtUp()
	}
	if fault != nil {
		w.failed(fault)
	}
}

// keepRest copies all but n bytes of b to the backlog. If a page faults it gives b back and
// ends the connection. Part of that frame may have gone, so no Terminate can follow: the
// peer learns of the fault from the frame's being cut short.
func (w *writer) keepRest(b *batch, n int) bool {
	c := w.conn
	w.store = c.buffers.borrow(b.size() - n)
	var faulted *heldSpan
	w.backlog, faulted = b.appendFrom(w.store.bytes[:0], n)
	if faulted == nil {
		return true
	}
	request := faulted.request
	c.buffers.giveBackBatch(b)
	if request == noRequest {
		c.fail(errAccessFaulted)
	} else {
		c.qp.Sends.Fail(request, device.StatusLocalProtection)
		c.fail(requestFailed(emul.ErrPageFault))
	}
	return false
}

// write leaves it to the reader to report a failure, because the input may
// still hold the reason: a Terminate, or the peer's orderly end.
func (w *writer) write(pieces [][]byte) int {
	n, err := w.conn.transport.write(pieces)
	w.bytes += uint64(n)
	if err != nil {
		w.ended = true
		if !errors.Is(err, syscall.EPIPE) {
			w.err = err
		}
	}
	return n
}

// drainBacklog reports whether the transport is ready for new frames.
func (w *writer) drainBacklog() bool {
	if w.blocked() && !w.ended {
		w.piece[0] = w.backlog
		w.backlog = w.backlog[w.write(w.piece[:]):]
		if w.blocked() {
			return false
		}
		w.dropBacklog()
		w.caughtUp()
	}
	return !w.ended
}

func (w *writer) dropBacklog() {
	w.store.free()
	w.backlog, w.store, w.piece[0] = nil, nil, nil
}

// caughtUp notes that every frame so far has reached the transport.
func (w *writer) caughtUp() {
	if qp := w.conn.qp; qp != nil && !w.ended {
		w.written = w.next
		qp.Sends.Retire(w.written)
	}
}

// finish writes the frames that have begun, and then half-closes.
func (w *writer) finish() {
	w.more, w.full = false, false
	if t := w.conn.transport; !w.ended && w.drainBacklog() && t.flushed() {
		t.closeWrite()
		w.ended = true
	}
}

// stop flushes the requests, and forgets the responses.
func (w *writer) stop() {
	sends := &w.conn.qp.Sends
	sends.Flush()
	w.next, w.unanswered = sends.Tail(), 0
	w.responses.Clear()
}

func (w *writer) failed(fault *sendFault) {
	c := w.conn
	switch {
	case fault.violation != emul.NoViolation:
		c.refuseAccess(w.responses.First().blame(), fault.violation)
	case fault.status == device.StatusFlushed:
		c.giveUpSending()
	default:
		c.qp.Sends.Fail(w.next, fault.status)
		c.failLocally(fault.err)
	}
}

// requestOf finds the outstanding request that a frame of this side's came from.
func (w *writer) requestOf(frame wire.Header) (uint64, bool) {
	sends := &w.conn.qp.Sends
	for i := sends.Head(); i <= w.next && i < sends.Tail(); i++ {
		r := sends.At(i)
		var match bool
		switch {
		case frame.Opcode == wire.OpWrite:
			match = (r.Opcode == device.OpWrite || r.Opcode == device.OpWriteImm) &&
				uint32(r.RKey) == frame.STag && frame.Offset-r.RemoteAddr < uint64(r.Length)
		case frame.Opcode.Tagged():
		case frame.Opcode.Queue() == wire.QueueRequest:
			match = r.AwaitsResponse() && r.Seq == frame.MSN
		case frame.Opcode.Queue() == wire.QueueSend:
			match = !r.AwaitsResponse() && r.Seq == frame.MSN
		}
		if match {
			return i, true
		}
	}
	return 0, false
}
