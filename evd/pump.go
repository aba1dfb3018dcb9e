package evd

import (
	"slices"
	"time"

	"github.com/udapl/udapl/internal/spi"
)

// This file retires completions when no waiter does: at once, by the pump, for
// whoever cannot do without; and now and then, by the watchdog, to find faults.

func (d *dispatcher) Demand(delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.demand += delta
	(*EVD)(d).steerPump()
}

func (e *EVD) needsPump() bool {
	return !e.member.Closed() && e.cq != nil && (e.cno != nil || e.demand > 0)
}

// steerPump starts the pump, or has it look again at whether and how to run.
func (e *EVD) steerPump() {
	switch {
	case e.pumping:
		e.cq.Wake()
	case e.needsPump():
		e.pumping = true
		go e.pump()
	}
}

// pump moves completions into the queue as they arrive. It ends by itself when
// it is not needed, and Close waits for that.
func (e *EVD) pump() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.needsPump() {
		if e.waiter.parked == onCQ {
			// Only one may park there. The waiter moves to the signal.
			e.wakeWaiter()
			e.changed.Wait()
			continue
		}
		e.drain()
		e.settle() // before arming, which can be a system call
		e.arm()
		e.settle()
		cq := e.cq
		e.mu.Unlock()
		cq.Park()
		e.mu.Lock()
	}
	e.pumping = false
	e.wakeWaiter() // so that it takes the CQ back
	e.changed.Broadcast()
}

// watchInterval is how long a fault that shows only in the CQ can go unnoticed.
const watchInterval = 250 * time.Millisecond

func (d *dispatcher) Watch(w spi.Watched) { (*EVD)(d).watch(w) }

func (e *EVD) watch(queues ...spi.Watched) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.member.Closed() || len(queues) == 0 {
		return
	}
	switch {
	case e.watchdog == nil:
		e.watchdog = time.AfterFunc(watchInterval, e.patrol)
	case len(e.watched) == 0:
		e.watchdog.Reset(watchInterval)
	}
	e.watched = append(e.watched, queues...)
}

// patrol is the watchdog's round. No timer runs once every queue is idle.
func (e *EVD) patrol() {
	e.mu.Lock()
	queues := slices.Clone(e.watched)
	clear(e.watched)
	e.watched = e.watched[:0]
	// A failure wakes a waiter by itself, and this must not wake it for less.
	if !e.member.Closed() && !e.waiter.present && !e.pumping {
		e.drain()
		e.settle()
	}
	e.mu.Unlock()
	e.watch(slices.DeleteFunc(queues, func(w spi.Watched) bool { return !w.StillBusy() })...)
}
