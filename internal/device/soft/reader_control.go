package soft

import (
	"encoding/binary"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// control acts on a message that carries no application data.
func (r *reader) control(h *wire.Header, payload []byte) {
	r.msn[h.Opcode.Queue()] = h.MSN
	switch {
	case h.Opcode.Queue() == wire.QueueSend:
		r.deliver(h, device.Completion{
			Kind: device.RecvWriteImm, Length: r.lastWrite, Imm: binary.NativeEndian.Uint32(payload),
		})
	case h.Opcode == wire.OpAtomicResponse:
		r.atomicResponse(wire.ParseAtomicResponse(payload))
	case r.conn.state != open:
		// A request that crossed this side's disconnect can get no answer.
	case h.Opcode == wire.OpReadRequest:
		r.readRequest(h, wire.ParseReadRequest(payload))
	default:
		r.atomicRequest(wire.ParseAtomicRequest(payload))
	}
}

// answerEarlierReads gives reads their chance before their source changes. A
// peer that must be sure uses a fence. It reports whether the connection goes on.
func (r *reader) answerEarlierReads() bool {
	if w := &r.conn.writer; w.owesRead() {
		w.transmit()
	}
	return !r.conn.stopped
}

func (r *reader) readRequest(h *wire.Header, request wire.ReadRequest) {
	c := r.conn
	var violation emul.Violation
	if request.Length > emul.MaxMessage {
		violation = emul.OutOfBounds
	} else if request.Length > 0 {
		violation = c.qp.CheckRemote(device.Key(request.SourceSTag), request.SourceOffset,
			uint64(request.Length), device.AccessRemoteRead)
	}
	owed := response{msn: h.MSN, read: request}
	if violation == emul.NoViolation {
		c.writer.owe(owed)
	} else if r.answerEarlierReads() {
		c.refuseAccess(owed.blame(), violation)
	}
}

func (r *reader) atomicRequest(request wire.AtomicRequest) {
	c := r.conn
	if !r.answerEarlierReads() {
		return
	}
	if request.Op != wire.FetchAdd && request.Op != wire.CompareSwap {
		c.refuse(r.blame(wire.UnexpectedOpcode))
		return
	}
	old, violation := c.qp.Atomic(device.Key(request.STag), request.Offset, request.Apply)
	if r.allowed(violation) {
		c.writer.owe(response{atomic: true, result: wire.AtomicResponse{ID: request.ID, Old: old}})
	}
}

func (r *reader) atomicResponse(result wire.AtomicResponse) {
	c := r.conn
	request := r.awaitedRequest()
	if request == nil || !request.IsAtomic() || request.Seq != result.ID {
		if request != nil {
			c.qp.Sends.Fail(r.awaited, device.StatusBadResponse)
		}
		c.refuse(r.blame(wire.UnexpectedOpcode))
		return
	}
	var old [emul.AtomicSize]byte
	binary.NativeEndian.PutUint64(old[:], result.Old)
	if err := c.qp.Sends.Sink(r.awaited).CopyIn(0, old[:]); err != nil {
		r.targetFailed(err)
		return
	}
	r.responded()
}
