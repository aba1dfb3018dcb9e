package ep

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
)

// This file empties the request queue, under the EVD's lock.

func (q *requestQueue) ungate() {
	q.home.Update(func(out *eventq.Queue) { q.release(q, out) })
}

// Retire takes in one pass the usual run: successes, in order, that each give an
// event and wake a waiter.
func (q *requestQueue) Retire(batch []device.Completion, out *eventq.Queue) (n int) {
	tail := q.tail.Load()
	if len(batch) > 1 && !q.gated && !q.draining {
		room := out.Room()
		slots := q.from(tail)
		limit := min(len(batch), len(room), len(slots), int(q.head.Load()-tail))
		for first := q.tag.ID(tail); n < limit; n++ {
			c, s := &batch[n], &slots[n]
			if c.ID != first+device.WRID(n) || c.Status != device.StatusSuccess || s.flags != signalled || s.op == dat.OpBind {
				break
			}
			q.fill(&room[n], s)
		}
	}
	if n == 0 {
		q.retire(&batch[0], out)
		return 1
	}
	out.Commit(n)
	q.tail.Store(tail + uint32(n))
	return n
}

// fill makes event the success of s.
func (q *requestQueue) fill(event *dat.Event, s *slot) {
	event.Number, event.EP = dat.DTOCompletion, q.ep
	event.Op, event.Cookie, event.Length = s.op, s.cookie, int(s.length)
}

// retire ends the request that c names, and every one before it.
func (q *requestQueue) retire(c *device.Completion, out *eventq.Queue) {
	if q.gated {
		q.held = append(q.held, *c)
		return
	}
	tail, place, ok := q.locate(c)
	if !ok {
		return
	}
	for ; tail != place; tail++ {
		q.passOver(q.at(tail), out)
	}
	s := q.at(place)
	switch {
	case c.Status != device.StatusSuccess:
		q.abandon(s, q.failure(s.op, c.Status), out)
	case s.op == dat.OpBind:
		q.finishBind(s, dat.StatusSuccess, out)
	case s.flags&suppressed == 0:
		q.fill(out.Add(s.flags&quiet == 0), s)
	}
	q.tail.Store(place + 1)
	if q.draining {
		q.link.review()
	}
}

// passOver ends a request that the device said nothing about. That is how an
// unsignalled one succeeds, so it is reported only if an earlier one failed.
func (q *requestQueue) passOver(s *slot, out *eventq.Queue) {
	if s.flags&suppressed == 0 || s.op == dat.OpBind || q.failed {
		q.failed = true
		q.abandon(s, dat.StatusFlushed, out)
	}
}

func (q *requestQueue) abandon(s *slot, status dat.Status, out *eventq.Queue) {
	switch {
	case s.flags&hidden != 0:
	case s.op == dat.OpBind:
		q.finishBind(s, status, out)
	default:
		q.reportFailure(s, status, nil, out)
	}
}

// detach always flushes: before a connection the queue has nothing to keep.
func (q *requestQueue) detach() (last eventq.Serial) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.probe.demanding {
		q.home.Demand(-1)
	}
	last = q.home.Detach(q.tag, func(out *eventq.Queue) {
		head := q.head.Load()
		for place := q.tail.Load(); place != head; place++ {
			q.passOver(q.at(place), out)
		}
		q.tail.Store(head)
	})
	q.link, q.probe = nil, probeState{}
	return last
}
