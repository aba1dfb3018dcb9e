package evd

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/spi"
)

// Dequeue takes the next event without blocking, or returns [dat.ErrQueueEmpty].
// Calling it in a loop is the polling mode: the lowest latency, for a whole core.
func (e *EVD) Dequeue() (dat.Event, error) {
	var one [1]dat.Event
	_, err := e.DequeueBatch(one[:])
	return one[0], err
}

// DequeueBatch is Dequeue for up to len(events) events. It returns how many it
// stored, which is at least one unless it fails.
func (e *EVD) DequeueBatch(events []dat.Event) (int, error) {
	const op = "evd.Dequeue"
	if len(events) == 0 {
		return 0, spi.Refuse(op, dat.ErrInvalidParameter, "the slice has no room for an event")
	}
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return 0, spi.Closed(op)
	}
	if e.events.Len() == 0 && e.cq != nil {
		if e.drain(); e.events.Len() == 0 && e.cq.Progress() {
			e.drain()
		}
	}
	n := e.events.Take(events)
	e.counters.Dequeues++
	var err error
	if n == 0 {
		e.counters.EmptyDequeues++
		err = dat.ErrQueueEmpty
	}
	e.settle()
	e.mu.Unlock()
	return n, err
}
