package soft

import (
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// This file is DDP: it checks each frame's header, and finds where its payload goes.

// admit checks a header before any payload is placed. If it returns false, the
// connection has stopped or waits for a receive.
func (r *reader) admit(h *wire.Header) bool {
	c := r.conn
	var code wire.Code
	switch h.Opcode {
	case wire.OpWrite:
		if h.Length == 0 {
			return true
		}
		violation := c.qp.CheckRemote(device.Key(h.STag), h.Offset, uint64(h.Length), device.AccessRemoteWrite)
		return r.allowed(violation)
	case wire.OpReadResponse:
		code = r.checkReadResponse(h)
	default:
		code = r.checkUntagged(h)
		if code != wire.OK || h.Opcode.Queue() != wire.QueueSend || r.inRTR {
			break
		}
		inbox := &c.qp.Inbox
		if !inbox.Taken() && !r.takeReceive() {
			return false
		}
		if h.Opcode.CarriesData() && h.Length > inbox.Size()-r.received {
			inbox.Fail(device.StatusLocalLength)
			code = wire.TooLong
		}
	}
	if code != wire.OK {
		c.refuse(r.blame(code))
	}
	return code == wire.OK
}

// allowed ends the connection if the frame being received has a violation.
func (r *reader) allowed(violation emul.Violation) bool {
	if violation != emul.NoViolation {
		r.conn.refuseAccess(r.blame(wire.OK), violation)
	}
	return violation == emul.NoViolation
}

var controlSizes = [...]int{
	wire.OpReadRequest:    wire.ReadRequestSize,
	wire.OpImmediate:      wire.ImmediateSize,
	wire.OpImmediateSE:    wire.ImmediateSize,
	wire.OpAtomicRequest:  wire.AtomicRequestSize,
	wire.OpAtomicResponse: wire.AtomicResponseSize,
}

func (r *reader) checkUntagged(h *wire.Header) wire.Code {
	c := r.conn
	queue, offset := h.Opcode.Queue(), uint64(0)
	if queue == wire.QueueSend {
		offset = uint64(r.received)
	}
	switch {
	case h.MSN != r.msn[queue]+1:
		return wire.InvalidMSN
	case h.Offset != offset:
		return wire.InvalidOffset
	case !h.Opcode.CarriesData() && (!h.Last || offset != 0 || h.Length != controlSizes[h.Opcode]):
		return wire.Malformed
	case queue == wire.QueueRequest && c.state == open && c.writer.responses.Len() >= c.readsIn:
		return wire.NoBuffer
	}
	return wire.OK
}

// takeReceive fills the inbox, or starts the wait for a receive. Nothing more is
// read meanwhile, so the transport holds the peer back.
func (r *reader) takeReceive() bool {
	c := r.conn
	if c.qp.Inbox.Await() {
		r.receiveTimer.Clear()
		return true
	}
	r.waiting = true
	if c.state != open {
		c.stop() // Waiting would hide the peer's answer to the disconnect.
	} else if !r.receiveTimer.IsSet() {
		r.receiveTimer.Set(c.dev.config.ReceiveWait)
	}
	return false
}

func (r *reader) noReceiveCame() {
	c := r.conn
	limit := c.dev.config.ReceiveWait
	if c.qp.Inbox.Advanced() {
		r.receiveTimer.Set(limit)
		return
	}
	if c.transport.hungUp() {
		// The peer ended in order, and this side never asked for the message.
		c.stop()
		c.conclude(device.Event{Kind: device.Disconnected})
	}
	c.terminate(r.blame(wire.NoBuffer),
		fmt.Errorf("this side ended the connection because a message found no receive posted within %v: %w",
			limit, syscall.ENOBUFS))
}

// awaitedRequest returns the oldest request that awaits a response, or nil.
func (r *reader) awaitedRequest() *emul.Request {
	if r.conn.writer.unanswered == 0 {
		return nil
	}
	sends := &r.conn.qp.Sends
	for r.awaited = max(r.awaited, sends.Head()); ; r.awaited++ {
		if request := sends.At(r.awaited); request.AwaitsResponse() && !request.Answered {
			return request
		}
	}
}

func (r *reader) checkReadResponse(h *wire.Header) wire.Code {
	request := r.awaitedRequest()
	if request == nil {
		return wire.UnexpectedOpcode
	}
	var code wire.Code
	switch left := request.Length - r.answered; {
	case request.IsAtomic():
		code = wire.UnexpectedOpcode
	case h.Last && h.Length < left:
		code = wire.Malformed
	case request.Length == 0 && h.Length == 0:
		// DDP checks nothing in a segment of no bytes.
	case h.STag != request.Seq:
		code = wire.TaggedInvalidSTag
	case h.Offset != uint64(r.answered) || h.Length > left:
		code = wire.TaggedOutOfBounds
	}
	if code != wire.OK {
		r.conn.qp.Sends.Fail(r.awaited, device.StatusBadResponse)
	}
	return code
}

// target holds the memory for the next bytes of the frame's payload, at most limit
// of them. If that memory is not there, it ends the connection, and holds nothing.
func (r *reader) target(limit int) (span emul.Span) {
	qp, done := r.conn.qp, r.frame.Length-r.left
	switch r.frame.Opcode {
	case wire.OpWrite:
		span, violation := qp.HoldRemote(device.Key(r.frame.STag), r.frame.Offset+uint64(done), limit, device.AccessRemoteWrite)
		r.allowed(violation)
		return span
	case wire.OpReadResponse:
		span = qp.Sends.Sink(r.awaited).Hold(r.answered+done, limit)
	default:
		span = qp.Inbox.Buffer().Hold(r.received+done, limit)
	}
	if span.Bytes == nil {
		r.targetFailed(emul.ErrLocalAccess)
	}
	return span
}

// targetFailed ends the connection because the frame's payload cannot be stored.
func (r *reader) targetFailed(cause error) {
	c := r.conn
	switch r.frame.Opcode {
	case wire.OpWrite:
		r.allowed(emul.PageFault)
		return
	case wire.OpReadResponse, wire.OpAtomicResponse:
		c.qp.Sends.Fail(r.awaited, device.StatusLocalProtection)
	default:
		c.qp.Inbox.Fail(device.StatusLocalProtection)
	}
	c.failLocally(cause)
}

// placed finishes a frame of data.
func (r *reader) placed(h *wire.Header) {
	switch h.Opcode {
	case wire.OpWrite:
		r.writing += uint32(h.Length)
		if h.Last {
			r.lastWrite, r.writing = r.writing, 0
		}
	case wire.OpReadResponse:
		r.answered += h.Length
		r.responseBytes += uint64(h.Length)
		if h.Last {
			r.responded()
		}
	default:
		r.received += h.Length
		if !h.Last {
			return
		}
		completion := device.Completion{Length: uint32(r.received)}
		if h.Opcode.Invalidates() {
			if !r.answerEarlierReads() || !r.allowed(r.conn.qp.Invalidate(device.Key(h.STag))) {
				return
			}
			completion.Kind, completion.Imm = device.RecvInvalidate, h.STag
		}
		r.deliver(h, completion)
	}
}

// deliver completes the receive of the message that h ends.
func (r *reader) deliver(h *wire.Header, completion device.Completion) {
	r.msn[wire.QueueSend] = h.MSN
	r.received, r.lastWrite, r.inRTR = 0, 0, false
	r.conn.writer.burst.Heard()
	r.conn.qp.Inbox.Complete(completion, h.Opcode.Solicited())
}

// responded finishes the awaited request.
func (r *reader) responded() {
	r.answered = 0
	r.responseBytes++ // A response of no bytes is progress too.
	r.conn.writer.answered(r.awaited)
}
