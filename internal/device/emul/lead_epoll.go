//go:build linux && !udapl_portable

package emul

// This file is what a poller's leader does.

// lead serves the descriptors until w is woken. It releases the lock meanwhile.
func (p *Poller) lead(w *waiter) {
	if p.closed {
		w.woken.Store(true) // The device has closed under its waiter.
		return
	}
	p.leader = w
	p.leading.Add(1)
	defer p.leading.Done()
	p.mu.Unlock()
	p.endDirect()
	p.stopAllPolling()
	for onThread := w.keepThread; ; {
		// The flag is read after Resume, so no wake is lost.
		w.sleepsIn.Store(p)
		if w.woken.Load() {
			break
		}
		if onThread {
			onThread = p.serveFromThread(w)
		} else {
			p.serveFromNetpoller(w)
		}
		if w.woken.Load() {
			break
		}
	}
	w.sleepsIn.Store(nil)
	p.mu.Lock()
	p.leader = nil
}

// mayBeReady asks the set only at first, since the netpoller tells only of what
// comes later.
func (p *Poller) mayBeReady(uintptr) bool {
	if p.looked {
		return true
	}
	p.looked = true
	return p.ready.collect(p.set)
}

func (p *Poller) serveFromNetpoller(w *waiter) {
	p.looked = false
	err := p.parking.Wait(p.check)
	w.sleepsIn.Store(nil)
	if err != nil {
		p.parking.Resume()
		return
	}
	p.alarm.alertMonitor()
	if p.ready.n == 0 {
		// A right guess saves a system call. Any other descriptor stays ready for the next look.
		if guess := p.watches.get(p.likely); guess != nil && guess.source.Serve(Readable|IfIdle) {
			return
		}
		p.ready.collect(p.set)
	}
	alone := int32(noSlot)
	if p.ready.n == 1 {
		alone = p.ready.events[0].Fd
	}
	p.likely = noSlot
	if alone == p.lastAlone {
		p.likely = alone
	}
	p.lastAlone = alone
	p.serve(&p.ready, 0)
}

// serveFromThread reports whether the leader should stay on its thread.
func (p *Poller) serveFromThread(w *waiter) bool {
	p.ready.n, _ = p.parking.Sleep(p.ready.events[:])
	w.sleepsIn.Store(nil)
	p.serve(&p.ready, 0)
	return p.ready.n > 0
}
