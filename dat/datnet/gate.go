package datnet

import (
	"sync"
	"time"
)

// A gate is where the calls of one direction wait. The connection's lock guards
// all of it but turn.
type gate struct {
	// turn admits one call at a time, for the whole call. Those in line need no
	// deadline of their own: whatever ends the first ends each in turn.
	turn     sync.Mutex
	changed  sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (g *gate) expired() bool { return !g.deadline.IsZero() && time.Until(g.deadline) <= 0 }

func (g *gate) setDeadline(deadline time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	if g.deadline = deadline; deadline.IsZero() {
		return
	}
	// On the monotonic clock, so that the timer and expired agree.
	now := time.Now()
	left := max(deadline.Sub(now), 0)
	g.deadline = now.Add(left)
	switch {
	case left == 0:
		g.changed.Broadcast()
	case g.timer == nil:
		g.timer = time.AfterFunc(left, g.wake)
	default:
		g.timer.Reset(left)
	}
}

func (g *gate) wake() {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	g.changed.Broadcast()
}
