package wire

import "encoding/binary"

// The payload sizes of the messages that have a fixed one. The Parse functions
// need that many bytes.
const (
	ReadRequestSize    = 28
	AtomicRequestSize  = 52
	AtomicResponseSize = 12
	ImmediateSize      = 8
)

// ReadRequest asks for the source's bytes in a response addressed to the sink.
type ReadRequest struct {
	SinkOffset, SourceOffset uint64
	SinkSTag, SourceSTag     uint32
	Length                   uint32
}

// Append adds r's encoding to b.
func (r ReadRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, r.SinkSTag)
	b = binary.BigEndian.AppendUint64(b, r.SinkOffset)
	b = binary.BigEndian.AppendUint32(b, r.Length)
	b = binary.BigEndian.AppendUint32(b, r.SourceSTag)
	return binary.BigEndian.AppendUint64(b, r.SourceOffset)
}

// ParseReadRequest decodes b.
func ParseReadRequest(b []byte) ReadRequest {
	return ReadRequest{
		SinkSTag:     binary.BigEndian.Uint32(b),
		SinkOffset:   binary.BigEndian.Uint64(b[4:]),
		Length:       binary.BigEndian.Uint32(b[12:]),
		SourceSTag:   binary.BigEndian.Uint32(b[16:]),
		SourceOffset: binary.BigEndian.Uint64(b[20:]),
	}
}

// AtomicOp is an atomic operation.
type AtomicOp uint8

// The operations of RFC 7306.
const (
	FetchAdd    AtomicOp = 0
	CompareSwap AtomicOp = 2
)

// AtomicRequest asks for an operation on eight bytes.
type AtomicRequest struct {
	Op       AtomicOp
	ID, STag uint32
	Offset   uint64
	// Data is added or swapped in. Mask picks the bits to swap, or marks the top
	// bit of each field of an addition, out of which nothing carries.
	Data, Mask           uint64
	Compare, CompareMask uint64
}

// Append adds r's encoding to b.
func (r AtomicRequest) Append(b []byte) []byte {
	for _, word := range [...]uint32{uint32(r.Op), r.ID, r.STag} {
		b = binary.BigEndian.AppendUint32(b, word)
	}
	for _, word := range [...]uint64{r.Offset, r.Data, r.Mask, r.Compare, r.CompareMask} {
		b = binary.BigEndian.AppendUint64(b, word)
	}
	return b
}

// ParseAtomicRequest decodes b.
func ParseAtomicRequest(b []byte) AtomicRequest {
	return AtomicRequest{
		Op:          AtomicOp(b[3] & 0xf),
		ID:          binary.BigEndian.Uint32(b[4:]),
		STag:        binary.BigEndian.Uint32(b[8:]),
		Offset:      binary.BigEndian.Uint64(b[12:]),
		Data:        binary.BigEndian.Uint64(b[20:]),
		Mask:        binary.BigEndian.Uint64(b[28:]),
		Compare:     binary.BigEndian.Uint64(b[36:]),
		CompareMask: binary.BigEndian.Uint64(b[44:]),
	}
}

// Apply returns what r makes of old.
func (r AtomicRequest) Apply(old uint64) uint64 {
	switch {
	case r.Op == FetchAdd:
		return (old&^r.Mask + r.Data&^r.Mask) ^ (old^r.Data)&r.Mask
	case (old^r.Compare)&r.CompareMask == 0:
		return old&^r.Mask | r.Data&r.Mask
	}
	return old
}

// AtomicResponse returns the value that a request found.
type AtomicResponse struct {
	ID  uint32
	Old uint64
}

// Append adds r's encoding to b.
func (r AtomicResponse) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, r.ID), r.Old)
}

// ParseAtomicResponse decodes b.
func ParseAtomicResponse(b []byte) AtomicResponse {
	return AtomicResponse{ID: binary.BigEndian.Uint32(b), Old: binary.BigEndian.Uint64(b[4:])}
}
