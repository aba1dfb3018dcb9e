package rc

import (
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// responder carries out the peer's requests, strictly in order and each once. This
// file is its input, and response.go its output.
type responder struct {
	c *Conn

	expected wire.PSN
	msn      uint32
	gap      gap
	// lastData is the latest packet of a send or a write, and what an ACK names. An ACK
	// that named a read might pass for its response.
	lastData    wire.PSN
	hasLastData bool

	// The message that has begun, if any.
	inSend, inWrite bool
	offset          int
	target          target // of the write

	// results holds what the latest atomics returned, since none may run twice.
	results    []atomicResult
	nextResult int

	responses     emul.FIFO[response]
	responseTimer emul.Timer // goes on with a long read

	owed wire.Syndrome // the ACK or NAK to send, or 0
	// unanswered is set while no ACK, NAK or response has followed lastData.
	unanswered bool
	delay
	lastCNP time.Duration
}

// target is remote memory, as a request names it.
type target struct {
	addr   uint64
	key    device.Key
	length int
}

type atomicResult struct {
	psn      wire.PSN
	original uint64
}

func (s *responder) init(c *Conn) {
	s.c = c
	s.responseTimer = emul.NewTimer(&c.mu, s.resume)
}

func (s *responder) start(psn wire.PSN) {
	s.expected = psn
	s.lastCNP = emul.Now() - cnpInterval
}

func (s *responder) stop() {
	s.responseTimer.Stop()
	s.responses.Clear()
	s.owed = 0
}

func (s *responder) receive(h *wire.Header, payload []byte) {
	switch ahead := h.PSN.Sub(s.expected); {
	case ahead < 0:
		s.repeat(h)
	case ahead > 0:
		if s.gap.note(h.PSN) {
			s.owed = wire.NAKSequence
		}
	case !s.isInOrder(h.Opcode):
		s.refuseInvalid("a packet that does not follow from the one before")
	case !s.isWhole(h.Opcode, len(payload)):
		s.refuseInvalid("a packet whose length does not fit the path's MTU")
	case h.Opcode.IsSend():
		s.receiveSend(h, payload)
	case h.Opcode.IsWrite():
		s.receiveWrite(h, payload)
	case h.Opcode != wire.ReadRequest && h.Opcode != wire.CompareSwap && h.Opcode != wire.FetchAdd:
		s.refuseInvalid("an unknown opcode")
	case s.c.config.ReadsIn == 0:
		s.refuseInvalid("a read or an atomic, of which this side allows none")
	case s.responses.Len() >= maxResponses:
		// It counts as lost, and will come again.
	case h.Opcode == wire.ReadRequest:
		s.receiveRead(h)
	default:
		s.receiveAtomic(h)
	}
}

func (s *responder) isInOrder(op wire.Opcode) bool {
	if op.Starts() {
		return !s.inSend && !s.inWrite
	}
	return s.inSend && op.IsSend() || s.inWrite && op.IsWrite()
}

func (s *responder) isWhole(op wire.Opcode, payload int) bool {
	mtu := s.c.config.MTU
	return payload == mtu || op.Ends() && payload < mtu
}

// accept moves past a request that has been carried out, and takes so many PSNs.
func (s *responder) accept(op wire.Opcode, psns int) {
	const longAgo = 1 << 22 // well before PSNs wrap
	s.expected, s.gap.open = s.expected.Add(psns), false
	if age := s.expected.Sub(s.lastData); age < 0 || age > longAgo {
		s.hasLastData = false
	}
	if s.owed != 0 {
		s.owed = wire.ACK // A NAK that has not left is out of date.
	}
	if op.Ends() {
		s.inSend, s.inWrite, s.offset = false, false, 0
		s.msn++
	}
}

// acceptData is accept for a packet of a send or a write.
func (s *responder) acceptData(h *wire.Header, payload int) {
	s.offset += payload
	s.lastData, s.hasLastData, s.unanswered = h.PSN, true, true
	s.accept(h.Opcode, 1)
	if h.AckRequest {
		s.owed = wire.ACK
		s.countACKRequest(h.Opcode.Ends() && (h.Opcode.IsSend() || h.Opcode.HasImm()))
	}
}

// takeReceive reports whether a receive is posted, and otherwise has the peer try again.
func (s *responder) takeReceive() bool {
	if s.c.qp.Inbox.Take() {
		return true
	}
	s.owed = wire.RNRNAK | wire.Syndrome(s.c.config.RNRTimer)
	s.gap = gap{open: true, latest: s.expected}
	return false
}

func (s *responder) receiveSend(h *wire.Header, payload []byte) {
	inbox := &s.c.qp.Inbox
	if h.Opcode.Starts() && !s.takeReceive() {
		return
	}
	s.inSend = true
	length := s.offset + len(payload)
	if length > inbox.Size() {
		s.refuse(wire.NAKInvalidRequest, device.StatusLocalLength, peerFault("a message longer than its receive"))
		return
	}
	if err := inbox.Buffer().CopyIn(s.offset, payload); err != nil {
		s.refuse(wire.NAKRemoteOperation, device.StatusLocalProtection, localFailure(err))
		return
	}
	completion := device.Completion{Length: uint32(length)}
	switch {
	case h.Opcode.HasImm():
		completion.Kind, completion.Imm = device.RecvSendImm, h.Imm
	case h.Opcode.Invalidates():
		if violation := s.c.qp.Invalidate(h.RKey); violation != emul.NoViolation {
			s.refuseAccess(violation)
			return
		}
		completion.Kind, completion.Imm = device.RecvInvalidate, uint32(h.RKey)
	}
	s.acceptData(h, len(payload))
	if h.Opcode.Ends() {
		s.complete(completion, h.Solicited)
	}
}

func (s *responder) complete(completion device.Completion, solicited bool) {
	s.c.burst.Heard()
	s.c.qp.Inbox.Complete(completion, solicited)
}

// checkTarget checks all that a read or a write names, before any of it is touched.
func (s *responder) checkTarget(h *wire.Header, need device.Access) bool {
	if h.Length > emul.MaxMessage {
		s.refuseInvalid("a read or a write that is over the limit of a message")
		return false
	}
	if h.Length == 0 {
		return true
	}
	violation := s.c.qp.CheckRemote(h.RKey, h.Addr, uint64(h.Length), need)
	if violation != emul.NoViolation {
		s.refuseAccess(violation)
	}
	return violation == emul.NoViolation
}

func (s *responder) receiveWrite(h *wire.Header, payload []byte) {
	if h.Opcode.Starts() {
		if !s.checkTarget(h, device.AccessRemoteWrite) {
			return
		}
		s.target = target{h.Addr, h.RKey, int(h.Length)}
	}
	left := s.target.length - s.offset - len(payload)
	if left < 0 || h.Opcode.Ends() != (left == 0) {
		s.refuseInvalid("a write whose packets do not add up to its length")
		return
	}
	if h.Opcode.HasImm() && !s.takeReceive() {
		return
	}
	if len(payload) > 0 {
		// The key is checked again, since it may have been revoked in mid-message.
		span, violation := s.c.qp.HoldRemote(s.target.key, s.target.addr+uint64(s.offset), len(payload), device.AccessRemoteWrite)
		if violation == emul.NoViolation && !span.CopyIn(payload) {
			violation = emul.PageFault
		}
		if violation != emul.NoViolation {
			s.refuseAccess(violation)
			return
		}
	}
	s.inWrite = true
	s.acceptData(h, len(payload))
	if h.Opcode.HasImm() {
		s.complete(device.Completion{Kind: device.RecvWriteImm, Imm: h.Imm, Length: uint32(s.target.length)}, h.Solicited)
	}
}

func (s *responder) receiveRead(h *wire.Header) {
	if s.checkTarget(h, device.AccessRemoteRead) {
		s.accept(h.Opcode, s.c.packets(int(h.Length)))
		s.respond(response{psn: h.PSN, source: target{h.Addr, h.RKey, int(h.Length)}})
	}
}

func (s *responder) receiveAtomic(h *wire.Header) {
	original, violation := s.c.qp.Atomic(h.RKey, h.Addr, func(old uint64) uint64 {
		switch {
		case h.Opcode == wire.FetchAdd:
			return old + h.SwapAdd
		case old == h.Compare:
			return h.SwapAdd
		}
		return old
	})
	if violation != emul.NoViolation {
		s.refuseAccess(violation)
		return
	}
	if s.nextResult == len(s.results) {
		s.results = append(s.results, atomicResult{})
	}
	s.results[s.nextResult] = atomicResult{h.PSN, original}
	s.nextResult = (s.nextResult + 1) % s.c.config.ReadsIn
	s.accept(h.Opcode, 1)
	s.respond(response{psn: h.PSN, isAtomic: true, original: original})
}

// repeat answers a request that has been carried out already. It may be a late copy,
// so nothing that it says can end the connection.
func (s *responder) repeat(h *wire.Header) {
	switch h.Opcode {
	case wire.ReadRequest:
		if s.c.config.ReadsIn > 0 && h.Length <= emul.MaxMessage && s.c.packets(int(h.Length)) <= s.expected.Sub(h.PSN) {
			s.respondAgain(response{psn: h.PSN, source: target{h.Addr, h.RKey, int(h.Length)}})
		}
	case wire.CompareSwap, wire.FetchAdd:
		// Newest first, since an old result's PSN may have come round again.
		for age := range s.results {
			if result := s.results[(s.nextResult-1-age+len(s.results))%len(s.results)]; result.psn == h.PSN {
				s.respondAgain(response{psn: h.PSN, isAtomic: true, original: result.original})
				return
			}
		}
	default:
		s.repeatACK()
	}
}

var violations = [...]string{
	emul.InvalidKey:       "a key that is unknown or revoked",
	emul.ForeignKey:       "a key of another protection zone or connection",
	emul.AccessDenied:     "an access that its key does not allow",
	emul.AddressWraps:     "an address that wraps",
	emul.OutOfBounds:      "an access outside its key's bounds",
	emul.Misaligned:       "an atomic whose target is not aligned",
	emul.CannotInvalidate: "a key that cannot be invalidated",
}

func peerFault(what string) error {
	return fmt.Errorf("this side ended the connection because the peer sent %s: %w", what, syscall.EPROTO)
}

// accessFailure returns the NAK for a violation, and what to tell this side.
func accessFailure(violation emul.Violation) (wire.Syndrome, error) {
	switch violation {
	case emul.PageFault:
		return wire.NAKRemoteOperation, fmt.Errorf("this side ended the connection because the peer's access failed: %w", emul.ErrPageFault)
	case emul.Misaligned:
		return wire.NAKInvalidRequest, peerFault(violations[violation])
	default:
		return wire.NAKRemoteAccess, peerFault(violations[violation])
	}
}

func (s *responder) refuseAccess(violation emul.Violation) {
	syndrome, cause := accessFailure(violation)
	s.refuse(syndrome, device.StatusFlushed, cause)
}

func (s *responder) refuseInvalid(what string) {
	s.refuse(wire.NAKInvalidRequest, device.StatusFlushed, peerFault(what))
}

// refuse ends the connection for the expected packet. A receive that has been taken gets status.
func (s *responder) refuse(syndrome wire.Syndrome, status device.Status, cause error) {
	s.c.owner.Failed(cause)
	s.c.qp.Inbox.Fail(status)
	s.sendAETH(syndrome, s.expected)
	s.owed = 0
	s.c.stop()
}
