package evd

import (
	"context"
	"runtime"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
)

const opWait = "evd.Wait"

// waiter is the one goroutine that may be in a wait.
type waiter struct {
	present   bool
	threshold int
	evicted   bool // by SetWaitable, which may have been undone before it woke
	parked    parking

	// context.AfterFunc allocates, so a registration is kept for as long as waits
	// come with the same Done channel.
	done       <-chan struct{}
	unregister func() bool
}

// parking is where the waiter sleeps.
type parking uint8

const (
	awake    parking = iota
	onCQ             // it polls the CQ itself, which spares a hand-over
	onSignal         // there is no CQ, or the pump has it
)

// Wait takes the next event, and blocks until there is one. It holds no thread
// meanwhile, unless [Config.KeepThread] says so. A failed operation or connection
// is reported by the event's Err; Wait's own error concerns only the wait, and
// costs no event:
//
//   - [dat.ErrTimeoutExpired] or [dat.ErrInterruptedCall], and the context's
//     error, once ctx is done;
//   - [dat.ErrInvalidState] if another goroutine is waiting, or the EVD is not
//     waitable;
//   - [dat.ErrAbort] if the EVD is closed meanwhile.
//
// Waits allocate nothing as long as they use the same context.
func (e *EVD) Wait(ctx context.Context) (dat.Event, error) {
	var one [1]dat.Event
	_, err := e.WaitBatch(ctx, one[:], 1)
	return one[0], err
}

// WaitBatch blocks as Wait does until at least threshold events are queued. It
// then takes up to len(events) of them, and returns how many.
func (e *EVD) WaitBatch(ctx context.Context, events []dat.Event, threshold int) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.member.Closed():
		return 0, daterr.Closed(opWait)
	case len(events) == 0:
		return 0, daterr.Refuse(opWait, dat.ErrInvalidParameter, "the slice has no room for an event")
	case threshold < 1 || threshold > e.length:
		return 0, daterr.Refuse(opWait, dat.ErrInvalidParameter, "threshold is %d; use 1 to the EVD's length of %d", threshold, e.length)
	case e.waiter.present:
		return 0, daterr.Refuse(opWait, dat.ErrInvalidState, "another goroutine is waiting, and an EVD has one waiter at a time")
	}
	e.counters.Waits++
	e.waiter.present, e.waiter.threshold, e.waiter.evicted = true, threshold, e.unwaitable
	n := 0
	err := e.await(ctx)
	if err == nil {
		n = e.events.Take(events)
	}
	e.waiter.present, e.waiter.threshold = false, 0
	e.settle()
	if e.member.Closed() {
		e.changed.Broadcast()
	}
	return n, err
}

// await returns once the threshold is met. It lets go of the lock only to spin
// or to sleep.
func (e *EVD) await(ctx context.Context) error {
	if err := e.interruption(ctx); err != nil {
		return err
	}
	if e.events.Len() < e.waiter.threshold {
		e.drain()
	}
	if e.events.Len() >= e.waiter.threshold {
		return nil
	}
	var spinStart time.Time
	spinning := e.spin > 0
	if spinning {
		spinStart = time.Now()
	}
	for pass := 1; ; pass++ {
		e.settle()
		if spinning {
			e.spinOnce(pass)
			spinning = time.Since(spinStart) < e.spin
		} else {
			e.sleep(ctx)
		}
		if err := e.interruption(ctx); err != nil {
			return err
		}
		e.drain()
		if e.satisfied() {
			return nil
		}
	}
}

func (e *EVD) satisfied() bool {
	return e.events.Len() >= e.waiter.threshold && e.events.Notifying()
}

func (e *EVD) interruption(ctx context.Context) error {
	switch {
	case e.member.Closed():
		return daterr.Refuse(opWait, dat.ErrAbort, "the EVD was closed")
	case e.waiter.evicted:
		return daterr.Refuse(opWait, dat.ErrInvalidState, "the EVD is not waitable")
	}
	if err := ctx.Err(); err != nil {
		return daterr.Wrap(opWait, err)
	}
	return nil
}

func (e *EVD) spinOnce(pass int) {
	if e.cq != nil && e.cq.Progress() {
		return
	}
	e.mu.Unlock()
	// Yield now and then, in case the event's producer needs this very thread.
	if pass%256 == 0 {
		runtime.Gosched()
	}
	e.mu.Lock()
}

// sleep blocks until something may have changed. If ctx ends after the caller
// checked it, the callback runs once the lock is let go, and its wake-up is sticky.
func (e *EVD) sleep(ctx context.Context) {
	cq := e.cq
	e.waiter.parked = onSignal
	if cq != nil && !e.pumping {
		e.waiter.parked = awake
		// A completion from before the arming raises no notification.
		e.arm()
		if e.satisfied() {
			return
		}
		e.settle()
		e.waiter.parked = onCQ
	}
	e.watchContext(ctx)
	e.counters.Parks++
	where := e.waiter.parked
	e.mu.Unlock()
	if where == onCQ {
		cq.Park()
	} else {
		<-e.signal
	}
	e.mu.Lock()
	e.waiter.parked = awake
	if e.pumping {
		e.changed.Broadcast()
	}
}

func (e *EVD) watchContext(ctx context.Context) {
	done := ctx.Done()
	if done == nil || done == e.waiter.done {
		return
	}
	e.waiter.forgetContext()
	e.waiter.done = done
	e.waiter.unregister = context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.wakeWaiter()
	})
}

func (w *waiter) forgetContext() {
	if w.unregister != nil {
		w.unregister()
	}
	w.done, w.unregister = nil, nil
}

func (e *EVD) wakeWaiter() {
	switch e.waiter.parked {
	case onCQ:
		e.cq.Wake()
	case onSignal:
		select {
		case e.signal <- struct{}{}:
		default:
		}
	case awake:
	}
}
