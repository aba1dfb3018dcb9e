//go:build linux && !udapl_portable

package soft

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A program counts as spinning, and takes a lease, each time that it has made
	// this many passes. One that only looks now and then leaves the keeper at work.
	passesPerLease = 64
	// A pass that finds work counts for this many, since it may take long.
	busyPass = 16
	// A socket that is the only one ready this many times in a row is read directly.
	directAfter = 8
	// While one is, the others are looked at once in this many passes.
	othersEvery = 4
	// postponeLimit is when the timer writes postponed posts. Go may round it up
	// to a millisecond.
	postponeLimit = 200 * time.Microsecond
)

// spinner is the recent history of one caller of Progress.
type spinner struct {
	passes  uint
	credit  int
	lastOne int32 // the slot of the last socket that was ready alone
	repeats int
}

// progress makes one pass over the sockets.
func (p *poller) progress(spin *spinner) {
	if p.postponed.stale() {
		p.flush()
		return
	}
	spin.passes++
	spin.credit++
	direct := p.direct.Load()
	arrived := direct != nil && direct.conn.mu.TryLock() && direct.conn.serve(true, false)
	if arrived {
		spin.credit += busyPass
		spin.repeats = 0
	}
	if p.watched.Load() > 0 && (direct == nil || spin.passes%othersEvery == 0) {
		p.serveReady(spin)
	}
	if spin.credit >= passesPerLease {
		spin.credit = 0
		p.takeLease()
	}
}

func (p *poller) serveReady(spin *spinner) {
	var ready readyList
	if !ready.collect(p.set) {
		return
	}
	p.serve(&ready, true)
	spin.credit += busyPass
	if slot := ready.events[0].Fd; ready.n > 1 || slot != spin.lastOne {
		spin.lastOne, spin.repeats = slot, 0
		if ready.n > 1 || p.sockets.get(slot) != p.direct.Load() {
			p.endDirect()
		}
	} else if spin.repeats++; spin.repeats == directAfter {
		spin.repeats = 0
		p.startDirect(p.sockets.get(slot))
	}
}

// takeLease sends the keeper away and conceals the set from the netpoller, unless a waiter needs it.
func (p *poller) takeLease() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.straddlers > 0 {
		return
	}
	if p.leader == &p.keeper {
		p.visited = true
		p.keeper.wake()
	} else if p.leader == nil && !p.closed {
		p.visited = true
		p.gate.Conceal(true)
	}
}

// startDirect takes s out of the epoll set, which saves the receiver a system
// call for each message and the sender a wake-up. The next leader puts it back.
func (p *poller) startDirect(s *rawSocket) {
	if s == nil || s == p.direct.Load() {
		return
	}
	p.endDirect()
	s.conn.mu.Lock()
	defer s.conn.unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leader == nil && p.gate.Concealed() && s.conn.state == open && p.direct.CompareAndSwap(nil, s) {
		s.direct = true
	}
}

func (p *poller) endDirect() {
	if s := p.direct.Load(); s != nil {
		s.conn.mu.Lock()
		defer s.conn.unlock()
		if p.direct.CompareAndSwap(s, nil) {
			s.direct = false
		}
	}
}

// postponed lists the connections whose posts wait for more.
type postponed struct {
	some  atomic.Bool
	fresh atomic.Bool // a post has joined since the last pass

	mu      sync.Mutex
	conns   []*conn
	timer   *time.Timer
	ticking bool
}

// stale reports whether posts wait although their program has stopped posting.
// One that polls once between posts is still in its burst.
func (l *postponed) stale() bool { return l.some.Load() && !l.fresh.Swap(false) }

func (l *postponed) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
	}
}

func (l *postponed) write(byTimer bool) {
	for l.some.Load() {
		var c *conn
		l.mu.Lock()
		if last := len(l.conns) - 1; last >= 0 {
			c, l.conns[last], l.conns = l.conns[last], nil, l.conns[:last]
		}
		l.some.Store(len(l.conns) > 0)
		l.mu.Unlock()
		if c != nil {
			c.writePostponed(byTimer)
		}
	}
}

func (l *postponed) expire() {
	l.mu.Lock()
	l.ticking = false
	l.mu.Unlock()
	l.write(true)
}

// postpone promises a call of c.writePostponed, if it returns true. listed says
// that one is promised already.
func (p *poller) postpone(c *conn, listed bool) bool {
	l := &p.postponed
	if !l.fresh.Load() {
		l.fresh.Store(true)
	}
	if listed {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, c)
	l.some.Store(true)
	if l.timer == nil {
		l.timer = time.AfterFunc(postponeLimit, l.expire)
	} else if !l.ticking {
		l.timer.Reset(postponeLimit)
	}
	l.ticking = true
	return true
}

// flush writes the postponed posts.
func (p *poller) flush() { p.postponed.write(false) }
