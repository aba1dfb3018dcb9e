package spi

import (
	"math"
	"sort"

	"github.com/udapl/udapl/dat"
)

// Serial numbers the events of one queue, from 1.
type Serial uint64

// Newest is at or after every event.
const Newest Serial = math.MaxUint64

// Events is an EVD's queue: a ring that grows rather than drop an event. The
// EVD's lock guards it.
type Events struct {
	ring        []entry // its length is zero or a power of two; unused entries are zero
	first, size int
	last        Serial
	notifying   bool

	// Async holds events for the asynchronous EVD, which cannot be posted while
	// this queue is being changed. The EVD passes them on.
	Async []dat.Event
}

type entry struct {
	event  dat.Event
	serial Serial
}

func (q *Events) at(i int) *entry { return &q.ring[(q.first+i)&(len(q.ring)-1)] }

// Len returns the number of events queued.
func (q *Events) Len() int { return q.size }

// Notifying reports whether an event that should wake a waiter has come since
// the queue was last empty.
func (q *Events) Notifying() bool { return q.notifying }

// Last returns the serial number of the newest event ever added.
func (q *Events) Last() Serial { return q.last }

// Gone reports whether the event s and all before it have left the queue.
func (q *Events) Gone(s Serial) bool { return q.size == 0 || s < q.at(0).serial }

// Add appends a zero event, for the caller to fill in at once.
func (q *Events) Add(notify bool) *dat.Event {
	if q.size == len(q.ring) {
		q.grow()
	}
	added := q.at(q.size)
	q.size++
	q.last++
	added.serial = q.last
	q.notifying = q.notifying || notify
	return &added.event
}

func (q *Events) grow() {
	ring := make([]entry, max(8, 2*len(q.ring)))
	n := copy(ring, q.ring[q.first:])
	copy(ring[n:], q.ring[:q.first])
	q.ring, q.first = ring, 0
}

// Take moves the oldest events into dst, and returns how many.
func (q *Events) Take(dst []dat.Event) int {
	n := min(len(dst), q.size)
	for i := range n {
		oldest := q.at(i)
		dst[i], oldest.event = oldest.event, dat.Event{}
	}
	q.first += n
	q.shrink(q.size - n)
	return n
}

// Filter removes those events up to last for which keep, which may change them,
// says false. Later events cost it nothing.
func (q *Events) Filter(last Serial, keep func(*dat.Event) bool) {
	end := sort.Search(q.size, func(i int) bool { return q.at(i).serial > last })
	removed := 0
	for i := end - 1; i >= 0; i-- {
		if candidate := q.at(i); !keep(&candidate.event) {
			removed++
		} else if removed > 0 {
			*q.at(i + removed) = *candidate
		}
	}
	for i := range removed {
		*q.at(i) = entry{}
	}
	q.first += removed
	q.shrink(q.size - removed)
}

func (q *Events) shrink(size int) {
	q.size = size
	q.first &= len(q.ring) - 1
	if size == 0 {
		// Starting again at the front keeps a large ring's hot part in cache.
		q.first, q.notifying = 0, false
	}
}

// Find returns the serial numbers of the queued events that match.
func (q *Events) Find(match func(*dat.Event) bool) []Serial {
	var found []Serial
	for i := range q.size {
		if candidate := q.at(i); match(&candidate.event) {
			found = append(found, candidate.serial)
		}
	}
	return found
}

// Discard empties the queue.
func (q *Events) Discard() { *q = Events{last: q.last} }
