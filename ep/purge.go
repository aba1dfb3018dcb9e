package ep

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/spi"
)

// mark bounds where in an EVD an endpoint's events can be. Without it, closing each
// of many endpoints as its final event comes up would search all the others' events.
type mark struct {
	evd  spi.Dispatcher
	last eventq.Serial
}

// mark and the rest of this file need the endpoint's lock.
func (e *EP) mark(d spi.Dispatcher, last eventq.Serial) {
	e.marks = append(slices.DeleteFunc(e.marks, func(m mark) bool { return m.evd == d }), mark{d, last})
}

// report posts an event about the endpoint.
func (e *EP) report(d spi.Dispatcher, event dat.Event) {
	event.EP = e
	e.mark(d, d.Post(event))
}

// purge removes the events of an endpoint with no connection from some of its EVDs.
func (e *EP) purge(evds []spi.Dispatcher) {
	if e.watermarked {
		e.mark(e.adapter.Async, eventq.Newest) // a completion posts those, and cannot mark
	}
	e.marks = slices.DeleteFunc(e.marks, func(m mark) bool {
		if !slices.Contains(evds, m.evd) {
			return false
		}
		m.evd.Update(func(events *eventq.Queue) {
			events.Filter(m.last, func(event *dat.Event) bool { return e.spares(event, m.evd) })
		})
		return true
	})
}

// spares reports whether an event in d outlives the endpoint, perhaps in another form.
func (e *EP) spares(event *dat.Event, d spi.Dispatcher) bool {
	if event.EP != dat.EP(e) {
		return true
	}
	// A shared buffer is not the endpoint's to lose.
	srq, shared := event.Source.(*SRQ)
	if shared {
		*event = srq.giveBack(event.Cookie, d)
	}
	return shared
}
