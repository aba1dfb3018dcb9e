package workq

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
)

// This file empties the request queue, under the EVD's lock.

// Attached implements [spi.Sink].
func (q *Requests) Attached(out *eventq.Queue) { q.origin = &out.Owner(q.pair.endpoint).Origin }

func (q *Requests) deliver() {
	q.EVD.Update(func(out *eventq.Queue) { q.retireHeld(q, out) })
}

// Retire implements [spi.Sink].
func (q *Requests) Retire(batch []device.Completion, out *eventq.Queue) (n int) {
	if q.holding {
		q.held = append(q.held, batch[0])
		return 1
	}
	tail := q.tail.Load()
	switch s := q.at(tail); {
	case tail == q.head.Load() || out.Full() || !isPlainSuccess(&batch[0], q.tag.ID(tail), s):
		q.retireThrough(&batch[0], out)
		n = 1
	case len(batch) == 1:
		entry := out.Next()
		entry.Work = *s
		out.Commit(entry, q.origin, 1)
		q.tail.Store(tail + 1)
		n = 1
	default:
		n = q.retireRun(batch, tail, out)
	}
	if q.draining {
		q.link.review()
	}
	return n
}

// isPlainSuccess reports whether c is the success of s, which gives an event and wakes a waiter.
func isPlainSuccess(c *device.Completion, id device.WRID, s *slot) bool {
	return c.ID == id && c.Status == device.StatusSuccess && s.Flags == 0
}

// retireRun takes plain successes for as long as they come in order, and returns how many.
func (q *Requests) retireRun(batch []device.Completion, tail uint32, out *eventq.Queue) int {
	slots, room := q.from(tail), out.Room()
	limit := min(len(batch), len(room), len(slots), int(q.head.Load()-tail))
	batch, slots, room = batch[:limit], slots[:limit], room[:limit]
	n, first := 0, q.tag.ID(tail)
	for ; n < len(batch) && isPlainSuccess(&batch[n], first+device.WRID(n), &slots[n]); n++ {
		room[n].Work = slots[n]
	}
	out.Commit(&room[0], q.origin, n)
	q.tail.Store(tail + uint32(n))
	return n
}

// retireThrough ends the request that c names, and every one before it.
func (q *Requests) retireThrough(c *device.Completion, out *eventq.Queue) {
	tail, place, ok := q.locate(c)
	if !ok {
		return
	}
	q.passOver(tail, place, out)
	s := q.at(place)
	status := dat.StatusSuccess
	if c.Status != device.StatusSuccess {
		status = q.noteFailure(s.Op, c.Status)
	}
	q.finish(s, status, out)
	q.tail.Store(place + 1)
}

// passOver ends requests that the device said nothing about. That is how an
// unsignalled one succeeds, so it is reported only if an earlier one failed.
func (q *Requests) passOver(from, to uint32, out *eventq.Queue) {
	for place := from; place != to; place++ {
		s := q.at(place)
		if s.Flags&(suppressed|binding) != suppressed || q.failed {
			q.failed = true
			q.finish(s, dat.StatusFlushed, out)
		}
	}
}

func (q *Requests) finish(s *slot, status dat.Status, out *eventq.Queue) {
	switch {
	case s.Flags&hidden != 0:
	case s.Flags&binding != 0:
		q.finishBind(s, status, out)
	case status != dat.StatusSuccess:
		q.reportFailure(s, status, out)
	case s.Flags&suppressed == 0:
		out.Add(q.origin, eventq.Plain, s.Flags&quiet == 0).Work = *s
	}
}

// detach always flushes.
func (q *Requests) detach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.probe.demanding {
		q.EVD.Demand(-1)
	}
	q.EVD.Detach(q.tag, func(out *eventq.Queue) {
		head := q.head.Load()
		q.passOver(q.tail.Load(), head, out)
		q.tail.Store(head)
	})
	q.link, q.probe = nil, probeState{}
}
