package soft

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// maxPayload is the most that one frame carries: whole cache lines, within
	// MPA's 16-bit length and one TCP segment on loopback. Any more, and each
	// system call would end in a segment of a few bytes.
	maxPayload = 1<<16 - 128
	// minPayload fits the smallest segment that TCP assumes.
	minPayload = 496
)

// payloadSize is how much of left bytes the next frame carries. A frame fits one segment
// (RFC 5044's MULPDU), since some adapters reassemble nothing longer.
func (w *writer) payloadSize(left int) int {
	if left <= minPayload {
		return left
	}
	if w.maxPayload == 0 {
		w.maxPayload = maxPayload
		if segment := w.conn.transport.segmentSize(); segment > 0 {
			w.maxPayload = min(max((segment-wire.UntaggedSize-wire.CRCSize)&^3, minPayload), maxPayload)
		}
	}
	return min(left, w.maxPayload)
}

// smallFrames reports whether even full frames are too many for a piece each.
func (w *writer) smallFrames() bool { return w.maxPayload < 2*copyLimit }

// pickMessage chooses the queue that the next frame comes from, if any has one.
func (w *writer) pickMessage() bool {
	if w.midMessage {
		return true
	}
	sends := &w.conn.qp.Sends
	request := w.next < sends.Tail()
	if request && w.unanswered > 0 {
		r := sends.At(w.next)
		request = r.Flags&device.SendFence == 0 && (!r.AwaitsResponse() || w.unanswered < w.conn.readsOut)
	}
	owed := w.responses.Len() > 0
	if owed != request {
		w.responding = owed
	}
	return request || owed
}

// fill adds frames to b until it is full or none is ready. One is ready at first.
func (w *writer) fill(b *batch) (fault *sendFault) {
	for added := true; added; added = added && w.pickMessage() {
		if w.responding {
			added, fault = w.frameResponse(b)
		} else {
			added, fault = w.frameRequest(b)
		}
	}
	return fault
}

// framed notes one more frame of the present message.
func (w *writer) framed(last bool) {
	w.midMessage = !last
	if !last {
		return
	}
	if w.responding {
		w.responses.Pop()
	} else {
		w.next, w.offset = w.next+1, 0
	}
	w.responding = !w.responding
}

func (w *writer) nextMSN(queue wire.Queue) uint32 {
	w.msn[queue]++
	return w.msn[queue]
}

func (w *writer) frameResponse(b *batch) (bool, *sendFault) {
	r := w.responses.First()
	left := int(r.read.Length) - r.sent
	n := w.payloadSize(left)
	if !b.fits(n) {
		return false, nil
	}
	if r.atomic {
		var payload [wire.AtomicResponseSize]byte
		b.control(wire.OpAtomicResponse, w.nextMSN(wire.QueueAtomicResponse), r.result.Append(payload[:0]))
		w.framed(true)
		return true, nil
	}
	h := wire.Header{
		Opcode: wire.OpReadResponse, STag: r.read.SinkSTag, Offset: r.read.SinkOffset + uint64(r.sent),
		Length: n, Last: n == left,
	}
	before := b.begin(&h)
	if n > 0 {
		source, violation := w.conn.qp.HoldRemote(device.Key(r.read.SourceSTag), r.read.SourceOffset+uint64(r.sent), n,
			device.AccessRemoteRead)
		// The source may change meanwhile, so a CRC must be of a copy.
		if violation == emul.NoViolation && !b.add(source, noRequest, b.crc || w.smallFrames()) {
			violation = emul.PageFault
		}
		if violation != emul.NoViolation {
			b.rewind(before)
			return false, &sendFault{violation: violation}
		}
	}
	b.end(n)
	r.sent += n
	w.framed(h.Last)
	return true, nil
}

func (w *writer) frameRequest(b *batch) (bool, *sendFault) {
	sends := &w.conn.qp.Sends
	r := sends.At(w.next)
	switch {
	case r.AwaitsResponse():
		return w.frameQuery(b, r)
	case !r.IsLocal():
		return w.frameData(b, r)
	case len(b.held) > 0:
		// Revoking a key waits for those who hold it, which this batch might.
		return false, nil
	}
	if err := sends.RunLocal(r); err != nil {
		return false, &sendFault{status: device.StatusWindowBind, err: err}
	}
	w.framed(true)
	return true, nil
}

