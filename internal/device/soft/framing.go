package soft

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// pickMessage chooses the queue that the next frame comes from, if any has one.
func (c *conn) pickMessage() bool {
	t := &c.tx
	if t.midMessage {
		return true
	}
	request := t.next < t.queue.tail
	if request && t.reads > 0 {
		e := t.queue.at(t.next)
		request = e.Flags&device.SendFence == 0 && (!e.awaitsResponse() || t.reads < c.readsOut)
	}
	if owed := t.responses.len() > 0; owed != request {
		t.responding = owed
	}
	return request || t.responding && t.responses.len() > 0
}

// fill adds frames to b until it is full or none is ready.
func (c *conn) fill(b *batch) (fault *sendFault) {
	for added := true; added && c.pickMessage(); {
		if c.tx.responding {
			added, fault = c.frameResponse(b)
		} else {
			added, fault = c.frameRequest(b)
		}
	}
	return fault
}

// framed notes one more frame of the present message.
func (t *sender) framed(last bool) {
	if t.midMessage = !last; !last {
		return
	}
	if t.responding {
		t.responses.head++
	} else {
		t.next, t.offset = t.next+1, 0
	}
	t.responding = !t.responding
}

func (t *sender) nextMSN(queue wire.Queue) uint32 {
	t.msn[queue]++
	return t.msn[queue]
}

func (c *conn) frameResponse(b *batch) (bool, *sendFault) {
	t := &c.tx
	r := t.responses.at(t.responses.head)
	left := uint64(r.read.Length) - uint64(r.sent)
	n := int(min(left, maxPayload))
	if !b.fits(n) {
		return false, nil
	}
	if r.atomic {
		var payload [wire.AtomicResponseSize]byte
		b.control(wire.OpAtomicResponse, t.nextMSN(wire.QueueAtomicResponse), r.result.Append(payload[:0]))
		t.framed(true)
		return true, nil
	}
	h := wire.Header{
		Opcode: wire.OpReadResponse, STag: r.read.SinkSTag, Offset: r.read.SinkOffset + uint64(r.sent),
		Length: n, Last: uint64(n) == left,
	}
	before := b.begin(&h)
	if n > 0 {
		source, g, code := c.holdRemote(&t.remote, r.read.SourceSTag, r.read.SourceOffset+uint64(r.sent), n,
			device.AccessRemoteRead)
		if code != wire.OK {
			b.rewind(before)
			return false, &sendFault{code: code}
		}
		b.add(source, g, true)
	}
	b.end(n)
	r.sent += n
	t.framed(h.Last)
	return true, nil
}

// holdRemote checks a peer's access to n bytes, and holds them.
func (c *conn) holdRemote(cache *keyCache, stag uint32, addr uint64, n int, need device.Access) ([]byte, *grant, wire.Code) {
	g, code := cache.remote(c.qp, device.Key(stag), addr, uint64(n), need)
	if code != wire.OK {
		return nil, nil, code
	}
	if memory := g.hold(addr, n); memory != nil {
		return memory, g, wire.OK
	}
	return nil, nil, wire.InvalidSTag
}

func (c *conn) frameRequest(b *batch) (bool, *sendFault) {
	e := c.tx.queue.at(c.tx.next)
	switch {
	case e.awaitsResponse():
		return c.frameQuery(b, e)
	case e.Opcode != opBind && e.Opcode != device.OpLocalInvalidate:
		return c.frameData(b, e)
	case len(b.held) > 0:
		// Revoking a key waits for those who hold it, which this batch might.
		return false, nil
	}
	if err := c.changeWindow(e); err != nil {
		return false, &sendFault{status: device.StatusWindowBind, err: err}
	}
	c.tx.framed(true)
	return true, nil
}

func (c *conn) changeWindow(e *sendEntry) error {
	if e.Opcode == opBind {
		err := e.binding.bind()
		if err == nil {
			e.binding = nil
		}
		return err
	}
	if g := c.dev.keys.find(e.RKey); g != nil && !g.invalidate(c.qp.pd) {
		return errors.New("only the key of a type 2 window in its own zone can be invalidated")
	}
	return nil
}

