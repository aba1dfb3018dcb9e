package rc

import (
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// This file is the responder's output.

const (
	// responsePackets is how many are sent in one go, so that a long read holds up
	// no other connection.
	responsePackets = 64
	// maxResponses is above what a requester may have outstanding, with repeats of it.
	maxResponses = 512
	// maxDelayedACKs is how many requests for an ACK may wait for a reply to carry it.
	maxDelayedACKs = 4
	// cnpInterval is the least time between two congestion notices, as in DCQCN.
	cnpInterval = 50 * time.Microsecond
)

// response is what is left to send of the answer to a read or an atomic.
type response struct {
	psn      wire.PSN
	source   target
	begun    bool
	repeated bool
	isAtomic bool
	original uint64
}

// respond answers the latest request, which acknowledges all before it too.
func (s *responder) respond(r response) {
	s.owed, s.unanswered = 0, false
	*s.responses.Push() = r
	s.sendResponses()
}

// respondAgain drops the responses that the requester has gone back past.
func (s *responder) respondAgain(r response) {
	if s.responses.Len() > 0 {
		last := s.responses.Last()
		if r.psn.Sub(last.psn) < s.c.packets(last.source.length) {
			s.responses.Clear()
		}
	}
	if s.responses.Len() < maxResponses {
		r.repeated = true
		*s.responses.Push() = r
		s.sendResponses()
	}
}

func (s *responder) sendResponses() {
	for range responsePackets {
		if s.responses.Len() == 0 {
			return
		}
		s.sendResponse(s.responses.First())
	}
	if s.responses.Len() > 0 && !s.responseTimer.IsSet() {
		s.responseTimer.Set(0)
	}
}

func (s *responder) resume() {
	s.sendResponses()
	s.c.transmit()
}

// sendResponse sends one packet of the oldest response.
func (s *responder) sendResponse(r *response) {
	if r.repeated {
		s.c.countResent()
	}
	h := wire.Header{Opcode: wire.AtomicAcknowledge, PSN: r.psn, Syndrome: wire.ACK, MSN: s.msn, Original: r.original}
	n := min(r.source.length, s.c.config.MTU)
	last := n == r.source.length
	if !r.isAtomic {
		h.Opcode = dataOpcode(device.OpRead, !r.begun, last)
	}
	payload := s.c.reserve(&h, n)
	if n > 0 {
		span, violation := s.c.qp.HoldRemote(r.source.key, r.source.addr, n, device.AccessRemoteRead)
		if violation == emul.NoViolation && !span.CopyOut(payload) {
			violation = emul.PageFault
		}
		if violation != emul.NoViolation {
			s.abortResponse(r, violation)
			return
		}
	}
	s.c.link.Commit()
	r.psn, r.begun = r.psn.Add(1), true
	r.source.addr += uint64(n)
	r.source.length -= n
	if last {
		s.responses.Pop()
	}
}

// abortResponse is for memory that has gone since its read was checked. If the request
// was a late copy the requester ignores the NAK, so this side must go on too.
func (s *responder) abortResponse(r *response, violation emul.Violation) {
	syndrome, cause := accessFailure(violation)
	s.sendAETH(syndrome, r.psn)
	s.responses.Pop()
	if !r.repeated {
		s.owed = 0
		s.c.fail(cause)
	}
}

func (s *responder) sendAETH(syndrome wire.Syndrome, psn wire.PSN) {
	s.c.send(&wire.Header{Opcode: wire.Acknowledge, PSN: psn, Syndrome: syndrome, MSN: s.msn})
}

// acknowledge sends the ACK or NAK that is owed. It may not overtake a response, which
// would then look lost.
func (s *responder) acknowledge() {
	if s.owed == 0 || s.responses.Len() > 0 {
		return
	}
	// A NAK implies the ACK. But once soft RoCE has gone back, it ignores NAKs until it
	// gets a true one, so a second loss in a message would cost its whole timeout.
	if s.owed == wire.ACK || s.owed == wire.NAKSequence && s.unanswered {
		s.sendAETH(wire.ACK, s.lastData)
	}
	if s.owed != wire.ACK {
		s.sendAETH(s.owed, s.expected)
	}
	s.owed, s.unanswered, s.requests, s.urgent = 0, false, 0, false
}

func (s *responder) repeatACK() {
	if s.owed == 0 && s.hasLastData {
		s.owed = wire.ACK
	}
	s.urgent = s.owed != 0
}

func (s *responder) notifyCongestion() {
	if now := emul.Now(); now-s.lastCNP >= cnpInterval {
		s.lastCNP = now
		s.c.send(&wire.Header{Opcode: wire.CNP})
	}
}

// delay decides whether an ACK waits for the program's reply, as TCP's does. Sent by
// itself it would double the system calls of a round trip.
type delay struct {
	requests int  // for the ACK that is owed
	urgent   bool // one of them was not for a message that the program sees
	received bool // a message has come since the last post
	replies  bool // the program has been answering messages at once
	listed   bool // with the poller
}

func (d *delay) countACKRequest(isMessage bool) {
	d.requests++
	d.urgent = d.urgent || !isMessage
	d.received = d.received || isMessage
}

func (d *delay) notePost() {
	if d.received {
		d.received, d.replies = false, true
	}
}

// delayACK reports whether the ACK that is owed will wait: for a post, for the program
// to wait or to poll in vain, or else for the poller's timer.
func (s *responder) delayACK() bool {
	if s.owed != wire.ACK || !s.replies || s.urgent || s.requests > maxDelayedACKs {
		return false
	}
	s.listed = s.c.qp.Poller().Postpone(s, s.listed)
	return s.listed
}

// Flush implements [emul.Flusher], for an ACK that no reply has carried.
func (s *responder) Flush(bool) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.listed = false
	if s.owed != 0 {
		s.replies = false
		s.c.transmit()
	}
}