// frameQuery adds a read or atomic request. A read's sink is named by the
// request's own number, so the peer learns no key and can answer nowhere else.
func (w *writer) frameQuery(b *batch, r *emul.Request) (bool, *sendFault) {
	if w.conn.reader.ended {
		// No answer can come. What precedes the request goes first.
		if b.size() > 0 {
			return false, nil
		}
		return false, &sendFault{status: device.StatusFlushed}
	}
	if w.conn.readsOut == 0 {
		return false, &sendFault{
			status: device.StatusLocalQPOperation,
			err:    errors.New("the connection was set up with no RDMA reads or atomics in this direction"),
		}
	}
	if !b.fits(0) {
		return false, nil
	}
	r.Seq = w.nextMSN(wire.QueueRequest)
	var payload [wire.AtomicRequestSize]byte
	if r.IsAtomic() {
		request := wire.AtomicRequest{
			Op: wire.FetchAdd, ID: r.Seq, STag: uint32(r.RKey), Offset: r.RemoteAddr,
			Data: r.CompareAdd, CompareMask: math.MaxUint64,
		}
		if r.Opcode == device.OpCompareSwap {
			request.Op, request.Data, request.Mask, request.Compare = wire.CompareSwap, r.Swap, math.MaxUint64, r.CompareAdd
		}
		b.control(wire.OpAtomicRequest, r.Seq, request.Append(payload[:0]))
	} else {
		request := wire.ReadRequest{
			SinkSTag: r.Seq, Length: uint32(r.Length), SourceSTag: uint32(r.RKey), SourceOffset: r.RemoteAddr,
		}
		b.control(wire.OpReadRequest, r.Seq, request.Append(payload[:0]))
	}
	w.unanswered++
	w.framed(true)
	return true, nil
}

// frameData adds one frame of a send or a write.
func (w *writer) frameData(b *batch, r *emul.Request) (bool, *sendFault) {
	n := w.payloadSize(r.Length - w.offset)
	if !b.fits(n) {
		return false, nil
	}
	solicited := r.Flags&device.SendSolicited != 0
	h := wire.Header{Offset: uint64(w.offset), Length: n, Last: w.offset+n == r.Length}
	if r.Opcode == device.OpWrite || r.Opcode == device.OpWriteImm {
		h.Opcode, h.STag, h.Offset = wire.OpWrite, uint32(r.RKey), r.RemoteAddr+h.Offset
	} else {
		if !w.midMessage {
			r.Seq = w.nextMSN(wire.QueueSend)
		}
		h.Opcode, h.MSN = wire.OpSend, r.Seq
		if r.Opcode == device.OpSendInvalidate {
			h.Opcode, h.STag = wire.OpSendInvalidate, uint32(r.RKey)
		}
		if solicited {
			h.Opcode += wire.OpSendSE - wire.OpSend
		}
	}
	before := b.begin(&h)
	buffer := w.conn.qp.Sends.Source(w.next)
	for end := w.offset + n; w.offset < end; {
		source := buffer.Hold(w.offset, end-w.offset)
		if source.Bytes == nil {
			b.rewind(before)
			return false, &sendFault{status: device.StatusLocalProtection, err: emul.ErrLocalAccess}
		}
		if !b.add(source, w.next, w.smallFrames()) {
			b.rewind(before)
			return false, &sendFault{status: device.StatusLocalProtection, err: emul.ErrPageFault}
		}
		w.offset += len(source.Bytes)
	}
	b.end(n)
	if h.Last && r.Opcode == device.OpWriteImm {
		op := wire.OpImmediate
		if solicited {
			op = wire.OpImmediateSE
		}
		var payload [wire.ImmediateSize]byte
		binary.NativeEndian.PutUint32(payload[:], r.Imm)
		r.Seq = w.nextMSN(wire.QueueSend)
		b.control(op, r.Seq, payload[:])
	}
	w.framed(h.Last)
	return true, nil
}
