package evd

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
)

const opDequeue = "evd.Dequeue"

// Dequeue takes the next event without blocking, or returns [dat.ErrQueueEmpty].
// Calling it in a loop is the polling mode: the lowest latency, for a whole core.
func (e *EVD) Dequeue() (event dat.Event, err error) {
	e.mu.Lock()
	err = e.refill()
	if err == nil {
		e.events.TakeOne(&event)
	}
	e.settle()
	e.mu.Unlock()
	return event, err
}

// DequeueBatch is Dequeue for up to len(events) events. It returns how many it
// stored, which is at least one unless it fails.
func (e *EVD) DequeueBatch(events []dat.Event) (n int, err error) {
	if len(events) == 0 {
		return 0, daterr.Refuse(opDequeue, dat.ErrInvalidParameter, "the slice has no room for an event")
	}
	e.mu.Lock()
	err = e.refill()
	if err == nil {
		n = e.events.Take(events)
	}
	e.settle()
	e.mu.Unlock()
	return n, err
}

// refill fails unless there is an event to take.
func (e *EVD) refill() error {
	if e.member.Closed() {
		return daterr.Closed(opDequeue)
	}
	e.counters.Dequeues++
	if e.events.Len() == 0 && e.cq != nil {
		e.drain()
		if e.events.Len() == 0 && e.cq.Progress() {
			e.drain()
		}
	}
	if e.events.Len() > 0 {
		return nil
	}
	e.counters.EmptyDequeues++
	return dat.ErrQueueEmpty
}
