package spi

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
)

// Dispatcher is the inside of an EVD.
type Dispatcher interface {
	Member() *handle.Member
	Adapter() *Adapter
	Streams() dat.Streams
	Length() int

	// Post queues an event after every completion that has arrived.
	Post(dat.Event) eventq.Serial
	// Update retires every completion that has arrived, then runs change, if it
	// is not nil, under the EVD's lock.
	Update(change func(*eventq.Queue))

	// CQ returns the completion queue, which is made on first use.
	CQ() (device.CQ, error)
	// Attach routes completions to sink: those whose ID starts with the returned
	// tag and, if shared is not nil, its receives from an SRQ.
	Attach(sink Sink, shared device.QP) Tag
	// Detach retires what has arrived, undoes Attach, and runs last under the
	// same hold of the lock. It returns the newest event by then.
	Detach(tag Tag, last func(*eventq.Queue)) eventq.Serial

	// Demand adds delta to the number of users who need completions retired as
	// they arrive, whether or not anyone waits.
	Demand(delta int)
	// Watch has the CQ polled now and then until w is idle, for the faults that
	// show nowhere else.
	Watch(w Watched)
}

// Sink turns a work queue's completions into events, under the EVD's lock.
type Sink interface {
	// Retire takes the first completion, which is its own, and may go on with more
	// of its own. It returns how many it took.
	Retire(batch []device.Completion, out *eventq.Queue) int
}

// Watched is a work queue given to [Dispatcher.Watch].
type Watched interface {
	// StillBusy is called with no lock held. False ends the watch.
	StillBusy() bool
}

// A work request's ID is its queue's Tag plus its place in that queue:
//
//	shared (1 bit) | generation (14) | queue (24) | receive (1) | place (24)
//
// The generation discards a latecomer for a queue's former holder. A receive on
// an SRQ has only the shared bit and its place, and is routed by queue pair. The
// receive bit keeps a queue pair's IDs apart when two EVDs give it the same tag.
const (
	PlaceBits  = 24
	PlaceMask  = 1<<PlaceBits - 1
	receiveBit = 1 << PlaceBits
	QueueShift = PlaceBits + 1
	QueueBits  = 24
	SharedTag  = Tag(1) << 63
)

// Tag is the part of a work request's ID that names its queue.
type Tag device.WRID

// ID returns the ID of the request at place, which wraps.
func (t Tag) ID(place uint32) device.WRID { return device.WRID(t) | device.WRID(place&PlaceMask) }

// RecvID is ID for a receive.
func (t Tag) RecvID(place uint32) device.WRID { return t.ID(place) | receiveBit }

// Split undoes [Tag.ID] and [Tag.RecvID].
func Split(id device.WRID) (Tag, uint32) {
	return Tag(id &^ (receiveBit | PlaceMask)), uint32(id & PlaceMask)
}

// DispatcherFor returns the inside of an EVD of adapter that takes stream. Role
// names it in an error.
func DispatcherFor(op, role string, h dat.Handle, adapter *Adapter, stream dat.Streams) (Dispatcher, error) {
	d, ok := handle.Inner[Dispatcher](h)
	switch {
	case !ok || d.Adapter() != adapter:
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the %s EVD is nil or belongs to another adapter", role)
	case d.Streams()&stream == 0:
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the %s EVD must be made with %v", role, stream)
	}
	return d, nil
}

// Purge removes the queued events whose source is h.
func Purge(d Dispatcher, h dat.Handle) {
	d.Update(func(events *eventq.Queue) {
		events.Filter(eventq.Newest, func(event *dat.Event) bool { return event.Source != h })
	})
}

// SpareRequests is how many places a request queue has beyond the application's:
// one for a probe, and one for the invalidation before a bind.
const SpareRequests = 2

// MaxDepth returns how many operations an endpoint's queue can hold on a device.
func MaxDepth(attr *device.Attr) int { return min(attr.MaxQPDepth, 1<<(PlaceBits-1)) - SpareRequests }

// MaxSRQDepth returns how many receives an SRQ can hold on a device.
func MaxSRQDepth(attr *device.Attr) int { return min(attr.MaxSRQDepth, PlaceMask) }
