package emul

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// AtomicSize is the size and the alignment of an atomic operation's target.
const AtomicSize = 8

// Violation is why a peer's access was refused. Each wire has its own codes for these.
type Violation uint8

// The violations.
const (
	NoViolation      Violation = iota
	InvalidKey                 // unknown or revoked
	ForeignKey                 // of another protection domain or queue pair
	AccessDenied               // without the right
	AddressWraps               // past the highest address
	OutOfBounds                // outside the region or window
	Misaligned                 // an atomic operation's target
	CannotInvalidate           // not a type 2 window's key
	PageFault                  // see [ErrPageFault]
)

// CheckRemote checks the peer's access to n bytes, which needs one right.
func (q *QP) CheckRemote(key device.Key, addr, n uint64, need device.Access) Violation {
	_, violation := q.findRemote(key, addr, n, need)
	return violation
}

func (q *QP) findRemote(key device.Key, addr, n uint64, need device.Access) (*grant, Violation) {
	keys := &q.writeKeys
	if need == device.AccessRemoteRead {
		keys = &q.readKeys
	}
	g := keys.find(q.pd, key)
	switch {
	case g == nil:
		return nil, InvalidKey
	case g.pd != q.pd || g.only != nil && g.only != q:
		return nil, ForeignKey
	case g.access&need == 0:
		return nil, AccessDenied
	case addr+n < addr:
		return nil, AddressWraps
	case !g.covers(addr, n):
		return nil, OutOfBounds
	}
	return g, NoViolation
}

// HoldRemote is CheckRemote, and holds the bytes, of which there is at least one.
func (q *QP) HoldRemote(key device.Key, addr uint64, n int, need device.Access) (Span, Violation) {
	g, violation := q.findRemote(key, addr, uint64(n), need)
	if violation != NoViolation {
		return Span{}, violation
	}
	memory := g.hold(addr, n)
	if memory == nil {
		return Span{}, InvalidKey
	}
	if need != device.AccessRemoteRead {
		q.poller.writes.note()
	}
	return Span{Bytes: memory, grant: g, origin: fromPeer()}, NoViolation
}

// Atomic replaces the word at addr for the peer, and returns what it held. It may call
// update more than once.
func (q *QP) Atomic(key device.Key, addr uint64, update func(old uint64) uint64) (old uint64, _ Violation) {
	if addr%AtomicSize != 0 {
		return 0, Misaligned
	}
	span, violation := q.HoldRemote(key, addr, AtomicSize, device.AccessRemoteAtomic)
	if violation != NoViolation {
		return 0, violation
	}
	defer span.Release()
	word := (*uint64)(unsafe.Pointer(&span.Bytes[0]))
	if !Guard(func() { old = updateWord(word, update) }) {
		return 0, PageFault
	}
	return old, NoViolation
}

// ErrLocalAccess is the failure of a work request whose SGE names no such memory. With
// it or [ErrPageFault], the request's status is [device.StatusLocalProtection].
var ErrLocalAccess = fmt.Errorf("its buffer is not registered memory of its zone with the rights needed: %w",
	syscall.EACCES)

// Buffer is a work request's local memory. It is valid until the next post to its queue.
// Offsets and lengths must lie inside it.
type Buffer struct {
	sges []device.SGE
	keys *localKeys
}

// localKeys checks the SGEs of one kind of work request.
type localKeys struct {
	pd   *domain
	need device.Access
	last *grant // of the last key that passed, which is nearly always the next too
}

// lookUp returns the region that key names, if it gives the access.
func (k *localKeys) lookUp(key device.Key) *grant {
	g := k.pd.dev.keys.find(key)
	if g == nil || g.window != nil || g.pd != k.pd || g.access&k.need != k.need {
		return nil
	}
	k.last = g
	return g
}

// Hold holds the bytes at offset, up to limit or the end of their SGE. If the SGE does
// not give that access, the span's Bytes are nil, which means [ErrLocalAccess].
func (b Buffer) Hold(offset, limit int) Span {
	sges, k := b.sges, b.keys
	for offset >= int(sges[0].Length) {
		offset -= int(sges[0].Length)
		sges = sges[1:]
	}
	sge := sges[0]
	g := k.last
	if g == nil || g.key != sge.LKey || !g.valid() {
		g = k.lookUp(sge.LKey)
	}
	if g == nil || !g.covers(sge.Addr, uint64(sge.Length)) || !g.enter() {
		return Span{}
	}
	n := min(limit, int(sge.Length)-offset)
	return Span{Bytes: g.region.buf[sge.Addr-g.addr+uint64(offset):][:n:n], grant: g}
}

// CopyIn stores src at offset.
func (b Buffer) CopyIn(offset int, src []byte) error { return b.copy(offset, src, true) }

// CopyOut fills dst from offset.
func (b Buffer) CopyOut(offset int, dst []byte) error { return b.copy(offset, dst, false) }

func (b Buffer) copy(offset int, other []byte, in bool) error {
	for len(other) > 0 {
		span := b.Hold(offset, len(other))
		if span.Bytes == nil {
			return ErrLocalAccess
		}
		var ok bool
		if in {
			ok = span.CopyIn(other)
		} else {
			ok = span.CopyOut(other)
		}
		if !ok {
			return ErrPageFault
		}
		offset += len(span.Bytes)
		other = other[len(span.Bytes):]
	}
	return nil
}
