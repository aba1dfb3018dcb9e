//go:build linux && !udapl_portable

package emul

const (
	// A program counts as spinning, and takes a lease, each time that it has made
	// this many passes. One that only looks now and then leaves the standby at work.
	passesPerLease = 64
	// A pass that finds work counts for this many, since it may take long.
	busyPass = 16
	// A descriptor that is the only one ready this many times in a row is read directly.
	directAfter = 8
	// While one is, the others are looked at once in this many passes.
	othersEvery = 4
)

// spinner is the recent history of one caller of Progress.
type spinner struct {
	passes  uint
	credit  int
	lastOne int32 // the slot of the last descriptor that was ready alone
	repeats int
}

// progress makes one pass over the sources, and reports whether it found work.
func (p *Poller) progress(spin *spinner) (worked bool) {
	if p.postponed.stale() {
		p.flush()
		return true
	}
	spin.passes++
	spin.credit++
	askEpoll := p.inSet.Load() > 0
	if direct := p.direct.Load(); direct != nil {
		askEpoll = askEpoll && spin.passes%othersEvery == 0
		if direct.source.Serve(Readable | IfIdle) {
			spin.repeats, worked = 0, true
		}
	}
	if p.polled.n.Load() > 0 {
		askEpoll = askEpoll && spin.passes%othersEvery == 0 && spin.passes%p.epollInterval() == 0
		worked = p.pollMemory(spin) || worked
	}
	if askEpoll && p.serveReady(spin) {
		worked = true
	}
	if worked {
		spin.credit += busyPass
	}
	if spin.credit >= passesPerLease {
		spin.credit = 0
		p.takeLease()
	}
	return worked
}

func (p *Poller) serveReady(spin *spinner) bool {
	var ready readyList
	if !ready.collect(p.set) {
		return false
	}
	p.serve(&ready, IfIdle)
	p.noteAlone(spin, &ready)
	if p.inMemory.Load() == 0 {
		return true
	}
	for _, event := range ready.events[:ready.n] {
		if w := p.watches.get(event.Fd); w != nil && w.inMemory {
			w.startPolling()
		}
	}
	return true
}

// noteAlone starts and ends the direct reading of a descriptor that is the only one ready.
func (p *Poller) noteAlone(spin *spinner, ready *readyList) {
	slot := ready.events[0].Fd
	if ready.n > 1 || slot != spin.lastOne {
		spin.lastOne, spin.repeats = slot, 0
		if ready.n > 1 || p.watches.get(slot) != p.direct.Load() {
			p.endDirect()
		}
		return
	}
	spin.repeats++
	if spin.repeats == directAfter {
		spin.repeats = 0
		p.startDirect(p.watches.get(slot))
	}
}

// takeLease sends the standby away and conceals the set from the netpoller, unless a
// waiter needs it. It reports whether the caller has the lease.
func (p *Poller) takeLease() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiterLeads := p.leader != nil && p.leader != &p.standby
	if waiterLeads || p.closed || !p.grantLease() {
		return false
	}
	if p.leader == nil {
		p.parking.Conceal(true)
	} else {
		p.standby.wake()
	}
	return true
}

// startDirect takes w out of the epoll set, which saves the receiver a system
// call for each message and the sender a wake-up. The next leader puts it back.
func (p *Poller) startDirect(w *Watch) {
	if w == nil || w.inMemory || w == p.direct.Load() {
		return
	}
	p.endDirect()
	w.source.Lock()
	defer w.source.Unlock()
	p.mu.Lock()
	leased := p.leader == nil && p.parking.Concealed()
	if leased && w.wanted&Readable != 0 && p.direct.CompareAndSwap(nil, w) {
		w.direct = true
	}
	p.mu.Unlock()
	_ = w.Want(w.wanted) // The source's own next call meets any failure again.
}

func (p *Poller) endDirect() {
	w := p.direct.Load()
	if w == nil {
		return
	}
	w.source.Lock()
	defer w.source.Unlock()
	if p.direct.CompareAndSwap(w, nil) {
		w.direct = false
		_ = w.Want(w.wanted) // The source's own next call meets any failure again.
	}
}
