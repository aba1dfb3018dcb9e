package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/udapl/udapl/dat"
)

// Kind is a way to move data.
type Kind uint32

// The kinds.
const (
	Read  Kind = 0
	Write Kind = 1
	Send  Kind = 2
)

// String returns the command line's name for k.
func (k Kind) String() string {
	if k > Send {
		return fmt.Sprintf("Kind(%d)", uint32(k))
	}
	return [...]string{Read: "RR", Write: "RW", Send: "SR"}[k]
}

// Op returns the request that carries out k.
func (k Kind) Op() dat.Op {
	return [...]dat.Op{Read: dat.OpRead, Write: dat.OpWrite, Send: dat.OpSend}[k]
}

// DefaultSegmentSize is the size of a transfer that names none.
const DefaultSegmentSize = 4096

// Transfer is the shape of one request.
type Transfer struct {
	Kind                  Kind
	SegmentSize, Segments int
}

// Length returns the bytes that t moves.
func (t Transfer) Length() int { return t.SegmentSize * t.Segments }

// String returns t as the command line has it.
func (t Transfer) String() string { return fmt.Sprintf("%v %d %d", t.Kind, t.SegmentSize, t.Segments) }

func (t Transfer) check() error {
	switch {
	case t.Kind > Send:
		return fmt.Errorf("unknown kind of transfer %d", uint32(t.Kind))
	case t.Segments < 1:
		return fmt.Errorf("%v: a transfer needs at least one segment", t)
	case t.SegmentSize < 0 || t.SegmentSize > math.MaxInt32/t.Segments:
		return fmt.Errorf("%v: a transfer must be smaller than 2 GiB", t)
	}
	return nil
}

// QoS is DAT's quality of service. It travels in commands, and has no effect.
type QoS uint32

// SlotSize is the length of an encoded [Slot].
const SlotSize = 12

// Slot names memory that a peer may read or write. The command gives its length.
type Slot struct {
	Key  dat.RemoteKey
	Addr uint64
}

// SlotOf returns the slot for remote.
func SlotOf(remote dat.Remote) Slot { return Slot{remote.Key, remote.Addr} }

// Remote returns the length bytes at s.
func (s Slot) Remote(length int) dat.Remote {
	return dat.Remote{Addr: s.Addr, Length: length, Key: s.Key}
}

// Put writes s to the first [SlotSize] bytes of b, in the byte order of a peer.
func (s Slot) Put(b []byte, order Peer) {
	order.byteOrder().PutUint32(b, uint32(s.Key))
	order.byteOrder().PutUint64(b[4:], s.Addr)
}

// SlotAt reads the first [SlotSize] bytes of b, in the byte order of a peer.
func SlotAt(b []byte, order Peer) Slot {
	return Slot{dat.RemoteKey(order.byteOrder().Uint32(b)), order.byteOrder().Uint64(b[4:])}
}

func (p Peer) byteOrder() binary.ByteOrder {
	if p.BigEndian {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// Access returns the privilege that k needs on the peer's memory.
func (k Kind) Access() dat.Privileges {
	return [...]dat.Privileges{Read: dat.RemoteRead, Write: dat.RemoteWrite, Send: 0}[k]
}
