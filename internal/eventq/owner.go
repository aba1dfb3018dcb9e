package eventq

import (
	"slices"

	"github.com/udapl/udapl/dat"
)

// Origin is what some of a queue's events have in common, and how many of them it holds.
type Origin struct {
	state  state
	queued [2]int    // those that are not messages, and those that are
	event  dat.Event // with its Number, EP and Source
}

type state uint8

const (
	current  state = iota
	returned       // its receives go back to their SRQ, as flushed
	removed
)

func (o *Origin) len() int { return o.queued[0] + o.queued[1] }

// Owner is one handle's part of a queue: the events that go when the handle does.
type Owner struct {
	// Origin is that of an endpoint's completions, other than from an SRQ.
	Origin
	// For an endpoint, an origin for each SRQ that it has received from. For an SRQ,
	// those that endpoints left behind.
	shared []*Origin
}

// Owner returns the part of h, which lasts until Remove. Software events are nil's.
func (q *Queue) Owner(h dat.Handle) *Owner {
	if owner := q.owners[h]; owner != nil {
		return owner
	}
	owner := new(Owner)
	owner.event.Number = dat.SoftwareEvent
	if endpoint, ok := h.(dat.EP); ok {
		owner.event.Number, owner.event.EP = dat.DTOCompletion, endpoint
	}
	if q.owners == nil {
		q.owners = make(map[dat.Handle]*Owner)
	}
	q.owners[h] = owner
	return owner
}

// Shared returns the origin of an endpoint's receives from srq. Nothing more may be added
// with one that it returned for another SRQ.
func (o *Owner) Shared(srq dat.Handle) *Origin {
	for _, origin := range o.shared {
		if origin.event.Source == srq {
			return origin
		}
	}
	origin := &Origin{event: o.event}
	origin.event.Source = srq
	o.shared = slices.DeleteFunc(o.shared, func(former *Origin) bool { return former.len() == 0 })
	o.shared = append(o.shared, origin)
	return origin
}

// Messages returns how many of an endpoint's messages are queued.
func (o *Owner) Messages() int {
	n := o.queued[Message]
	for _, origin := range o.shared {
		n += origin.queued[Message]
	}
	return n
}

// Remove removes the events of h. But an endpoint's receives from an SRQ are not its own
// to lose: if takesBack says so, they stay as flushed completions that belong to the SRQ.
// TakesBack is nil for any other handle.
func (q *Queue) Remove(h dat.Handle, takesBack func(srq dat.Handle) bool) {
	owner := q.owners[h]
	if owner == nil {
		return
	}
	delete(q.owners, h)
	q.peak = max(q.peak, q.Len())
	q.remove(&owner.Origin)
	for _, origin := range owner.shared {
		if takesBack != nil && origin.len() > 0 && takesBack(origin.event.Source) {
			q.giveBack(origin)
		} else {
			q.remove(origin)
		}
	}
	owner.shared = nil
	q.dropRemoved()
}

// Disown forgets h, and leaves its events to be taken.
func (q *Queue) Disown(h dat.Handle) { delete(q.owners, h) }

func (q *Queue) remove(origin *Origin) {
	q.removed += origin.len()
	// Spent entries still point here, and must not keep the handles alive.
	*origin = Origin{state: removed}
}

func (q *Queue) giveBack(origin *Origin) {
	origin.state, origin.event.EP = returned, nil
	srq := q.Owner(origin.event.Source)
	for len(srq.shared) > 0 && srq.shared[0].len() == 0 {
		srq.shared = srq.shared[1:]
	}
	srq.shared = append(srq.shared, origin)
}
