package spi

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/wrid"
)

// Dispatcher is the inside of an EVD.
type Dispatcher interface {
	Member() *handle.Member
	Streams() dat.Streams
	Length() int

	// Post queues an event after every completion that has arrived. It belongs to its
	// EP, but a request or an event with no EP belongs to its Source.
	Post(dat.Event)
	// Update retires every completion that has arrived, then runs change, if it
	// is not nil, under the EVD's lock.
	Update(change func(*eventq.Queue))
	// Purge removes the queued events that belong to h, which is not an endpoint.
	Purge(h dat.Handle)
	// Disown is for a closed handle whose events are to stay.
	Disown(h dat.Handle)

	// CQ returns the completion queue, which is made on first use.
	CQ() (device.CQ, error)
	// Attach routes completions to sink: those whose ID starts with the returned
	// tag and, if shared is not nil, its receives from an SRQ.
	Attach(sink Sink, shared device.QP) wrid.Tag
	// Detach retires what has arrived, undoes Attach, and runs last under the
	// same hold of the lock.
	Detach(tag wrid.Tag, last func(*eventq.Queue))

	// Demand adds delta to the number of users who need completions retired as
	// they arrive, whether or not anyone waits.
	Demand(delta int)
	// Watch has the CQ polled now and then until w is idle, for the faults that
	// show nowhere else.
	Watch(w Watched)
}

// Sink turns a work queue's completions into events, under the EVD's lock.
type Sink interface {
	// Attached comes before any Retire, so that the sink can find its events' origin.
	Attached(out *eventq.Queue)
	// Retire takes the first completion, which is its own, and may go on with more
	// of its own. It returns how many it took.
	Retire(batch []device.Completion, out *eventq.Queue) int
}

// Watched is a work queue given to [Dispatcher.Watch].
type Watched interface {
	// StillBusy is called with no lock held. False ends the watch.
	StillBusy() bool
}
