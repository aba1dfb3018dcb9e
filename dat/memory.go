package dat

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Privileges say what may be done to registered memory.
type Privileges uint32

// The privileges.
const (
	LocalRead    Privileges = 0x01 // source of a send or an RDMA write
	RemoteRead   Privileges = 0x02
	LocalWrite   Privileges = 0x10 // target of a receive or an atomic
	RemoteWrite  Privileges = 0x20
	RemoteAtomic Privileges = 0x40

	// ReadTarget, which is not DAT's, registers memory that RDMA reads will fill, on
	// any device. It grants LocalWrite and, on iWARP hardware, RemoteWrite.
	ReadTarget Privileges = 0x10000

	// LocalAccess is for memory that is both sent from and received into.
	LocalAccess = LocalRead | LocalWrite
	// AllPrivileges is DAT's set, which lacks the RemoteAtomic extension.
	AllPrivileges = LocalAccess | RemoteRead | RemoteWrite
)

// Segment is a range of a local region. It is checked when it is posted.
type Segment struct {
	LMR            LMR
	Offset, Length int
}

// Bytes returns the memory of s. It panics, as slicing does, if s lies outside
// its region's bytes, of which a dma-buf has none.
func (s Segment) Bytes() []byte {
	all := s.LMR.Bytes()
	return all[:len(all):len(all)][s.Offset:][:s.Length:s.Length]
}

// RemoteKey grants access to a region: DAT's RMR context.
type RemoteKey uint32

// Remote is memory as a peer names it: DAT's RMR triplet. Whoever holds one and is
// connected to an endpoint in the region's zone can use it.
type Remote struct {
	Addr   uint64
	Length int
	Key    RemoteKey
}

// RemoteSize is the length of an encoded [Remote].
const RemoteSize = 20

// Slice returns length bytes of r, from offset. If they do not lie within r, the
// result is the zero Remote, to or from which a post refuses to move a byte.
func (r Remote) Slice(offset, length int) Remote {
	if offset < 0 || length < 0 || offset > r.Length || length > r.Length-offset {
		return Remote{}
	}
	return Remote{Addr: r.Addr + uint64(offset), Length: length, Key: r.Key}
}

// Encode returns r as bytes for a peer, in private data or a message: the address and the
// length in eight bytes each, then the key in four, all big-endian.
func (r Remote) Encode() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, RemoteSize), r.Addr)
	b = binary.BigEndian.AppendUint64(b, uint64(r.Length))
	return binary.BigEndian.AppendUint32(b, uint32(r.Key))
}

// ParseRemote decodes the first [RemoteSize] bytes of b, as [Remote.Encode] wrote
// them. It ignores the rest, since private data may be padded.
func ParseRemote(b []byte) (Remote, error) {
	const op = "dat.ParseRemote"
	if len(b) < RemoteSize {
		return Remote{}, &Error{op, ErrInvalidParameter, fmt.Errorf("got %d bytes, but Remote.Encode writes %d", len(b), RemoteSize)}
	}
	length := binary.BigEndian.Uint64(b[8:])
	if length > math.MaxInt {
		return Remote{}, &Error{op, ErrInvalidParameter, fmt.Errorf("length %d does not fit an int", length)}
	}
	return Remote{Addr: binary.BigEndian.Uint64(b), Length: int(length), Key: RemoteKey(binary.BigEndian.Uint32(b[16:]))}, nil
}

// RMRScope says which connections may use an RMR.
type RMRScope uint8

const (
	// ScopeEP serves only the connection on which the RMR was bound, whose peer
	// can unbind it with a send.
	ScopeEP RMRScope = 0
	// ScopePZ serves every connection in the zone.
	ScopePZ RMRScope = 1
)
