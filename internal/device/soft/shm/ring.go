// Package shm is a stream of bytes between two processes, through memory that both map.
// docs/shm.md has the formats.
//
// The peer can write any of that memory at any time. So each side keeps its own positions
// in private, loads a shared word once and checks it, and only ever copies the bytes.
package shm

import (
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device/emul"
)

const (
	// RingSize is the room in each direction. Its pages exist only while they are in use.
	// It is more than a core's own cache holds: the writer is three times slower on lines
	// that it must first take from the reader's.
	RingSize = 2 << 20
	// shortLap is how much of the ring short records use, while the reader keeps up.
	shortLap = 256 << 10
	// MaxRecord is the most that is published at once, so that the reader copies one
	// record while the writer copies the next.
	MaxRecord = 32 << 10

	// controlSize is the largest page size, so that each ring starts a page.
	controlSize = 64 << 10
	// SegmentSize is the size of the shared memory.
	SegmentSize = controlSize + 2*RingSize

	cacheLine  = 64
	headerSize = int(unsafe.Sizeof(header{}))
)

// ErrCorrupt reports a word in shared memory that the protocol cannot have put there.
var ErrCorrupt = fmt.Errorf("the peer corrupted the shared memory: %w", syscall.EPROTO)

// control starts the segment.
type control struct {
	rings [2]ringControl
	salt  atomic.Uint64 // random and odd
}

// ringControl keeps the word that changes with each record away from those that a
// spinning peer reads. Processors fetch cache lines in pairs.
type ringControl struct {
	consumed atomic.Uint64 // the reader's position
	_        [2*cacheLine - 8]byte

	wantsInput atomic.Uint32 // the reader asks to be notified
	wantsRoom  atomic.Uint32 // the writer does
	ended      atomic.Uint32 // no more records will come
	_          [2*cacheLine - 12]byte
}

// header starts each record, which starts a cache line and does not wrap. The reader
// spins on the stamp, and so gets a short record with the same cache miss. The salt keeps
// the payloads of earlier laps from passing for a stamp.
type header struct {
	stamp  atomic.Uint64 // the record's position XOR the salt, stored last
	length uint64        // of its bytes, perhaps with endsLap
}

// endsLap says that the next record is at the start of the ring.
const endsLap = 1 << 63

// ring is one side's view of one direction.
type ring struct {
	shared   *ringControl
	data     []byte
	salt     uint64
	position uint64 // of the next record; it counts every byte of the ring ever passed
	notify   func()
}

func (r *ring) offset() int { return int(r.position % RingSize) }

func (r *ring) header() *header { return (*header)(unsafe.Pointer(&r.data[r.offset()])) }

// space is what lies between the next record's header and the end of the ring.
func (r *ring) space() []byte { return r.data[r.offset()+headerSize:] }

// advance passes a record, given its header's length.
func (r *ring) advance(length uint64) {
	if length&endsLap != 0 {
		r.position += uint64(RingSize - r.offset())
	} else {
		r.position += (uint64(headerSize) + length + cacheLine - 1) &^ (cacheLine - 1)
	}
}

// notifyIfAsked follows a change that the peer may be waiting for. The peer asks before
// it looks for that change, so one of the two sees the other.
func (r *ring) notifyIfAsked(asked *atomic.Uint32) {
	if asked.Load() != 0 && asked.Swap(0) != 0 {
		r.notify()
	}
}

func ask(word *atomic.Uint32, wanted bool) {
	var value uint32
	if wanted {
		value = 1
	}
	if word.Load() != value {
		word.Store(value)
	}
}

// Side tells the two ends of a segment apart.
type Side int

// The sides.
const (
	Listener Side = iota
	Dialler
)

// Attach returns one side's ends of segment, which is aligned and of [SegmentSize]. They
// call notify to wake the peer. The listener attaches first, and gives random bits.
func Attach(segment []byte, side Side, random uint64, notify func()) (Reader, Writer) {
	c := (*control)(unsafe.Pointer(&segment[0]))
	if side == Listener {
		c.salt.Store(random)
	}
	salt := c.salt.Load() | 1
	view := func(i Side) ring {
		return ring{shared: &c.rings[i], data: segment[controlSize+i*RingSize:][:RingSize:RingSize], salt: salt, notify: notify}
	}
	return Reader{ring: view(1 - side)}, Writer{ring: view(side)}
}

// Reader is the receiving end of a ring.
type Reader struct {
	ring
	length uint64 // in the present record's header
	unread []byte // of it
}

func (r *Reader) hasRecord() bool { return r.header().stamp.Load() == r.position^r.salt }

// Ended reports whether the peer has said that it will write no more.
func (r *Reader) Ended() bool { return r.shared.ended.Load() != 0 }

