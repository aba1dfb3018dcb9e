//go:build linux && !udapl_portable

package emul

import (
	"sync"
	"sync/atomic"
	"time"
)

// postponeLimit is when the timer flushes. Go may round it up to a millisecond.
const postponeLimit = 200 * time.Microsecond

// postponed lists those whose output waits for more.
type postponed struct {
	some  atomic.Bool
	fresh atomic.Bool // more has joined since the last pass

	mu       sync.Mutex
	flushers []Flusher
	timer    *time.Timer
	ticking  bool
}

// Postpone promises one call of f's Flush, if it returns true: when the program polls in
// vain or waits, or else from a timer. listed says that one is promised already.
func (p *Poller) Postpone(f Flusher, listed bool) bool {
	l := &p.postponed
	if !l.fresh.Load() {
		l.fresh.Store(true)
	}
	if listed {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushers = append(l.flushers, f)
	l.some.Store(true)
	if l.timer == nil {
		l.timer = time.AfterFunc(postponeLimit, l.expire)
	} else if !l.ticking {
		l.timer.Reset(postponeLimit)
	}
	l.ticking = true
	return true
}

func (p *Poller) flush() { p.postponed.flush(false) }

// stale reports whether output waits although its program has stopped posting.
// One that polls once between posts is still in its burst.
func (l *postponed) stale() bool { return l.some.Load() && !l.fresh.Swap(false) }

func (l *postponed) flush(byTimer bool) {
	for l.some.Load() {
		if f := l.pop(); f != nil {
			f.Flush(byTimer)
		}
	}
}

func (l *postponed) pop() Flusher {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.flushers) - 1
	if last < 0 {
		return nil
	}
	f := l.flushers[last]
	l.flushers[last] = nil
	l.flushers = l.flushers[:last]
	l.some.Store(last > 0)
	return f
}

func (l *postponed) expire() {
	l.mu.Lock()
	l.ticking = false
	l.mu.Unlock()
	l.flush(true)
}

func (l *postponed) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
	}
}
