package wire

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// A frame (MPA's FPDU) is a two-byte length, a DDP header that holds RDMAP's
// fields too, a payload, padding to a multiple of four, and a CRC field. The
// header sizes here include the length.
const (
	LengthSize   = 2
	TaggedSize   = 16
	UntaggedSize = 20
	CRCSize      = 4
	// MaxTrailer is the most that follows a payload.
	MaxTrailer = 3 + CRCSize
	// MaxFrame is the longest frame that the length field can describe.
	MaxFrame = LengthSize + 0xffff + MaxTrailer

	controlSize = 4
	flagTagged  = 0x80
	flagLast    = 0x40
	version     = 1 // of both DDP and RDMAP
)

// Opcode is an RDMAP message type.
type Opcode uint8

// The messages. SE stands for solicited event.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSE
	OpSendSEInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSE
	OpAtomicRequest
	OpAtomicResponse
)

// Queue is a DDP untagged queue. Each numbers its messages from 1.
type Queue uint32

// The queues, and how many there are.
const (
	QueueSend Queue = iota
	QueueRequest
	QueueTerminate
	QueueAtomicResponse
	Queues
)

// Tagged reports whether op's payload goes to an address and not to a queue.
func (op Opcode) Tagged() bool { return op == OpWrite || op == OpReadResponse }

// Solicited reports whether op asks for an event.
func (op Opcode) Solicited() bool {
	return op == OpSendSE || op == OpSendSEInvalidate || op == OpImmediateSE
}

// Invalidates reports whether op names a steering tag to invalidate.
func (op Opcode) Invalidates() bool { return op == OpSendInvalidate || op == OpSendSEInvalidate }

// CarriesData reports whether op's payload is the application's.
func (op Opcode) CarriesData() bool { return op < OpTerminate && op != OpReadRequest }

// Queue is the queue of an untagged op.
func (op Opcode) Queue() Queue {
	switch op {
	case OpReadRequest, OpAtomicRequest:
		return QueueRequest
	case OpTerminate:
		return QueueTerminate
	case OpAtomicResponse:
		return QueueAtomicResponse
	}
	return QueueSend
}

// Header is what precedes a frame's payload.
type Header struct {
	Offset uint64 // the address if tagged, else the offset in the message
	STag   uint32 // the target if tagged, else the tag to invalidate
	MSN    uint32 // the message's number in its queue, if untagged
	Length int    // of the payload
	Opcode Opcode
	Last   bool // of its message
}

// Size is the length of h's encoding.
func (h *Header) Size() int {
	if h.Opcode.Tagged() {
		return TaggedSize
	}
	return UntaggedSize
}

// Append adds h's encoding to b.
func (h *Header) Append(b []byte) []byte {
	start, size := len(b), h.Size()
	b = slices.Grow(b, UntaggedSize)
	to := (*[UntaggedSize]byte)(b[start : start+UntaggedSize])
	binary.BigEndian.PutUint16(to[0:], uint16(size-LengthSize+h.Length))
	to[2] = bit[byte](size == TaggedSize, flagTagged) | bit[byte](h.Last, flagLast) | version
	to[3] = version<<6 | byte(h.Opcode)
	binary.BigEndian.PutUint32(to[4:], h.STag)
	if size == TaggedSize {
		binary.BigEndian.PutUint64(to[8:], h.Offset)
	} else {
		binary.BigEndian.PutUint32(to[8:], uint32(h.Opcode.Queue()))
		binary.BigEndian.PutUint32(to[12:], h.MSN)
		binary.BigEndian.PutUint32(to[16:], uint32(h.Offset))
	}
	return b[:start+size]
}

// Parse decodes the start of b, and returns the header's size or what is wrong
// with it. Both are zero if b is too short to tell.
func (h *Header) Parse(b []byte) (int, Code) {
	if len(b) < controlSize {
		return 0, OK
	}
	tagged, size := b[2]&flagTagged != 0, UntaggedSize
	if tagged {
		size = TaggedSize
	}
	h.Length = LengthSize + int(binary.BigEndian.Uint16(b)) - size
	h.Opcode, h.Last = Opcode(b[3]&0xf), b[2]&flagLast != 0
	switch {
	case h.Length < 0:
		return 0, Malformed
	case b[2]&3 != version && tagged:
		return 0, TaggedVersion
	case b[2]&3 != version:
		return 0, UntaggedVersion
	case b[3]>>6 != version:
		return 0, RDMAPVersion
	case h.Opcode > OpAtomicResponse || h.Opcode.Tagged() != tagged:
		return 0, UnexpectedOpcode
	case len(b) < size:
		return 0, OK
	}
	h.STag = binary.BigEndian.Uint32(b[4:])
	if tagged {
		h.MSN, h.Offset = 0, binary.BigEndian.Uint64(b[8:])
		return size, OK
	}
	if Queue(binary.BigEndian.Uint32(b[8:])) != h.Opcode.Queue() {
		return 0, InvalidQueue
	}
	h.MSN, h.Offset = binary.BigEndian.Uint32(b[12:]), uint64(binary.BigEndian.Uint32(b[16:]))
	return size, OK
}

// Padding is how many zeros follow a payload of n bytes.
func Padding(n int) int { return -n & 3 }

// FrameSize is the whole length of the frame whose first two bytes start b.
func FrameSize(b []byte) int {
	n := LengthSize + int(binary.BigEndian.Uint16(b))
	return n + Padding(n) + CRCSize
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum extends a frame's CRC, which starts at zero, over b.
func Sum(crc uint32, b []byte) uint32 {
	crc, b = sumBlocks(crc, b)
	return crc32.Update(crc, castagnoli, b)
}

// AppendSum adds the CRC field, the one field that is little-endian.
func AppendSum(b []byte, crc uint32) []byte { return binary.LittleEndian.AppendUint32(b, crc) }

// SumMatches checks the CRC of a whole frame.
func SumMatches(frame []byte) bool {
	end := len(frame) - CRCSize
	return Sum(0, frame[:end]) == binary.LittleEndian.Uint32(frame[end:])
}

// AppendFrame adds a whole frame to b. Without crc its CRC field is zero.
func AppendFrame(b []byte, h Header, payload []byte, crc bool) []byte {
	start := len(b)
	h.Length = len(payload)
	b = append(append(h.Append(b), payload...), "\x00\x00\x00"[:Padding(h.Length)]...)
	if !crc {
		return AppendSum(b, 0)
	}
	return AppendSum(b, Sum(0, b[start:]))
}