// Ready reports whether Read has anything to return.
func (r *Reader) Ready() bool {
	// A spinner that watches the second line too gets both with the delay of one miss.
	_ = atomic.LoadUint64((*uint64)(unsafe.Pointer(&r.data[(r.position+cacheLine)%RingSize])))
	return len(r.unread) > 0 || r.hasRecord() || r.Ended()
}

// AskForInput says whether the peer should notify this side of its next record. The
// caller then checks Ready.
func (r *Reader) AskForInput(wanted bool) { ask(&r.shared.wantsInput, wanted) }

// Read copies what has arrived, which may be nothing. It fails with [io.EOF], [ErrCorrupt]
// or [emul.ErrPageFault], and then has read nothing.
func (r *Reader) Read(into []byte) (n int, err error) {
	ended, before := r.Ended(), r.position
	for n < len(into) && err == nil && (len(r.unread) > 0 || r.hasRecord()) {
		var copied int
		copied, err = r.readRecord(into[n:])
		n += copied
	}
	if r.position != before {
		r.shared.consumed.Store(r.position)
		r.notifyIfAsked(&r.shared.wantsRoom)
	}
	switch {
	case n > 0:
		return n, nil
	case err == nil && ended:
		return 0, io.EOF
	}
	return 0, err
}

func (r *Reader) readRecord(into []byte) (int, error) {
	if len(r.unread) == 0 {
		r.length = atomic.LoadUint64(&r.header().length)
		length := r.length &^ endsLap
		if length == 0 || length > uint64(len(r.space())) {
			return 0, ErrCorrupt
		}
		r.unread = r.space()[:length]
	}
	if !emul.Copy(into, r.unread) {
		return 0, emul.ErrPageFault
	}
	n := min(len(into), len(r.unread))
	r.unread = r.unread[n:]
	if len(r.unread) == 0 {
		r.advance(r.length)
	}
	return n, nil
}

// Writer is the sending end of a ring.
type Writer struct {
	ring
	consumed uint64 // the reader's position, when last loaded
	copier   copier
}

// free is the part of the ring that the reader is known to have finished with.
func (w *Writer) free() int { return RingSize - int(w.position-w.consumed) }

// refresh loads the reader's position, which costs a cache miss. It ignores one that
// cannot be, so a peer that corrupts it only stalls its own connection.
func (w *Writer) refresh() {
	consumed := w.shared.consumed.Load()
	if consumed-w.consumed <= w.position-w.consumed && consumed%cacheLine == 0 {
		w.consumed = consumed
	}
}

// Room returns how many bytes one Write is sure to take, up to enough.
func (w *Writer) Room(enough int) int {
	const overhead = (RingSize/MaxRecord + 2) * (headerSize + cacheLine)
	if w.free()-overhead < enough {
		w.refresh()
	}
	return min(max(w.free()-overhead, 0), enough)
}

// AskForRoom says whether the peer should notify this side when it next frees room. The
// caller then checks Room.
func (w *Writer) AskForRoom(wanted bool) { ask(&w.shared.wantsRoom, wanted) }

// Position grows with each Write.
func (w *Writer) Position() uint64 { return w.position }

// Drained reports whether the peer has read everything.
func (w *Writer) Drained() bool {
	w.refresh()
	return w.consumed == w.position
}

// Write takes as much of pieces as fits, and stops at a page fault.
func (w *Writer) Write(pieces [][]byte) (total int) {
	var piece []byte
	for faulted := false; !faulted && len(piece)+len(pieces) > 0; {
		if w.free() < headerSize+MaxRecord {
			w.refresh()
		}
		if w.free() == 0 {
			break
		}
		space := w.space()
		space = space[:min(len(space), w.free()-headerSize, MaxRecord)]
		n := 0
		for n < len(space) && len(piece)+len(pieces) > 0 {
			if len(piece) == 0 {
				piece, pieces = pieces[0], pieces[1:]
			}
			faulted = !w.copier.copy(space[n:], piece)
			if faulted {
				break
			}
			copied := min(len(space)-n, len(piece))
			piece = piece[copied:]
			n += copied
		}
		if n > 0 {
			w.publish(n)
			total += n
		}
	}
	return total
}

// shouldEndLap reports whether a record of n bytes is short, crosses a multiple of shortLap,
// and is all that the reader lacks. Light traffic then leaves most pages untouched.
func (w *Writer) shouldEndLap(n int) bool {
	return w.offset()%shortLap+headerSize+n+cacheLine > shortLap && n < MaxRecord/2 && w.Drained()
}

func (w *Writer) publish(n int) {
	length := uint64(n)
	if w.shouldEndLap(n) {
		length |= endsLap
	}
	h := w.header()
	h.length = length
	h.stamp.Store(w.position ^ w.salt)
	w.advance(length)
	w.notifyIfAsked(&w.shared.wantsInput)
}

// End tells the reader that nothing follows.
func (w *Writer) End() {
	w.shared.ended.Store(1)
	w.notifyIfAsked(&w.shared.wantsInput)
}
