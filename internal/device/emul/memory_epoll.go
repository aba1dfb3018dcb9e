//go:build linux && !udapl_portable

package emul

import (
	"runtime"
	"sync/atomic"
	"time"
)

// This file is for sources whose input is in memory. Looking there costs nanoseconds,
// while a notification costs each side a system call. So spinners poll the sources that
// are busy, and a waiter spins for a moment before it sleeps.

const (
	// maxPolled bounds the time of one pass.
	maxPolled = 32
	// A source that has had no work in this many passes is no longer polled.
	idlePasses = 1 << 16
	// While all that is busy is polled, epoll is asked once in this many passes.
	epollEvery = 128
	// While every source is, epoll can tell only of a peer's death, and is asked less still.
	epollRarely = 4096

	// spinLimit is how long a waiter spins with no work. It outlasts an exchange with a peer
	// that was asleep, or two that have begun to sleep would never get back to spinning.
	spinLimit = 200 * time.Microsecond
	// passesPerYield is how often it lets other goroutines run, and reads the clock.
	passesPerYield = 128
	// maxSpinsSkipped is the most waits that go straight to sleep after spins in vain.
	maxSpinsSkipped = 255
)

// polledSet holds the watches that spinners poll. The poller's lock guards changes, and
// spinners read it without.
type polledSet struct {
	n       atomic.Int32
	watches [maxPolled]atomic.Pointer[Watch]
}

// WatchMemory is Watch for a source whose descriptor carries only notifications, which it
// need not ask for while [Watch.Polled]. Its Unlock must act on a change in that.
func (p *Poller) WatchMemory(fd int, source Source) *Watch {
	w := &Watch{poller: p, source: source, fd: fd, inMemory: true}
	w.slot = p.watches.add(w)
	p.inMemory.Add(1)
	return w
}

// Polled reports whether spinners are serving the source unasked.
func (w *Watch) Polled() bool { return w.polled }

// epollInterval is how many passes share one look at the epoll set, while some sources are polled.
func (p *Poller) epollInterval() uint {
	switch watched := p.inSet.Load(); {
	case watched > p.inMemory.Load():
		return othersEvery
	case watched > p.polled.n.Load():
		return epollEvery
	}
	return epollRarely
}

// pollMemory makes one pass, and reports whether it found work.
func (p *Poller) pollMemory(spin *spinner) (worked bool) {
	for i := range p.polled.n.Load() {
		w := p.polled.watches[i].Load()
		if w == nil {
			continue
		}
		if w.source.Serve(IfIdle) {
			worked = true
			if !w.busy.Load() {
				w.busy.Store(true)
			}
		}
		if spin.passes%idlePasses == 0 && !w.busy.Swap(false) {
			w.stopPolling()
		}
	}
	return worked
}

// startPolling does nothing while there is a leader. The next one ends it.
func (w *Watch) startPolling() {
	p := w.poller
	if p.polled.n.Load() == maxPolled {
		return
	}
	w.source.Lock()
	defer w.source.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.polled.n.Load()
	if p.leader == nil && n < maxPolled && !w.polled && !w.closed {
		w.polled = true
		w.busy.Store(true)
		p.polled.watches[n].Store(w)
		p.polled.n.Store(n + 1)
	}
}

func (w *Watch) stopPolling() {
	w.source.Lock()
	defer w.source.Unlock()
	w.leavePolled()
}

func (w *Watch) leavePolled() {
	if !w.polled {
		return
	}
	w.polled = false
	p := w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.polled.n.Load() - 1
	for i := range last {
		if p.polled.watches[i].Load() == w {
			p.polled.watches[i].Store(p.polled.watches[last].Load())
		}
	}
	p.polled.n.Store(last)
	p.polled.watches[last].Store(nil)
}

// stopAllPolling is for a new leader, so no watch can join meanwhile.
func (p *Poller) stopAllPolling() {
	for p.polled.n.Load() > 0 {
		if w := p.polled.watches[0].Load(); w != nil {
			w.stopPolling()
		}
	}
}

// spinFirst serves the sources until w is woken, or nothing has come for spinLimit.
func (p *Poller) spinFirst(w *waiter) {
	if w.spinsToSkip > 0 {
		w.spinsToSkip--
		return
	}
	if !p.takeLease() {
		return
	}
	var giveUp time.Duration
	for passes := 1; !w.woken.Load(); passes++ {
		if p.progress(&w.spin) {
			giveUp = 0
		}
		// A pass that asks epoll is slow enough to count for many.
		if passes%passesPerYield != 0 && p.polled.n.Load() > 0 {
			continue
		}
		now := Now()
		if giveUp == 0 {
			giveUp = now + spinLimit
		} else if now > giveUp {
			w.spinsSkipped = min(2*w.spinsSkipped+1, maxSpinsSkipped)
			w.spinsToSkip = w.spinsSkipped
			return
		}
		runtime.Gosched()
	}
	w.spinsSkipped /= 2
}