// frameQuery adds a read or atomic request. A read's sink is named by the
// request's own number, so the peer learns no key and can answer nowhere else.
func (c *conn) frameQuery(b *batch, e *sendEntry) (bool, *sendFault) {
	if c.rx.ended {
		// No answer can come. What precedes the request goes first.
		if b.size() > 0 {
			return false, nil
		}
		return false, &sendFault{status: device.StatusFlushed}
	}
	if c.readsOut == 0 {
		return false, &sendFault{
			status: device.StatusLocalQPOperation,
			err:    errors.New("the connection was set up with no RDMA reads or atomics in this direction"),
		}
	}
	if !b.fits(0) {
		return false, nil
	}
	e.msn = c.tx.nextMSN(wire.QueueRequest)
	var payload [wire.AtomicRequestSize]byte
	if e.isAtomic() {
		request := wire.AtomicRequest{
			Op: wire.FetchAdd, ID: e.msn, STag: uint32(e.RKey), Offset: e.RemoteAddr,
			Data: e.CompareAdd, CompareMask: math.MaxUint64,
		}
		if e.Opcode == device.OpCompareSwap {
			request.Op, request.Data, request.Mask, request.Compare = wire.CompareSwap, e.Swap, math.MaxUint64, e.CompareAdd
		}
		b.control(wire.OpAtomicRequest, e.msn, request.Append(payload[:0]))
	} else {
		request := wire.ReadRequest{
			SinkSTag: e.msn, Length: uint32(e.length), SourceSTag: uint32(e.RKey), SourceOffset: e.RemoteAddr,
		}
		b.control(wire.OpReadRequest, e.msn, request.Append(payload[:0]))
	}
	c.tx.reads++
	c.tx.framed(true)
	return true, nil
}

// frameData adds one frame of a send or a write.
func (c *conn) frameData(b *batch, e *sendEntry) (bool, *sendFault) {
	t := &c.tx
	n := min(e.length-t.offset, maxPayload)
	if !b.fits(n) {
		return false, nil
	}
	solicited := e.Flags&device.SendSolicited != 0
	h := wire.Header{Offset: uint64(t.offset), Length: n, Last: t.offset+n == e.length}
	if e.Opcode == device.OpWrite || e.Opcode == device.OpWriteImm {
		h.Opcode, h.STag, h.Offset = wire.OpWrite, uint32(e.RKey), e.RemoteAddr+h.Offset
	} else {
		if !t.midMessage {
			e.msn = t.nextMSN(wire.QueueSend)
		}
		h.Opcode, h.MSN = wire.OpSend, e.msn
		if e.Opcode == device.OpSendInvalidate {
			h.Opcode, h.STag = wire.OpSendInvalidate, uint32(e.RKey)
		}
		if solicited {
			h.Opcode += wire.OpSendSE - wire.OpSend
		}
	}
	before := b.begin(&h)
	sges := t.queue.list(t.next, int(e.NumSGE))
	for end := t.offset + n; t.offset < end; {
		source, g := t.local.local(c.qp.pd, sges, t.offset, end-t.offset, 0)
		if source == nil {
			b.rewind(before)
			return false, &sendFault{status: device.StatusLocalProtection, err: errLocalAccess}
		}
		b.add(source, g, false)
		t.offset += len(source)
	}
	b.end(n)
	if h.Last && e.Opcode == device.OpWriteImm {
		op := wire.OpImmediate
		if solicited {
			op = wire.OpImmediateSE
		}
		var payload [wire.ImmediateSize]byte
		binary.NativeEndian.PutUint32(payload[:], e.Imm)
		e.msn = t.nextMSN(wire.QueueSend)
		b.control(op, e.msn, payload[:])
	}
	t.framed(h.Last)
	return true, nil
}
