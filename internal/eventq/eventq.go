// Package eventq is the queue of events inside an EVD. No call costs more because
// other handles have events waiting.
package eventq

import "github.com/udapl/udapl/dat"

const (
	minRing = 8
	// keptRing is the size up to which a ring is not worth shrinking.
	keptRing = 4096
)

// Queue is a ring that grows rather than drop an event. The EVD's lock guards it, and
// its owners and origins.
//
// Removing a handle's events only marks their origin. The entries stay until they
// come up, or until they outnumber the others.
type Queue struct {
	ring        []Entry // its length is zero or a power of two
	first, size int
	removed     int // how many of those entries are of a removed origin
	notifying   bool
	owners      map[dat.Handle]*Owner

	added            uint64
	peak, formerPeak int // the greatest Len since the last Shrink, and before it

	// Async holds events for the asynchronous EVD, which cannot be posted while
	// this queue is being changed. The EVD passes them on.
	Async []dat.Event
}

// Entry is an event in the queue: what its origin does not already say.
type Entry struct {
	Work
	// Status is set on a Failure, and Value on a MessageWithValue: its immediate data, or
	// the key that it invalidated.
	Value  uint32
	Status dat.Status

	// Entries that were added together are a run, and only its first has these. A run
	// does not wrap round the ring.
	class  Class
	run    int
	origin *Origin
	whole  *dat.Event
}

// Work is an operation, as its completion names it.
type Work struct {
	Cookie dat.Cookie
	Length uint32
	Op     dat.Op
	// Flags are for the work queue's own use.
	Flags uint8
}

// Class says how an entry is counted, and how it becomes an event.
type Class uint8

// The classes. The low bit is set in those of a successful receive.
const (
	Plain            Class = 0 // a successful request, or a software event
	Message          Class = 1
	Failure          Class = 2
	MessageWithValue Class = 3
	wholeEvent       Class = 4
)

func (q *Queue) at(i int) *Entry { return &q.ring[(q.first+i)&(len(q.ring)-1)] }

// Len returns the number of events queued.
func (q *Queue) Len() int { return q.size - q.removed }

// Added returns the number of events ever added.
func (q *Queue) Added() uint64 { return q.added }

// Peak returns the most events that were ever queued at once.
func (q *Queue) Peak() int { return max(q.formerPeak, q.peak, q.Len()) }

// Notifying reports whether an event that should wake a waiter has come since
// the queue was last empty.
func (q *Queue) Notifying() bool { return q.notifying }

// Full reports whether Room has no entry until the next Add.
func (q *Queue) Full() bool { return q.size == len(q.ring) }

// Add appends an event of origin. The caller fills in its entry at once.
func (q *Queue) Add(origin *Origin, class Class, notify bool) *Entry {
	if q.Full() {
		q.resize(max(minRing, 2*len(q.ring)))
	}
	entry := q.Next()
	q.addRun(entry, origin, class, 1)
	if notify {
		q.notifying = true
	}
	return entry
}

// AddEvent appends any event. It belongs to the owner of h.
func (q *Queue) AddEvent(h dat.Handle, event dat.Event, notify bool) {
	q.Add(&q.Owner(h).Origin, wholeEvent, notify).whole = &event
}

// Room returns entries that follow the queue's last, perhaps none. The caller sets the
// Work of the first few, and calls Commit.
func (q *Queue) Room() []Entry {
	if end := q.first + q.size; end < len(q.ring) {
		return q.ring[end:]
	}
	return q.ring[q.first+q.size-len(q.ring) : q.first]
}

// Next returns the first entry of Room, which must have one.
func (q *Queue) Next() *Entry { return q.at(q.size) }

// Commit adds n entries of Room from its first, as Plain ones that wake a waiter.
func (q *Queue) Commit(first *Entry, origin *Origin, n int) {
	q.addRun(first, origin, Plain, n)
	q.notifying = true
}

func (q *Queue) addRun(first *Entry, origin *Origin, class Class, n int) {
	first.origin, first.class, first.run = origin, class, n
	origin.queued[class&Message] += n
	q.size += n
	q.added += uint64(n)
}

// Take moves the oldest events into dst, and returns how many.
func (q *Queue) Take(dst []dat.Event) int {
	n := min(len(dst), q.Len())
	for dst = dst[:n]; len(dst) > 0; {
		oldest := &q.ring[q.first]
		// Only requests come in runs, and those need nothing more than this.
		taken := min(oldest.run, len(dst))
		if taken > 1 {
			expandRun(dst[:taken], q.ring[q.first:], oldest.origin)
			if q.forget(oldest, taken) {
				q.advance(oldest, taken)
			}
		} else {
			q.TakeOne(&dst[0])
		}
		dst = dst[taken:]
	}
	return n
}

