package evd

import (
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/wrid"
)

// pollBatch is how many completions one crossing into the device can bring.
const pollBatch = 64

// dispatcher is the side of an EVD that events come in by.
type dispatcher EVD

func (d *dispatcher) Member() *handle.Member { return &d.member }
func (d *dispatcher) Streams() dat.Streams   { return d.streams }

func (d *dispatcher) Length() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.length
}

func (d *dispatcher) Post(event dat.Event) {
	d.Update(func(*eventq.Queue) { (*EVD)(d).add(event) })
}

func (d *dispatcher) Update(change func(*eventq.Queue)) {
	e := (*EVD)(d)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drain()
	if change != nil {
		change(&e.events)
	}
	e.settle()
}

func (d *dispatcher) Purge(h dat.Handle) {
	d.Update(func(events *eventq.Queue) { events.Remove(h, nil) })
}

func (d *dispatcher) Disown(h dat.Handle) {
	d.Update(func(events *eventq.Queue) { events.Disown(h) })
}

func (d *dispatcher) CQ() (device.CQ, error) {
	e := (*EVD)(d)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cq == nil {
		if e.vector == 0 {
			e.vector = e.adapter.NextVector()
		}
		cq, err := e.adapter.Device.CreateCQ(device.CQConfig{KeepThread: e.keepThread, Vector: max(e.vector-1, 0)})
		if err != nil {
			return nil, err
		}
		e.cq, e.polled = cq, new([pollBatch]device.Completion)
		e.wakeWaiter() // so that it moves to the CQ
		e.steerPump()
	}
	return e.cq, nil
}

func (d *dispatcher) Attach(sink spi.Sink, shared device.QP) (tag wrid.Tag) {
	// Update drains first, so that nothing left by an earlier queue pair of the
	// same number reaches this sink.
	d.Update(func(events *eventq.Queue) {
		sink.Attached(events)
		tag = d.routes.add(sink, shared)
	})
	return tag
}

func (d *dispatcher) Detach(tag wrid.Tag, last func(*eventq.Queue)) {
	d.Update(func(events *eventq.Queue) {
		d.routes.remove(tag)
		last(events)
	})
}

// add queues an event that did not come from the CQ.
func (e *EVD) add(event dat.Event) {
	// Nobody has to read the asynchronous EVD, so it must not grow for ever.
	droppable := event.Number == dat.AsyncEVDOverflow && event.Source != dat.Handle(e) || event.Number == dat.AsyncEPBroken
	if droppable && e.events.Len() >= e.length {
		return
	}
	owner := event.Source
	if event.EP != nil && event.Number != dat.ConnectionRequest {
		owner = event.EP
	}
	e.events.AddEvent(owner, event, true)
}

// drain retires every completion that has arrived.
func (e *EVD) drain() {
	if e.cq == nil {
		return
	}
	for {
		n, err := e.cq.Poll(e.polled[:])
		if err != nil {
			e.loseCQ(err)
		}
		for i := 0; i < n; {
			i += e.routes.find(&e.polled[i]).Retire(e.polled[i:n], &e.events)
		}
		if n < pollBatch {
			break
		}
	}
	if e.events.Len() > e.length {
		e.overflow()
	}
}

// arm asks the CQ for a notification, and drains what came before it.
func (e *EVD) arm() {
	if err := e.cq.Arm(e.solicitedOnly && e.demand == 0); err != nil {
		e.loseCQ(err)
	}
	e.drain()
}

func (e *EVD) loseCQ(cause error) {
	if !e.cqLost {
		e.cqLost = true
		e.events.Async = append(e.events.Async, dat.Event{
			Number: dat.AsyncProviderError, Source: e, Err: fmt.Errorf("the completion queue failed: %w", cause),
		})
	}
}

func (e *EVD) overflow() {
	if !e.overflowed {
		e.overflowed = true
		e.counters.Overflows++
		e.events.Async = append(e.events.Async, dat.Event{
			Number: dat.AsyncEVDOverflow, Source: e,
			Err: fmt.Errorf("an EVD of length %d holds %d events; take them sooner, or make it longer", e.length, e.events.Len()),
		})
	}
}

// settle follows every change to the queue, before the lock is let go: it tells
// whoever should know.
func (e *EVD) settle() {
	if e.member.Closed() {
		e.events.Discard()
		return
	}
	if e.events.Len() > e.length {
		e.overflow()
	} else {
		e.overflowed = false
	}
	if len(e.events.Async) > 0 {
		e.passOnAsync()
	}
	if e.events.Oversized() && !e.shrinking {
		e.shrinkLater()
	}
	if e.waiter.parked != awake && e.satisfied() {
		e.wakeWaiter()
	}
	if e.cno != nil {
		e.setTriggered(e.events.Notifying() && e.events.Added() > e.announced && !e.disabled && !e.waiter.present)
	}
}

func (e *EVD) passOnAsync() {
	events := e.events.Async
	e.events.Async = nil
	for _, event := range events {
		if async := e.adapter.Async; async == (*dispatcher)(e) {
			e.add(event)
		} else {
			async.Post(event)
		}
	}
}

// shrinkInterval is how long an EVD keeps memory that it does not need, in case another
// burst follows.
const shrinkInterval = time.Second

func (e *EVD) shrinkLater() {
	e.shrinking = true
	if e.shrinker == nil {
		e.shrinker = time.AfterFunc(shrinkInterval, e.shrink)
	} else {
		e.shrinker.Reset(shrinkInterval)
	}
}

func (e *EVD) shrink() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.shrinking = false
	e.events.Shrink()
	e.settle()
}
