package openibcma

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/udapl/udapl/dat"
)

// timerID is a timer's place in timers.
type timerID int

const (
	attemptTimer timerID = iota
	pauseTimer
	backoffTimer
	keepaliveTimer
	flushTimer
	drainTimer
	answerTimer
	timewaitTimer
	timerCount
)

// timers lists every timer. Each runs for as long as the connection is in one of its
// phases, unless its period is not positive. So one that expires, or that an action
// stops, starts again if the connection stays there.
var timers = [timerCount]struct {
	name    string
	livesIn phase
	raises  inputKind
	period  func(*conn) time.Duration
	cause   func(period time.Duration) error // if its expiry can be a failure
}{
	// The caller's limit on a whole attempt, redirects included.
	attemptTimer: {"attempt", attempting, attemptExpired, attemptPeriod, errNoAnswer},
	// Spaces the tries at a query that fails at once, which would otherwise all be spent
	// in the same busy moment.
	pauseTimer: {"pause", addrPaused | routePaused, pauseExpired, fixed(250 * time.Millisecond), nil},
	// Lets the peer forget the connection that made a request look stale.
	backoffTimer: {"backoff", backingOff, backoffExpired, backoffPeriod, nil},
	// Probes a peer that may have gone.
	keepaliveTimer: {"keepalive", connected, keepaliveExpired, keepalivePeriod, errNoKeepalive},
	// Waits for the event that explains a flush, such as a disconnect or a lost link.
	flushTimer: {"flush", stopped, flushExpired, fixed(2 * time.Second), errStopped},
	// Gives up on a peer that takes no more of what was posted.
	drainTimer: {"drain", delivering, drainExpired, drainPeriod, errNoProgress},
	// Gives up on the answer to a disconnect request.
	answerTimer: {"answer", disconnecting, answerExpired, answerPeriod, nil},
	// Outlasts the kernel's retries of a disconnect request, about 77 seconds, after which
	// TIMEWAIT_EXIT is not coming.
	timewaitTimer: {"timewait", timewait, timewaitExpired, fixed(90 * time.Second), nil},
}

func fixed(period time.Duration) func(*conn) time.Duration {
	return func(*conn) time.Duration { return period }
}

func attemptPeriod(c *conn) time.Duration { return c.terms.Timeout }
func answerPeriod(c *conn) time.Duration  { return c.m.config.DisconnectTimeout }

func errNoAnswer(period time.Duration) error {
	return fmt.Errorf("no answer within %v: %w", period, os.ErrDeadlineExceeded)
}

func errNoKeepalive(period time.Duration) error {
	return fmt.Errorf("no answer to a keepalive within %v; the peer has gone, or a message is waiting for a receive: %w", period, dat.StatusTransport)
}

func errStopped(time.Duration) error {
	return errors.New("the queue pair stopped, and the device gave no reason")
}

func errNoProgress(period time.Duration) error {
	return fmt.Errorf("a graceful disconnect gave up: the peer took nothing more for %v", period)
}

// startTimers starts those of the present phase that are not running.
func (c *conn) startTimers() {
	for id := range timerCount {
		if c.timers[id] == nil && c.phase.is(timers[id].livesIn) {
			c.startTimer(id)
		}
	}
}

func (c *conn) startTimer(id timerID) {
	timer := &timers[id]
	period := timer.period(c)
	if period <= 0 {
		return
	}
	expiry := happened(timer.raises, nil)
	c.timers[id] = time.AfterFunc(period, func() {
		if timer.cause != nil {
			expiry.Err = timer.cause(period)
		}
		// It queues behind the device's events, which may hold the answer.
		if c.inbox.add(expiry) {
			c.serve()
		}
	})
	expiry.timer = c.timers[id]
}

func (c *conn) stopTimer(id timerID) {
	if c.timers[id] != nil {
		c.timers[id].Stop()
		c.timers[id] = nil
	}
}

// takeExpiry marks timer as no longer running. It reports false if the timer was stopped
// while its expiry was on the way.
func (c *conn) takeExpiry(timer *time.Timer) bool {
	for id, running := range c.timers {
		if running == timer {
			c.timers[id] = nil
			return true
		}
	}
	return false
}
