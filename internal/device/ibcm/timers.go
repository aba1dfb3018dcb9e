package ibcm

import (
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// These are Linux's values, so that a silent peer takes as long to give up on as there.
const (
	responseTimeout Timeout = 20 // 4.3 s
	maxRetries              = 15
	serviceTimeout  Timeout = 24 // 69 s, which an MRA asks for
)

var (
	// answerLimit is how long a message may go unanswered.
	answerLimit = (maxRetries + 1) * responseTimeout.Duration()
	// firstResend comes well before the response timeout, since a full socket drops
	// datagrams in any burst. The pauses double from there.
	firstResend = responseTimeout.Duration() / 16
)

// retransmission is a REQ, REP or DREQ that awaits its answer.
type retransmission struct {
	mad   []byte
	pause time.Duration
	// left counts pauses and not the clock, so that a process that was stopped
	// does not blame its peer.
	left time.Duration
}

// extend allows the time that an MRA asks for, on top of a full set of retries.
func (r *retransmission) extend(service time.Duration) { r.left = max(r.left, service+answerLimit) }

func (c *Conn) sendUntilAnswered(out *message) {
	c.unanswered = retransmission{mad: c.send(out), pause: firstResend, left: answerLimit}
	c.startTimer(firstResend, c.resend)
}

func (c *Conn) resend() {
	r := &c.unanswered
	r.left -= r.pause
	if r.left > 0 {
		c.m.carrier.Send(c.local.QP, c.peer, r.mad)
		r.pause = min(2*r.pause, responseTimeout.Duration(), r.left)
		c.startTimer(r.pause, c.resend)
		return
	}
	if c.state == dreqSent {
		c.enter(timewait)
		c.raise(Event{Kind: device.Disconnected, Err: syscall.ETIMEDOUT})
		return
	}
	c.rejectForTimeout()
	c.raise(Event{Kind: device.Unreachable, Err: syscall.ETIMEDOUT})
}

// startTimer calls expire under the lock, unless the state changes first.
func (c *Conn) startTimer(after time.Duration, expire func()) {
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		c.m.mu.Lock()
		defer c.m.mu.Unlock()
		if c.timer == timer {
			expire()
		}
	})
	c.timer = timer
}

func (c *Conn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer, c.unanswered = nil, retransmission{}
}
