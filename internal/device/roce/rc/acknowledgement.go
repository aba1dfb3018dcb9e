package rc

import (
	"encoding/binary"
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// This file is the requester's input and its timers.

// maxRNRPause bounds how far a sender that waits for ever slows its tries.
const maxRNRPause = 32 * time.Millisecond

// maxRecoveries is how many reports of one packet's loss are acted on at once. Each restarts
// the timer, so with no limit a packet that the path always drops would be sent for ever.
const maxRecoveries = 7

// receive handles a response. One for a packet that is not outstanding is a late copy.
func (q *requester) receive(h *wire.Header, payload []byte) {
	at := q.unacked + sequence(h.PSN.Sub(q.unacked.psn()))
	if at.before(q.unacked) || !at.before(q.unsent) {
		return
	}
	switch {
	case h.Opcode != wire.Acknowledge:
		if q.acknowledge(at) {
			q.placeResponse(h, payload)
		}
	case h.Syndrome.IsACK():
		q.acknowledge(at + 1)
	case h.Syndrome.IsRNR():
		if q.acknowledge(at) {
			q.awaitReceive(h.Syndrome.RNRDelay())
		}
	case h.Syndrome == wire.NAKSequence:
		// Some responders send one for the packets that follow an RNR NAK.
		if q.acknowledge(at) && !q.rnrTimer.IsSet() {
			q.recoverLoss()
		}
	default:
		q.acknowledge(at)
		q.refused(at, h.Syndrome)
	}
}

// acknowledge notes that the peer has carried out all before end. It reports false if
// that shows a response to be lost.
func (q *requester) acknowledge(end sequence) bool {
	if q.awaited.Len() == 0 || end == q.unacked || !q.awaited.First().first.before(end) {
		q.advance(end)
		return true
	}
	if first := q.awaited.First().first; q.unacked.before(first) {
		q.advance(first)
	}
	if q.responseGap.note(end.psn()) {
		q.recoverLoss()
	}
	return false
}

// advance moves unacked on to end, and completes what that passes.
func (q *requester) advance(end sequence) {
	if end == q.unacked {
		return
	}
	q.window.grow(int(end - q.unacked))
	q.unacked = end
	if q.awaited.Len() > 0 && q.awaited.First().end == end {
		q.awaited.Pop()
	}
	if q.slowedTo.before(end) {
		q.slowedTo = end // It would otherwise wrap.
	}
	if q.requested.before(end) {
		q.requested = end
	}
	if q.timing && q.timed.before(end) {
		q.timing = false
		q.roundTrip.sample(max(emul.Now()-q.timedAt, 1))
	}
	q.roundTrip.reset()
	q.silence, q.recoveries, q.rnrNAKs, q.responseGap.open = 0, 0, 0, false
	q.ackTimer.Clear()
	q.rnrTimer.Clear()
	q.retire()
	if q.next.before(end) {
		q.next = end
	}
}

// retire completes the requests that end before unacked.
func (q *requester) retire() {
	done := q.sends.Head()
	for ; done < q.numbered && !q.unacked.before(endOf(q.sends.At(done))); done++ {
		q.sends.At(done).Answered = true
	}
	q.sends.Retire(done)
	q.current = max(q.current, done)
}

// placeResponse takes the response for unacked. A read that was repeated from its middle
// is answered with first or middle packets, as the responder likes, so only the length counts.
func (q *requester) placeResponse(h *wire.Header, payload []byte) {
	head := q.sends.Head()
	r := q.sends.At(head)
	offset := int(q.unacked-firstOf(r)) * q.c.config.MTU
	isAtomic := h.Opcode == wire.AtomicAcknowledge
	var original [emul.AtomicSize]byte
	if isAtomic {
		payload = binary.NativeEndian.AppendUint64(original[:0], h.Original)
	}
	if !r.AwaitsResponse() || r.IsAtomic() != isAtomic || len(payload) != min(q.c.config.MTU, r.Length-offset) {
		q.fail(head, device.StatusBadResponse,
			fmt.Errorf("this side ended the connection because the peer sent a response that fits no request: %w", syscall.EPROTO))
		return
	}
	if err := q.sends.Sink(head).CopyIn(offset, payload); err != nil {
		q.fail(head, device.StatusLocalProtection, localFailure(err))
		return
	}
	q.c.burst.Heard()
	q.advance(q.unacked + 1)
}

// refused fails the request that a fatal NAK names.
func (q *requester) refused(at sequence, syndrome wire.Syndrome) {
	status, what := device.StatusRemoteOperation, "a failure of its own"
	switch syndrome {
	case wire.NAKRemoteAccess:
		status, what = device.StatusRemoteAccess, "a bad key, right or bound"
	case wire.NAKInvalidRequest:
		status, what = device.StatusRemoteInvalid, "an invalid request, such as a message longer than its receive"
	}
	q.fail(q.holderOf(at), status, fmt.Errorf("the peer ended the connection, reporting %s: %w", what, syscall.ECONNABORTED))
}

func (q *requester) goBack() {
	q.next, q.current, q.requested, q.timing = q.unacked, q.sends.Head(), q.unacked, false
}

func (q *requester) recoverLoss() {
	if q.recoveries == maxRecoveries {
		return
	}
	q.recoveries++
	q.window.halve(windowAfterNAK)
	q.goBack()
}

// congested halves the window, once for the packets that are now on their way.
func (q *requester) congested() {
	if !q.unacked.before(q.slowedTo) {
		q.window.halve(1)
		q.slowedTo = q.unsent
	}
}

// awaitReceive handles an RNR NAK.
func (q *requester) awaitReceive(pause time.Duration) {
	if q.rnrTimer.IsSet() {
		return
	}
	switch retries := int(q.c.config.RNRRetries); {
	case retries == device.MaxRetries:
		// A thousand connections that each tried every millisecond would leave no time for others.
		const triesPerDoubling, doublings = 4, 12
		pause = max(pause, min(pause<<min(q.rnrNAKs/triesPerDoubling, doublings), maxRNRPause))
	case q.rnrNAKs >= retries:
		q.fail(q.sends.Head(), device.StatusRNRRetryExceeded,
			fmt.Errorf("the peer had no receive posted for a message, in %d tries: %w", retries+1, syscall.ENOBUFS))
		return
	}
	q.rnrNAKs++
	q.silence, q.recoveries = 0, 0
	q.goBack()
	q.ackTimer.Clear()
	q.rnrTimer.Set(pause)
}

// patience is how long the peer may be silent. Within it, packets are sent again as
// soon as the round trip suggests, since a loss is no rare event here.
func (q *requester) patience() time.Duration {
	return time.Duration(q.c.config.Retries+1) * q.c.config.AckTimeout
}

func (q *requester) startAckTimer() {
	q.waited = min(q.roundTrip.timeout, q.c.config.AckTimeout, q.patience()-q.silence)
	q.ackTimer.Set(q.waited)
}

// timeOut adds up its own waits and does not read the clock, so that a process that
// was stopped does not blame its peer.
func (q *requester) timeOut() {
	if q.requested == q.unacked && q.next != q.unacked {
		q.solicitACK() // The peer owes nothing yet.
		q.c.transmit()
		return
	}
	q.silence += q.waited
	if q.silence >= q.patience() {
		q.fail(q.sends.Head(), device.StatusRetryExceeded,
			fmt.Errorf("the peer acknowledged nothing for %v: %w", q.patience().Round(time.Microsecond), syscall.ETIMEDOUT))
		return
	}
	q.roundTrip.backOff()
	q.window.collapse()
	q.responseGap.open = false
	q.goBack()
	q.c.transmit()
}

func localFailure(cause error) error {
	return fmt.Errorf("this side ended the connection because a work request failed: %w", cause)
}
