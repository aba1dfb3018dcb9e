package emul

import (
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// eventQueue holds events for NextEvent. Each object raises only a few, and a wire
// bounds its requests by [Device.RaiseThen].
type eventQueue struct {
	mu     sync.Mutex
	ready  sync.Cond
	queue  []queuedEvent
	closed bool
}

type queuedEvent struct {
	device.Event
	taken func() // may be nil
}

// Raise queues an event for NextEvent.
func (d *Device) Raise(event device.Event) { d.RaiseThen(event, nil) }

// RaiseThen is Raise, and calls taken once the event has been read. taken must
// neither block nor raise an event.
func (d *Device) RaiseThen(event device.Event, taken func()) {
	q := &d.events
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.queue = append(q.queue, queuedEvent{event, taken})
		q.ready.Signal()
	}
}

// NextEvent implements [device.Device].
func (d *Device) NextEvent() (device.Event, error) {
	q := &d.events
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) == 0 {
		if q.closed {
			return device.Event{}, device.ErrClosed
		}
		q.ready.Wait()
	}
	first := q.queue[0]
	q.queue[0] = queuedEvent{}
	q.queue = q.queue[1:]
	if first.taken != nil {
		first.taken()
	}
	return first.Event, nil
}

// CloseEvents ends NextEvent, and drops the events that are unread or yet to come.
func (d *Device) CloseEvents() {
	q := &d.events
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.queue = true, nil
	q.ready.Broadcast()
}
