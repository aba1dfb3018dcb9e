package emul

import (
	"sync"
	"time"
)

// longestWait keeps a deadline from overflowing.
const longestWait = 100 * 365 * 24 * time.Hour

var epoch = time.Now()

// Now reads the monotonic clock alone, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(epoch) }

// Timer is one time limit of a connection, whose lock guards it. It is cheap to move with
// each message: a Go timer that will fire early is left alone, and set again then.
type Timer struct {
	owner  sync.Locker
	expire func()

	deadline time.Duration // as Now counts; zero for none
	fires    time.Duration // when the Go timer does, which may be earlier; zero for never
	timer    *time.Timer
}

// NewTimer returns a timer that calls expire with owner locked.
func NewTimer(owner sync.Locker, expire func()) Timer { return Timer{owner: owner, expire: expire} }

// Set starts the timer, or moves its deadline.
func (t *Timer) Set(after time.Duration) {
	t.deadline = Now() + min(after, longestWait)
	if t.fires != 0 && t.fires <= t.deadline {
		return
	}
	t.fires = t.deadline
	if t.timer == nil {
		t.timer = time.AfterFunc(after, t.fire)
	} else {
		t.timer.Reset(after)
	}
}

// IsSet reports whether the timer will expire.
func (t *Timer) IsSet() bool { return t.deadline != 0 }

// Left is the time until the deadline, of a timer that is set.
func (t *Timer) Left() time.Duration { return t.deadline - Now() }

// Clear withdraws the deadline of a timer that will soon be set again.
func (t *Timer) Clear() { t.deadline = 0 }

// Stop withdraws the deadline, and the Go timer too, which would keep the owner in memory.
func (t *Timer) Stop() {
	t.deadline = 0
	if t.fires != 0 {
		t.fires = 0
		t.timer.Stop()
	}
}

func (t *Timer) fire() {
	t.owner.Lock()
	defer t.owner.Unlock()
	t.fires = 0
	if !t.IsSet() {
		return
	}
	if left := t.Left(); left > 0 {
		t.Set(left)
		return
	}
	t.deadline = 0
	t.expire()
}
