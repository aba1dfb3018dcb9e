package datnet

import (
	"sync"
	"time"
)

// A gate is what the calls of one direction pass through. The connection's lock
// guards all of it but turn.
type gate struct {
	// turn admits one call at a time, for the whole call. Those in line need no
	// deadline of their own: whatever ends the first ends each in turn.
	turn     sync.Mutex
	deadline time.Time
	timer    *time.Timer
}

func (g *gate) expired() bool { return !g.deadline.IsZero() && time.Until(g.deadline) <= 0 }

func (g *gate) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
	}
}

// setGate gives one direction its deadline.
func (c *Conn) setGate(g *gate, deadline time.Time) {
	g.stopTimer()
	if g.deadline = deadline; deadline.IsZero() {
		return
	}
	// On the monotonic clock, so that the timer and expired agree.
	now := time.Now()
	left := max(deadline.Sub(now), 0)
	g.deadline = now.Add(left)
	switch {
	case left == 0:
		c.nudge()
	case g.timer == nil:
		g.timer = time.AfterFunc(left, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.nudge()
		})
	default:
		g.timer.Reset(left)
	}
}
