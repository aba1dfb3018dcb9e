package rc

import (
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// readPackets is the most that one read request asks for. Nothing else paces a
// responder, so a longer read is made of several requests.
const readPackets = 32

// sequence is a PSN that wraps at 32 bits, since one message can span half of 24.
type sequence uint32

func (s sequence) psn() wire.PSN          { return wire.PSN(0).Add(int(s & (1<<24 - 1))) }
func (s sequence) before(t sequence) bool { return int32(s-t) < 0 }

// firstOf and endOf bound the sequence numbers of a request's packets, or of its responses.
func firstOf(r *emul.Request) sequence { return sequence(r.Seq) }
func endOf(r *emul.Request) sequence   { return sequence(r.LastSeq) + 1 }

// requester sends the send queue. After a loss it goes back, and sends all from there
// again. This file is its output, and acknowledgement.go its input and its timers.
type requester struct {
	c     *Conn
	sends *emul.SendQueue

	// unacked ≤ next ≤ unsent.
	unacked sequence // the oldest that awaits its acknowledgement or response
	next    sequence
	unsent  sequence // the first that has never been sent
	// Indexes in the send queue.
	current  uint64 // the request that holds next
	numbered uint64 // the first that has no sequence numbers yet

	// awaited holds the read and atomic requests whose responses are not all in.
	awaited     emul.FIFO[awaited]
	responseGap gap
	// requested is the end of the packets for which an ACK has been asked.
	requested sequence
	// recoveries counts the times that unacked was sent again without waiting for the timer.
	recoveries int

	window   window
	slowedTo sequence // a congestion notice is about older packets, until this is acknowledged

	roundTrip roundTrip
	timing    bool // of the packet timed, which was sent only once
	timed     sequence
	timedAt   time.Duration

	ackTimer emul.Timer
	waited   time.Duration // what ackTimer was set to
	silence  time.Duration // the sum of those since the peer was last heard

	rnrTimer emul.Timer
	rnrNAKs  int // in a row
}

type awaited struct{ first, end sequence }

func (q *requester) init(c *Conn) {
	q.c, q.sends = c, &c.qp.Sends
	q.window, q.roundTrip.timeout = newWindow(), firstTimeout
	q.ackTimer, q.rnrTimer = emul.NewTimer(&c.mu, q.timeOut), emul.NewTimer(&c.mu, c.transmit)
}

func (q *requester) start(psn wire.PSN) {
	first := sequence(psn)
	q.unacked, q.next, q.unsent, q.slowedTo, q.requested = first, first, first, first, first
}

func (q *requester) stop() {
	q.ackTimer.Stop()
	q.rnrTimer.Stop()
}

// room returns how many more packets may be sent now.
func (q *requester) room() int {
	size := q.window.size
	if q.rnrNAKs > 0 {
		size = 1 // The rest would be dropped, if there is still no receive.
	}
	return size - int(q.next-q.unacked)
}

// transmit sends what the window allows, and reports whether that was anything.
func (q *requester) transmit() bool {
	if q.c.stopped || q.rnrTimer.IsSet() {
		return false
	}
	from := q.next
	for q.current < q.sends.Tail() {
		if !q.step() {
			break
		}
	}
	if !q.c.stopped && q.unacked != q.unsent && !q.ackTimer.IsSet() {
		q.startAckTimer()
	}
	return q.next != from
}

// step sends a packet of the current request or moves to the next, if it can.
func (q *requester) step() bool {
	r := q.sends.At(q.current)
	if q.current == q.numbered && !q.begin(r) {
		return false
	}
	switch {
	case q.next == endOf(r):
		q.current++
		if r.IsLocal() {
			if r.Flags&device.SendSignaled != 0 {
				q.solicitACK() // It completes only after those before it.
			}
			q.retire()
		}
		return true
	case q.room() <= 0:
		return false
	case r.AwaitsResponse():
		return q.ask(r)
	default:
		return q.sendNext(r)
	}
}

// begin gives a request its sequence numbers, unless it must wait. A local one is
// carried out, and takes none.
func (q *requester) begin(r *emul.Request) bool {
	if r.Flags&device.SendFence != 0 && q.awaited.Len() > 0 {
		return false
	}
	packets := q.c.packets(r.Length)
	if r.IsLocal() {
		if err := q.sends.RunLocal(r); err != nil {
			return q.failInTurn(device.StatusWindowBind, err)
		}
		packets = 0
	}
	r.Seq, r.LastSeq = uint32(q.next), uint32(q.next)+uint32(packets)-1
	q.numbered++
	return true
}

// failInTurn fails the current request, once those before it have completed. Until
// then each transmit meets the failure again.
func (q *requester) failInTurn(status device.Status, cause error) bool {
	if q.current == q.sends.Head() {
		q.fail(q.current, status, localFailure(cause))
	} else {
		q.solicitACK()
	}
	return false
}

// fail reports the cause before the completion shows that there is one.
func (q *requester) fail(request uint64, status device.Status, cause error) {
	q.c.owner.Failed(cause)
	q.sends.Fail(request, status)
	q.c.stop()
}

// dataOpcodes is indexed by the operation, then by whether a packet is its first and its last.
var dataOpcodes = [...][2][2]wire.Opcode{
	device.OpSend:           {{wire.SendMiddle, wire.SendLast}, {wire.SendFirst, wire.SendOnly}},
	device.OpSendInvalidate: {{wire.SendMiddle, wire.SendLastInvalidate}, {wire.SendFirst, wire.SendOnlyInvalidate}},
	device.OpWrite:          {{wire.WriteMiddle, wire.WriteLast}, {wire.WriteFirst, wire.WriteOnly}},
	device.OpWriteImm:       {{wire.WriteMiddle, wire.WriteLastImm}, {wire.WriteFirst, wire.WriteOnlyImm}},
	device.OpRead:           {{wire.ReadResponseMiddle, wire.ReadResponseLast}, {wire.ReadResponseFirst, wire.ReadResponseOnly}},
}

func dataOpcode(op device.Opcode, first, last bool) wire.Opcode {
	byLast := &dataOpcodes[op][0]
	if first {
		byLast = &dataOpcodes[op][1]
	}
	if last {
		return byLast[1]
	}
	return byLast[0]
}

// sendNext sends the next packet of a send or a write.
func (q *requester) sendNext(r *emul.Request) bool {
	ackRequest := q.needsACK(r, q.next+1 == endOf(r))
	if err := q.sendData(q.current, q.next, ackRequest); err != nil {
		return q.failInTurn(device.StatusLocalProtection, err)
	}
	q.sent(q.next+1, ackRequest)
	return true
}

func (q *requester) sendData(request uint64, at sequence, ackRequest bool) error {
	r, mtu := q.sends.At(request), q.c.config.MTU
	offset := int(at-firstOf(r)) * mtu
	last := at+1 == endOf(r)
	h := wire.Header{
		Opcode: dataOpcode(r.Opcode, offset == 0, last), PSN: at.psn(), AckRequest: ackRequest,
		Solicited: last && r.Flags&device.SendSolicited != 0 && r.Opcode != device.OpWrite,
		Addr:      r.RemoteAddr, RKey: r.RKey, Length: uint32(r.Length), Imm: r.Imm,
	}
	payload := q.c.reserve(&h, min(mtu, r.Length-offset))
	err := q.sends.Source(request).CopyOut(offset, payload)
	if err == nil {
		q.c.link.Commit()
	}
	return err
}

// needsACK reports whether the next packet should ask for an ACK: if a completion waits for
// it, if it is being sent again, and often enough to keep the window open.
func (q *requester) needsACK(r *emul.Request, last bool) bool {
	awaited := r.Flags&device.SendSignaled != 0 || q.next != q.unsent
	return last && awaited || q.room() == 1 || int(q.next-q.requested) >= q.window.size/4
}

// solicitACK asks for an ACK that no packet has asked for, by sending the latest again.
func (q *requester) solicitACK() {
	if q.requested.before(q.next) {
		q.requested = q.next
		_ = q.sendData(q.holderOf(q.next-1), q.next-1, true) // The next time-out meets any failure again.
	}
}

// holderOf returns the request of a packet that is outstanding.
func (q *requester) holderOf(at sequence) uint64 {
	request := q.sends.Head()
	for !at.before(endOf(q.sends.At(request))) {
		request++
	}
	return request
}

var errNoReads = fmt.Errorf("the connection allows no RDMA reads or atomics from this side: %w", syscall.EINVAL)

// ask sends an atomic request, or a read request for the rest of one part of r. The
// parts never move, since a responder takes a repeated request only within the first.
func (q *requester) ask(r *emul.Request) bool {
	done := int(q.next - firstOf(r))
	end := q.next + sequence(min(readPackets-done%readPackets, int(endOf(r)-q.next)))
	if q.next == q.unsent {
		if q.c.config.ReadsOut == 0 {
			return q.failInTurn(device.StatusLocalQPOperation, errNoReads)
		}
		if q.awaited.Len() >= q.c.config.ReadsOut {
			return false
		}
		*q.awaited.Push() = awaited{q.next, end}
	}
	offset := done * q.c.config.MTU
	h := wire.Header{AckRequest: true, PSN: q.next.psn(), Addr: r.RemoteAddr + uint64(offset), RKey: r.RKey}
	switch r.Opcode {
	case device.OpCompareSwap:
		h.Opcode, h.Compare, h.SwapAdd = wire.CompareSwap, r.CompareAdd, r.Swap
	case device.OpFetchAdd:
		h.Opcode, h.SwapAdd = wire.FetchAdd, r.CompareAdd
	default:
		h.Opcode, h.Length = wire.ReadRequest, uint32(min(int(end-q.next)*q.c.config.MTU, r.Length-offset))
	}
	q.c.send(&h)
	q.sent(end, true)
	return true
}

// sent moves next on to end, past a packet that the peer may answer at once.
func (q *requester) sent(end sequence, answered bool) {
	if q.next != q.unsent {
		q.c.countResent()
	} else {
		q.unsent = end
		if answered && !q.timing {
			q.timing, q.timed, q.timedAt = true, q.next, emul.Now()
		}
	}
	q.next = end
	if answered {
		if q.requested == q.unacked {
			q.ackTimer.Clear() // The peer owed nothing until now.
		}
		q.requested = end
	}
}
