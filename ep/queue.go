package ep

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/wrid"
)

// queue is what an endpoint's two work queues share: a ring of what was posted.
// The ring keeps the cookie from the device, and supplies the operation that a
// failed completion lacks.
//
// Posters fill it under mu and advance head. Completions empty it under the
// EVD's lock and advance tail. So neither waits for the other.
type queue struct {
	ep         *EP
	slots      []slot // a power of two
	head, tail atomic.Uint32

	mu      sync.Mutex
	setup   *setup
	refusal error     // why nothing can be posted, or nil
	qp      device.QP // nil unless work goes to the device
	sges    []device.SGE

	// These change only under the endpoint's lock and mu, while no completion is
	// routed here.
	link *link
	home spi.Dispatcher
	tag  wrid.Tag

	// Guarded by the EVD's lock.
	gated  bool                // Established has not been posted
	held   []device.Completion // what came meanwhile
	failed bool                // an operation has failed, so none after it is done
}

type slot struct {
	cookie dat.Cookie
	length uint32
	op     dat.Op
	flags  slotFlags
}

type slotFlags uint8

const (
	suppressed slotFlags = 1 << iota // no event on success
	quiet                            // no wake-up on success
	hidden                           // not the application's: no event at all
	signalled                        // the device will report it
)

func (q *queue) at(place uint32) *slot { return &q.slots[place&uint32(len(q.slots)-1)] }

// from returns the slots from place to the ring's end. Their IDs are consecutive.
func (q *queue) from(place uint32) []slot { return q.slots[place&uint32(len(q.slots)-1):] }

func (q *queue) outstanding() int { return int(q.head.Load() - q.tail.Load()) }

// configure sizes the ring, and keeps what it holds.
func (q *queue) configure(s *setup, depth int) {
	old := queue{slots: q.slots}
	q.setup, q.slots = s, make([]slot, 1<<bits.Len(uint(depth-1)))
	for place := q.tail.Load(); place != q.head.Load(); place++ {
		*q.at(place) = *old.at(place)
	}
}

func (q *queue) refuse(reason error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusal = reason
}

func (q *queue) refused(op string) error {
	if errors.Is(q.refusal, handle.ErrClosed) {
		return daterr.Closed(op)
	}
	return &dat.Error{Op: op, Code: dat.ErrInvalidState, Err: q.refusal}
}

// plug needs mu.
func (q *queue) plug(l *link, home spi.Dispatcher, sink spi.Sink, shared device.QP) {
	q.link, q.home, q.qp = l, home, l.QP
	q.gated, q.held, q.failed = true, nil, false
	q.tag = home.Attach(sink, shared)
}

// unplug keeps posts away from a queue pair that is about to be destroyed.
func (q *queue) unplug() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.qp = nil
}

// hold keeps a completion that overtook Established, as one can on soft RoCE.
func (q *queue) hold(c *device.Completion) {
	q.held = append(q.held, *c)
	if c.Status == device.StatusSuccess {
		q.link.raise(&q.link.earlyData)
	}
}

// release retires what was held.
func (q *queue) release(sink spi.Sink, out *eventq.Queue) {
	q.gated = false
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

// failure tells the provider of a failed completion, and returns DAT's status.
// A flush is no fault in itself: soft iWARP flushes during an orderly disconnect.
func (q *queue) failure(op dat.Op, status device.Status) dat.Status {
	q.failed = true
	mapped := datStatus(status)
	if mapped == dat.StatusFlushed {
		q.link.raise(&q.link.stopped)
	} else {
		q.link.fail(fmt.Errorf("%v failed with %w (%v)", op, mapped, status))
	}
	return mapped
}

func (q *queue) reportFailure(s *slot, status dat.Status, source dat.Handle, out *eventq.Queue) {
	event := dat.Event{Number: dat.DTOCompletion, EP: q.ep, Op: s.op, Cookie: s.cookie, Status: status, Err: status, Source: source}
	if s.op == dat.OpBind {
		event.Number = dat.RMRBindCompletion
	}
	// Close would remove it again, but only after it had woken someone.
	if _, shared := source.(*SRQ); shared || !q.ep.member.Closed() {
		*out.Add(true) = event
	}
}

func datStatus(status device.Status) dat.Status {
	switch status {
	case device.StatusSuccess:
		return dat.StatusSuccess
	case device.StatusFlushed:
		return dat.StatusFlushed
	case device.StatusLocalLength:
		return dat.StatusLocalLength
	case device.StatusLocalProtection, device.StatusLocalAccess:
		return dat.StatusLocalProtection
	case device.StatusWindowBind:
		return dat.StatusRMRFailed
	case device.StatusBadResponse:
		return dat.StatusBadResponse
	case device.StatusRemoteAccess:
		return dat.StatusRemoteAccess
	case device.StatusRemoteInvalid, device.StatusRemoteOperation, device.StatusRemoteAbort:
		return dat.StatusRemoteResponder
	case device.StatusRetryExceeded, device.StatusResponseTimeout:
		return dat.StatusTransport
	case device.StatusRNRRetryExceeded:
		return dat.StatusReceiverNotReady
	default:
		return dat.StatusLocalEP
	}
}

// gather checks segments and appends them to sges, but for the empty ones, which
// some adapters take to mean 2 GiB. If it fails, sges comes back as it was.
func gather(op string, zone *memreg.Zone, sges []device.SGE, segments []dat.Segment, limit int, need dat.Privileges) ([]device.SGE, uint32, error) {
	if len(segments) > limit {
		return sges, 0, daterr.Refuse(op, dat.ErrInvalidParameter, "%d segments, but the limit here is %d", len(segments), limit)
	}
	before, total := len(sges), uint64(0)
	for i := range segments {
		segment := &segments[i]
		region, err := zone.Locate(op, segment, need)
		if err != nil {
			return sges[:before], 0, err
		}
		if segment.Length > 0 {
			total += uint64(segment.Length)
			sges = append(sges, device.SGE{})
			sge := &sges[len(sges)-1]
			sge.Addr, sge.Length, sge.LKey = region.Addr+uint64(segment.Offset), uint32(segment.Length), region.LKey
		}
	}
	if most := zone.Adapter.Attr.MaxMessage; total > uint64(most) {
		return sges[:before], 0, daterr.Refuse(op, dat.ErrLength, "%d bytes, but one operation moves at most %d", total, most)
	}
	return sges, uint32(total), nil
}
