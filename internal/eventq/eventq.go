// Package eventq is the queue of events inside an EVD.
package eventq

import (
	"math"
	"sort"

	"github.com/udapl/udapl/dat"
)

// Serial numbers the events of one queue, from 1.
type Serial uint64

// Newest is at or after every event.
const Newest Serial = math.MaxUint64

// Queue is an EVD's queue: a ring that grows rather than drop an event. The
// EVD's lock guards it.
type Queue struct {
	ring        []dat.Event // its length is zero or a power of two; unused entries are zero
	serials     []Serial    // beside ring, so that a run of events moves in one copy
	first, size int
	last        Serial
	notifying   bool

	// Async holds events for the asynchronous EVD, which cannot be posted while
	// this queue is being changed. The EVD passes them on.
	Async []dat.Event
}

func (q *Queue) at(i int) int { return (q.first + i) & (len(q.ring) - 1) }

// Len returns the number of events queued.
func (q *Queue) Len() int { return q.size }

// Notifying reports whether an event that should wake a waiter has come since
// the queue was last empty.
func (q *Queue) Notifying() bool { return q.notifying }

// Last returns the serial number of the newest event ever added.
func (q *Queue) Last() Serial { return q.last }

// Gone reports whether the event s and all before it have left the queue.
func (q *Queue) Gone(s Serial) bool { return q.size == 0 || s < q.serials[q.first] }

// Add appends a zero event, for the caller to fill in at once.
func (q *Queue) Add(notify bool) *dat.Event {
	if q.size == len(q.ring) {
		q.grow()
	}
	added := q.at(q.size)
	q.size++
	q.last++
	q.serials[added] = q.last
	if notify {
		q.notifying = true
	}
	return &q.ring[added]
}

// Room returns zero events that follow the queue's last, perhaps none. The caller
// fills in the first few at once, and calls Commit.
func (q *Queue) Room() []dat.Event {
	if end := q.first + q.size; end < len(q.ring) {
		return q.ring[end:]
	}
	return q.ring[q.first+q.size-len(q.ring) : q.first]
}

// Commit adds the first n events of Room, as ones that wake a waiter.
func (q *Queue) Commit(n int) {
	last := q.last
	serials := q.serials[q.at(q.size):][:n]
	for i := range serials {
		last++
		serials[i] = last
	}
	q.last, q.size, q.notifying = last, q.size+n, true
}

func (q *Queue) grow() {
	q.ring, q.serials, q.first = doubled(q.ring, q.first), doubled(q.serials, q.first), 0
}

func doubled[T any](full []T, first int) []T {
	ring := make([]T, max(8, 2*len(full)))
	n := copy(ring, full[first:])
	copy(ring[n:], full[:first])
	return ring
}

// Take moves the oldest events into dst, and returns how many.
func (q *Queue) Take(dst []dat.Event) int {
	n := min(len(dst), q.size)
	if n == 1 { // spares the calls that move a run
		q.TakeOne(&dst[0])
		return 1
	}
	for moved := 0; moved < n; {
		run := q.ring[q.at(moved):]
		run = run[:copy(dst[moved:n], run)]
		clear(run)
		moved += len(run)
	}
	q.first += n
	q.shrink(q.size - n)
	return n
}

// TakeOne moves the oldest event, which must exist, into dst.
func (q *Queue) TakeOne(dst *dat.Event) {
	oldest := &q.ring[q.first]
	*dst = *oldest
	*oldest = dat.Event{}
	q.first++
	q.shrink(q.size - 1)
}

// Filter removes those events up to last for which keep, which may change them,
// says false. Later events cost it nothing.
func (q *Queue) Filter(last Serial, keep func(*dat.Event) bool) {
	end := sort.Search(q.size, func(i int) bool { return q.serials[q.at(i)] > last })
	removed := 0
	for i := end - 1; i >= 0; i-- {
		if candidate := q.at(i); !keep(&q.ring[candidate]) {
			removed++
		} else if removed > 0 {
			to := q.at(i + removed)
			q.ring[to], q.serials[to] = q.ring[candidate], q.serials[candidate]
		}
	}
	for i := range removed {
		q.ring[q.at(i)] = dat.Event{}
	}
	q.first += removed
	q.shrink(q.size - removed)
}

func (q *Queue) shrink(size int) {
	q.size = size
	q.first &= len(q.ring) - 1
	if size == 0 {
		// Starting again at the front keeps a large ring's hot part in cache.
		q.first, q.notifying = 0, false
	}
}

// Find returns the serial numbers of the queued events that match.
func (q *Queue) Find(match func(*dat.Event) bool) []Serial {
	var found []Serial
	for i := range q.size {
		if candidate := q.at(i); match(&q.ring[candidate]) {
			found = append(found, q.serials[candidate])
		}
	}
	return found
}

// Discard empties the queue.
func (q *Queue) Discard() { *q = Queue{last: q.last} }
