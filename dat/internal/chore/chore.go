// Package chore puts off work that traffic makes due again and again. Asking for it
// costs next to nothing while it is due already, and no timer runs while it is not.
package chore

import (
	"sync"
	"time"
)

// Chore is work that is done under a lock, which guards the Chore too.
type Chore struct {
	lock  sync.Locker
	delay time.Duration
	work  func()

	timer        *time.Timer
	due, stopped bool
}

// New returns a chore that is not yet due.
func New(lock sync.Locker, delay time.Duration, work func()) Chore {
	return Chore{lock: lock, delay: delay, work: work}
}

// Schedule has the work done after the delay, unless it is due sooner.
func (c *Chore) Schedule() {
	switch {
	case c.due || c.stopped:
	case c.timer == nil:
		c.timer = time.AfterFunc(c.delay, c.run)
	default:
		c.timer.Reset(c.delay)
	}
	c.due = true
}

func (c *Chore) run() {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.due = false
	if !c.stopped {
		c.work()
	}
}

// Stop ends the chore for good.
func (c *Chore) Stop() {
	c.stopped = true
	if c.timer != nil {
		c.timer.Stop()
	}
}
