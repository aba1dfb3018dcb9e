package datnet

import (
	"net"
	"time"

	"github.com/udapl/udapl/dat/internal/engine"
)

// direction is the state of a socket's reads, or of its writes. The connection's
// lock guards it.
type direction struct {
	progress *engine.Cond
	deadline time.Time
	timer    *time.Timer
}

func (d *direction) expired() bool { return !d.deadline.IsZero() && time.Until(d.deadline) <= 0 }

func (d *direction) stopTimer() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (s *socket) setDeadline(d *direction, deadline time.Time) error {
	s.conn.Lock()
	defer s.conn.Unlock()
	if s.closed {
		return s.opError("set", net.ErrClosed)
	}
	d.stopTimer()
	d.deadline = deadline
	if deadline.IsZero() {
		return nil
	}
	// On the monotonic clock, so that the timer and expired agree.
	now := time.Now()
	left := max(deadline.Sub(now), 0)
	d.deadline = now.Add(left)
	switch {
	case left == 0:
		s.conn.Wake(d.progress)
	case d.timer == nil:
		d.timer = time.AfterFunc(left, func() {
			s.conn.Lock()
			defer s.conn.Unlock()
			s.conn.Wake(d.progress)
		})
	default:
		d.timer.Reset(left)
	}
	return nil
}
