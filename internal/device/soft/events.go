package soft

import (
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// eventQueue holds events for NextEvent. Each object raises only a few, and a
// request keeps its listener's handshake slot until it is read, which bounds it.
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

func (q *eventQueue) raise(event device.Event) { q.raiseThen(event, nil) }

// raiseThen calls taken, which must not block, once the event has been read.
func (q *eventQueue) raiseThen(event device.Event, taken func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.queue = append(q.queue, queuedEvent{event, taken})
		q.ready.Signal()
	}
}

func (q *eventQueue) next() (device.Event, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) == 0 {
		if q.closed {
			return device.Event{}, device.ErrClosed
		}
		q.ready.Wait()
	}
	first := q.queue[0]
	q.queue[0], q.queue = queuedEvent{}, q.queue[1:]
	if first.taken != nil {
		first.taken()
	}
	return first.Event, nil
}

func (q *eventQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.queue = true, nil
	q.ready.Broadcast()
}
