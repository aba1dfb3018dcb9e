package soft

import (
	"encoding/binary"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// inbox is the receive that the present message is filling.
type inbox struct {
	id       device.WRID
	sges     []device.SGE
	size     uint64
	filled   uint64
	taken    bool
	internal bool // for the ready-to-receive message, which has no completion
}

func (in *inbox) fill(id device.WRID, sges []device.SGE) {
	in.id, in.sges, in.size = id, append(in.sges[:0], sges...), min(totalLength(sges), maxMessage)
	in.filled, in.taken, in.internal = 0, true, false
}

// finishReceive completes the receive in the inbox, if there is one.
func (c *conn) finishReceive(completion device.Completion, urgent bool) {
	in := &c.rx.inbox
	if in.taken && !in.internal {
		completion.ID, completion.QP = in.id, c.qp.num
		c.qp.recvCQ.push(urgent, completion)
	}
	in.taken, in.filled = false, 0
}

// admitFrame checks a header before any payload is placed. If it returns false,
// the connection has stopped or waits for a receive.
func (c *conn) admitFrame(h *wire.Header) bool {
	var code wire.Code
	switch h.Opcode {
	case wire.OpWrite:
		if h.Length > 0 {
			_, code = c.rx.remote.remote(c.qp, device.Key(h.STag), h.Offset, uint64(h.Length), device.AccessRemoteWrite)
			code = code.Tagged()
		}
	case wire.OpReadResponse:
		code = c.checkReadResponse(h)
	default:
		if code = c.checkUntagged(h); code != wire.OK || h.Opcode.Queue() != wire.QueueSend {
			break
		}
		in := &c.rx.inbox
		if !in.taken && !c.takeReceive() {
			return false
		}
		if h.Opcode.CarriesData() && in.filled+uint64(h.Length) > in.size {
			c.finishReceive(device.Completion{Status: device.StatusLocalLength}, true)
			code = wire.TooLong
		}
	}
	if code != wire.OK {
		c.refuseFrame(code)
	}
	return code == wire.OK
}

var controlSizes = [...]int{
	wire.OpReadRequest:    wire.ReadRequestSize,
	wire.OpImmediate:      wire.ImmediateSize,
	wire.OpImmediateSE:    wire.ImmediateSize,
	wire.OpAtomicRequest:  wire.AtomicRequestSize,
	wire.OpAtomicResponse: wire.AtomicResponseSize,
}

func (c *conn) checkUntagged(h *wire.Header) wire.Code {
	queue, offset := h.Opcode.Queue(), uint64(0)
	if queue == wire.QueueSend {
		offset = c.rx.inbox.filled
	}
	switch {
	case h.MSN != c.rx.msn[queue]+1:
		return wire.InvalidMSN
	case h.Offset != offset:
		return wire.InvalidOffset
	case !h.Opcode.CarriesData() && (!h.Last || offset != 0 || h.Length != controlSizes[h.Opcode]):
		return wire.Malformed
	case queue == wire.QueueRequest && c.state == open && c.tx.responses.len() >= c.readsIn:
		return wire.NoBuffer
	}
	return wire.OK
}

// takeReceive fills the inbox, or starts the wait for a receive. Nothing more is
// read meanwhile, so TCP holds the peer back.
func (c *conn) takeReceive() bool {
	if c.qp.recvs.take(c) {
		if c.state == open {
			c.clock.deadline = 0
		}
		return true
	}
	if c.rx.starved = true; c.state != open {
		c.stop() // waiting would hide the peer's answer to the disconnect
	} else if c.clock.deadline == 0 {
		c.setDeadline(c.dev.config.ReceiveWait)
	}
	return false
}

// awaitedEntry returns the oldest request that awaits a response, or nil.
func (c *conn) awaitedEntry() *sendEntry {
	if c.tx.reads == 0 {
		return nil
	}
	for c.rx.awaited = max(c.rx.awaited, c.tx.queue.head); ; c.rx.awaited++ {
		if e := c.tx.queue.at(c.rx.awaited); e.awaitsResponse() && !e.answered {
			return e
		}
	}
}

func (c *conn) checkReadResponse(h *wire.Header) wire.Code {
	e := c.awaitedEntry()
	if e == nil {
		return wire.UnexpectedOpcode
	}
	var code wire.Code
	switch left := e.length - c.rx.answered; {
	case e.isAtomic():
		code = wire.UnexpectedOpcode
	case h.Last && h.Length < left:
		code = wire.Malformed
	case e.length == 0 && h.Length == 0:
		// DDP checks nothing in a segment of no bytes.
	case h.STag != e.msn:
		code = wire.TaggedInvalidSTag
	case h.Offset != uint64(c.rx.answered) || h.Length > left:
		code = wire.TaggedOutOfBounds
	}
	if code != wire.OK {
		c.blame(c.rx.awaited, device.StatusBadResponse)
	}
	return code
}

// target holds the memory for the next bytes of the frame's payload, at most
// limit of them. If that memory is not there, it ends the connection.
func (c *conn) target(limit int) ([]byte, *grant) {
	r := &c.rx
	done := r.frame.Length - r.left
	switch r.frame.Opcode {
	case wire.OpWrite:
		memory, g, code := c.holdRemote(&r.remote, r.frame.STag, r.frame.Offset+uint64(done), limit, device.AccessRemoteWrite)
		if code != wire.OK {
			c.refuseFrame(code.Tagged())
		}
		return memory, g
	case wire.OpReadResponse:
		return c.responseTarget(r.answered+done, limit)
	}
	memory, g := r.local.local(c.qp.recvs.pd, r.inbox.sges, int(r.inbox.filled)+done, limit, device.AccessLocalWrite)
	if memory == nil {
		c.finishReceive(device.Completion{Status: device.StatusLocalProtection}, true)
		c.failLocally(errLocalAccess)
	}
	return memory, g
}

// responseTarget is target for the request that awaitedEntry found.
func (c *conn) responseTarget(offset, limit int) ([]byte, *grant) {
	i := c.rx.awaited
	sges := c.tx.queue.list(i, int(c.tx.queue.at(i).NumSGE))
	memory, g := c.rx.local.local(c.qp.pd, sges, offset, limit, device.AccessLocalWrite)
	if memory == nil {
		c.blame(i, device.StatusLocalProtection)
		c.failLocally(errLocalAccess)
	}
	return memory, g
}

// placed finishes a frame of data.
func (c *conn) placed(h *wire.Header) {
	r := &c.rx
	switch h.Opcode {
	case wire.OpWrite:
		if r.writing += uint32(h.Length); h.Last {
			r.lastWrite, r.writing = r.writing, 0
		}
	case wire.OpReadResponse:
		if r.answered += h.Length; h.Last {
			c.responded()
		}
	default:
		if r.inbox.filled += uint64(h.Length); !h.Last {
			return
		}
		completion := device.Completion{Length: uint32(r.inbox.filled)}
		if h.Opcode.Invalidates() {
			if !c.invalidateForPeer(device.Key(h.STag)) {
				return
			}
			completion.Kind, completion.Imm = device.RecvInvalidate, h.STag
		}
		c.deliver(h, completion)
	}
}

func (c *conn) deliver(h *wire.Header, completion device.Completion) {
	c.rx.msn[wire.QueueSend], c.rx.lastWrite, c.tx.burst.posts = h.MSN, 0, 0
	c.finishReceive(completion, h.Opcode.Solicited())
}

func (c *conn) responded() {
	c.tx.queue.at(c.rx.awaited).answered = true
	c.tx.reads--
	c.rx.answered, c.tx.burst.posts = 0, 0
	c.retire()
}

// answerEarlierReads gives reads their chance before their source changes. A
// peer that must be sure uses a fence. It reports whether the connection goes on.
func (c *conn) answerEarlierReads() bool {
	if t := &c.tx; t.responses.len() > 0 && !t.responses.at(t.responses.tail-1).atomic {
		c.transmit()
	}
	return !c.stopped
}

func (c *conn) invalidateForPeer(key device.Key) bool {
	if !c.answerEarlierReads() {
		return false
	}
	var code wire.Code
	switch g := c.dev.keys.find(key); {
	case g == nil:
		code = wire.InvalidSTag
	case g.only != 0 && g.only != c.qp.num:
		code = wire.ForeignSTag
	case !g.invalidate(c.qp.pd):
		code = wire.CannotInvalidate
	default:
		return true
	}
	c.refuseFrame(code)
	return false
}

// control acts on a message that carries no application data.
func (c *conn) control(h *wire.Header, payload []byte) {
	c.rx.msn[h.Opcode.Queue()] = h.MSN
	switch {
	case h.Opcode.Queue() == wire.QueueSend:
		c.deliver(h, device.Completion{
			Kind: device.RecvWriteImm, Length: c.rx.lastWrite, Imm: binary.NativeEndian.Uint32(payload),
		})
	case h.Opcode == wire.OpAtomicResponse:
		c.atomicResponse(wire.ParseAtomicResponse(payload))
	case c.state != open:
		// A request that crossed this side's disconnect can get no answer.
	case h.Opcode == wire.OpReadRequest:
		c.readRequest(h, wire.ParseReadRequest(payload))
	default:
		c.atomicRequest(wire.ParseAtomicRequest(payload))
	}
}

func (c *conn) readRequest(h *wire.Header, request wire.ReadRequest) {
	var code wire.Code
	if request.Length > maxMessage {
		code = wire.OutOfBounds
	} else if request.Length > 0 {
		_, code = c.tx.remote.remote(c.qp, device.Key(request.SourceSTag), request.SourceOffset,
			uint64(request.Length), device.AccessRemoteRead)
	}
	if code == wire.OK {
		*c.tx.responses.push(nil) = response{msn: h.MSN, read: request}
	} else if c.answerEarlierReads() {
		c.refuse(wire.Terminate{Code: code, Frame: *h, HasFrame: true, Request: request})
	}
}

func (c *conn) atomicRequest(request wire.AtomicRequest) {
	if !c.answerEarlierReads() {
		return
	}
	if request.Op != wire.FetchAdd && request.Op != wire.CompareSwap {
		c.refuseFrame(wire.UnexpectedOpcode)
		return
	}
	if request.Offset%atomicSize != 0 {
		c.refuseFrame(wire.Malformed)
		return
	}
	target, g, code := c.holdRemote(&c.rx.remote, request.STag, request.Offset, atomicSize, device.AccessRemoteAtomic)
	if code != wire.OK {
		c.refuseFrame(code)
		return
	}
	old := applyAtomic(target, request)
	g.release()
	*c.tx.responses.push(nil) = response{atomic: true, result: wire.AtomicResponse{ID: request.ID, Old: old}}
}

func (c *conn) atomicResponse(result wire.AtomicResponse) {
	e := c.awaitedEntry()
	if e == nil || !e.isAtomic() || e.msn != result.ID {
		if e != nil {
			c.blame(c.rx.awaited, device.StatusBadResponse)
		}
		c.refuseFrame(wire.UnexpectedOpcode)
		return
	}
	if target, g := c.responseTarget(0, atomicSize); target != nil {
		binary.NativeEndian.PutUint64(target, result.Old)
		g.release()
		c.responded()
	}
}
