package workq

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/wrid"
)

// queue is what an endpoint's two work queues share: a ring of what was posted. A work
// request's ID is its place in the ring, which keeps the cookie from the device, and
// supplies the operation that a failed completion lacks.
//
// Posts fill the ring under mu and advance head. Completions empty it under the
// EVD's lock and advance tail. So a completion never waits for a post.
type queue struct {
	pair       *Pair
	slots      []slot // a power of two
	head, tail atomic.Uint32

	mu        sync.Mutex
	accepting bool
	refusal   error     // why not
	qp        device.QP // nil unless work goes to the device
	level     Level     // without Pending

	// These change only under the endpoint's lock and mu, while no completion is
	// routed here.
	QueueConfig
	link *Link
	tag  wrid.Tag

	// Guarded by the EVD's lock.
	holding bool                // Established has not been posted
	held    []device.Completion // what came meanwhile
	failed  bool                // an operation has failed, so none after it is done
	origin  *eventq.Origin      // of its events
}

// slot is a posted operation, in the form in which the EVD will queue it.
type slot = eventq.Work

// The flags of a slot. Without any, a success gives a completion that wakes a waiter.
const (
	suppressed  uint8 = 1 << iota // no event on success
	quiet                         // no wake-up on success
	unsignalled                   // the device will not report a success
	hidden                        // not the application's: no event at all
	binding                       // it has an entry in the list of binds
)

func (q *queue) at(place uint32) *slot { return &q.slots[place&uint32(len(q.slots)-1)] }

// from returns the slots from place to the ring's end. Their IDs are consecutive.
func (q *queue) from(place uint32) []slot { return q.slots[place&uint32(len(q.slots)-1):] }

func (q *queue) outstanding() int { return int(q.head.Load() - q.tail.Load()) }

// resize makes the ring hold at least n slots, and keeps what is in it.
func (q *queue) resize(n int) {
	old := queue{slots: q.slots}
	q.slots = make([]slot, 1<<bits.Len(uint(n-1)))
	for place := q.tail.Load(); place != q.head.Load(); place++ {
		*q.at(place) = *old.at(place)
	}
}

// setRefusal needs mu. With nil, the queue accepts posts.
func (q *queue) setRefusal(reason error) { q.accepting, q.refusal = reason == nil, reason }

func (q *queue) refuse(reason error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setRefusal(reason)
}

// refused is the error of a post to a queue that is not accepting.
func (q *queue) refused() error {
	if q.pair == nil || q.pair.member.Closed() {
		return handle.ErrClosed
	}
	return &dat.Error{Code: dat.ErrInvalidState, Err: q.refusal}
}

// join has the completions of l routed to sink. It needs mu.
func (q *queue) join(l *Link, sink spi.Sink, shared device.QP) {
	q.link, q.qp = l, l.QP
	q.holding, q.held, q.failed = true, nil, false
	q.tag = q.EVD.Attach(sink, shared)
}

// withholdQP keeps posts away from a queue pair that is about to be destroyed.
func (q *queue) withholdQP() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.qp = nil
}

// retireHeld retires the completions that overtook Established.
func (q *queue) retireHeld(sink spi.Sink, out *eventq.Queue) {
	q.holding = false
	for len(q.held) > 0 {
		q.held = q.held[sink.Retire(q.held, out):]
	}
	q.held = nil
}

// locate returns the ring's tail and the place of c, unless that is already retired.
func (q *queue) locate(c *device.Completion) (tail, place uint32, ok bool) {
	tail = q.tail.Load()
	_, low := wrid.Split(c.ID)
	ahead := (low - tail) & wrid.PlaceMask
	return tail, tail + ahead, ahead < q.head.Load()-tail
}

// noteFailure tells the provider of a failed completion, and returns DAT's status.
// A flush is no fault in itself, since iWARP flushes during an orderly disconnect.
func (q *queue) noteFailure(op dat.Op, status device.Status) dat.Status {
	q.failed = true
	mapped := datStatus(status)
	if mapped == dat.StatusFlushed {
		q.link.note(&q.link.stopped)
	} else {
		q.link.noteFault(fmt.Errorf("%v failed with %w (%v)", op, mapped, status))
	}
	return mapped
}

// reportFailure leaves out a closing endpoint's, which would be removed again, but only
// after it had woken someone.
func (q *queue) reportFailure(s *slot, status dat.Status, out *eventq.Queue) {
	if !q.pair.member.Closed() {
		q.addFailure(s, status, out)
	}
}

func (q *queue) addFailure(s *slot, status dat.Status, out *eventq.Queue) {
	q.countFailure(status)
	entry := out.Add(q.origin, eventq.Failure, true)
	entry.Cookie, entry.Op, entry.Status = s.Cookie, s.Op, status
}

func (q *queue) countFailure(status dat.Status) {
	q.pair.failures.Add(status)
	q.pair.adapter.Failures.Add(status)
}
