//go:build linux && !udapl_portable

package soft

// This file is what a poller's leader does.

// lead serves the sockets until s is woken. It releases the lock meanwhile.
func (p *poller) lead(s *sleeper) {
	if p.closed {
		s.woken.Store(true) // the device has closed under its waiter
		return
	}
	p.leader = s
	p.leading.Add(1)
	defer p.leading.Done()
	p.mu.Unlock()
	p.endDirect()
	for onThread := s.keepThread; ; {
		// The flag is read after the gate resumes, so no wake is lost.
		if s.in.Store(p); s.woken.Load() {
			break
		}
		if onThread {
			onThread = p.serveFromThread(s)
		} else {
			p.serveFromNetpoller(s)
		}
		if s.woken.Load() {
			break
		}
	}
	s.in.Store(nil)
	p.mu.Lock()
	p.leader = nil
}

// mayBeReady asks the set only at first, since the netpoller tells only of what
// comes later.
func (p *poller) mayBeReady(uintptr) bool {
	if p.looked {
		return true
	}
	p.looked = true
	return p.ready.collect(p.set)
}

func (p *poller) serveFromNetpoller(s *sleeper) {
	p.looked = false
	err := p.gate.Wait(p.check)
	s.in.Store(nil)
	if err != nil {
		p.gate.Resume()
		return
	}
	p.alarm.alertMonitor()
	if p.ready.n == 0 {
		// A right guess saves a system call. Any other socket stays ready for the next look.
		if sock := p.sockets.get(p.likely); sock != nil && sock.conn.mu.TryLock() && sock.conn.serve(true, false) {
			return
		}
		p.ready.collect(p.set)
	}
	alone := int32(noSlot)
	if p.ready.n == 1 {
		alone = p.ready.events[0].Fd
	}
	if p.likely = noSlot; alone == p.lastAlone {
		p.likely = alone
	}
	p.lastAlone = alone
	p.serve(&p.ready, false)
}

// serveFromThread reports whether the leader should stay on its thread.
func (p *poller) serveFromThread(s *sleeper) bool {
	p.ready.n, _ = p.gate.Sleep(p.ready.events[:])
	s.in.Store(nil)
	p.serve(&p.ready, false)
	return p.ready.n > 0
}