//go:noinline
func expandRun(dst []dat.Event, run []Entry, origin *Origin) {
	run = run[:len(dst)]
	for i := range dst {
		run[i].expand(&dst[i], origin)
	}
}

func (w *Work) expand(event *dat.Event, origin *Origin) {
	*event = origin.event
	event.Op, event.Cookie, event.Length = w.Op, w.Cookie, int(w.Length)
}

// TakeOne moves the oldest event, which must exist, into dst.
func (q *Queue) TakeOne(dst *dat.Event) {
	oldest := &q.ring[q.first]
	oldest.expand(dst, oldest.origin)
	if oldest.class > Message || oldest.origin.state != current {
		oldest.expandRest(dst)
	}
	if q.forget(oldest, 1) {
		q.advance(oldest, 1)
	}
}

func (e *Entry) expandRest(event *dat.Event) {
	switch {
	case e.class == wholeEvent:
		*event = *e.whole
		e.whole = nil
	case e.origin.state == returned:
		event.Op, event.Length, event.Status, event.Err = dat.OpRecv, 0, dat.StatusFlushed, dat.StatusFlushed
	case e.class == Failure:
		event.Length, event.Status, event.Err = 0, e.Status, e.Status
	case e.Op == dat.OpRecvInvalidate:
		event.Invalidated = dat.RemoteKey(e.Value)
	default:
		event.Immediate = e.Value
	}
}

// forget stops counting the first n entries of the oldest run, and reports whether
// any entry is left.
func (q *Queue) forget(oldest *Entry, n int) bool {
	q.peak = max(q.peak, q.size-q.removed)
	oldest.origin.queued[oldest.class&Message] -= n
	q.size -= n
	if q.size == 0 {
		// Starting again at the front keeps a large ring's hot part in cache.
		q.first, q.notifying = 0, false
	}
	return q.size > 0
}

// advance moves on to the entries that forget left.
func (q *Queue) advance(oldest *Entry, n int) {
	q.first = (q.first + n) & (len(q.ring) - 1)
	if oldest.run > n {
		rest := &q.ring[q.first]
		rest.origin, rest.class, rest.run = oldest.origin, oldest.class, oldest.run-n
	}
	if q.removed > 0 {
		q.dropRemoved()
	}
}

// dropRemoved sees to it that the oldest entry is not a removed one. Once those are most
// of the entries it drops them all, so that each pays for one step of the pass.
func (q *Queue) dropRemoved() {
	for q.size > 0 && q.ring[q.first].origin.state == removed {
		run := q.ring[q.first].run
		q.ring[q.first] = Entry{}
		q.first = (q.first + run) & (len(q.ring) - 1)
		q.size -= run
		q.removed -= run
	}
	if q.removed > q.Len() {
		q.compact()
	}
	if q.size == 0 {
		q.first, q.notifying = 0, false
	}
}

// compact makes each entry that stays a run of its own, since it may come to wrap.
func (q *Queue) compact() {
	var first Entry // of the run in hand
	kept := 0
	for i := range q.size {
		entry := *q.at(i)
		*q.at(i) = Entry{}
		if first.run == 0 {
			first = entry
		}
		first.run--
		if first.origin.state != removed {
			entry.origin, entry.class, entry.run = first.origin, first.class, 1
			*q.at(kept) = entry
			kept++
		}
	}
	q.size, q.removed = kept, 0
}

func (q *Queue) resize(length int) {
	ring := make([]Entry, length)
	n := copy(ring[:q.size], q.ring[q.first:])
	copy(ring[n:q.size], q.ring)
	q.ring, q.first = ring, 0
}

// Oversized reports whether Shrink could give memory back, if the queue stays as short
// as it is.
func (q *Queue) Oversized() bool { return len(q.ring) > keptRing && 4*q.size <= len(q.ring) }

// Shrink gives back the memory that has not been needed since the last call.
func (q *Queue) Shrink() {
	length := len(q.ring)
	for length > keptRing && 4*max(q.peak, q.size) <= length {
		length /= 2
	}
	if length < len(q.ring) {
		q.resize(length)
	}
	q.formerPeak, q.peak = q.Peak(), 0
}

// Discard empties the queue, whose origins mean nothing afterwards.
func (q *Queue) Discard() { *q = Queue{} }
