// Package wire is the format of a RoCEv2 packet: InfiniBand's transport headers
// (IBTA volume 1, chapter 9) and the invariant CRC, inside a UDP datagram.
package wire

import (
	"encoding/binary"

	"github.com/udapl/udapl/internal/device"
)

// Port is the UDP port of RoCEv2.
const Port = 4791

// The sizes of a packet's parts.
const (
	bthSize          = 12
	dethSize         = 8
	rethSize         = 16
	atomicETHSize    = 28
	aethSize         = 4
	atomicAckETHSize = 8
	immSize          = 4 // and of the IETH
	cnpReservedSize  = 16
	crcSize          = 4

	// MaxPayload is InfiniBand's largest MTU.
	MaxPayload = 4096
	// MaxOverhead is the most that headers and the CRC add to a payload.
	MaxOverhead = bthSize + rethSize + immSize + crcSize
	// MaxPacket is the size of the largest packet.
	MaxPacket = MaxPayload + MaxOverhead
)

const mask24 = 1<<24 - 1

// PSN is a packet sequence number, of 24 bits.
type PSN uint32

// Add returns the number that comes n after p, or before if n is negative.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & mask24 }

// Sub returns how far p is ahead of q, by the shorter way round.
func (p PSN) Sub(q PSN) int { return int(int32(p-q) << 8 >> 8) }

// Header holds the fields of all transport headers. The opcode says which are in use.
type Header struct {
	// The base transport header.
	Opcode     Opcode
	Solicited  bool
	AckRequest bool
	PKey       uint16
	DestQP     device.QPNum
	PSN        PSN

	// The target of a write, a read or an atomic. RKey is also the key that a send invalidates.
	Addr             uint64
	SwapAdd, Compare uint64
	RKey             device.Key
	Length           uint32
	// Imm is in the order of memory, as verbs' imm_data is.
	Imm uint32

	// An acknowledgement. MSN counts the responder's completed messages.
	Syndrome Syndrome
	MSN      uint32
	Original uint64 // what an atomic's target held

	// A datagram.
	QKey     uint32
	SourceQP device.QPNum
}

// Bits of the base transport header.
const (
	solicitedBit  = 0x80 // in byte 1
	padShift      = 4
	versionMask   = 0x0f
	becnBit       = 0x40 // in byte 4
	ackRequestBit = 0x80 // in byte 8
)

var be = binary.BigEndian

// Size returns the size of a packet with that opcode and payload.
func Size(op Opcode, payload int) int {
	return int(formats[op].size) + payload + -payload&3 + crcSize
}

// Put writes all but the payload and the CRC into packet, which has the [Size] for a
// payload of n bytes. It returns the room for the payload.
func (h *Header) Put(packet []byte, n int) (payload []byte) {
	pad := -n & 3
	packet[0], packet[1] = byte(h.Opcode), byte(pad<<padShift)
	be.PutUint16(packet[2:], h.PKey)
	be.PutUint32(packet[4:], uint32(h.DestQP)&mask24)
	be.PutUint32(packet[8:], uint32(h.PSN)&mask24)
	if h.Solicited {
		packet[1] |= solicitedBit
	}
	if h.AckRequest {
		packet[8] = ackRequestBit
	}
	rest, has := packet[bthSize:], formats[h.Opcode].parts
	if has&deth != 0 {
		be.PutUint32(rest, h.QKey)
		be.PutUint32(rest[4:], uint32(h.SourceQP)&mask24)
		rest = rest[dethSize:]
	}
	if has&reth != 0 {
		be.PutUint64(rest, h.Addr)
		be.PutUint32(rest[8:], uint32(h.RKey))
		be.PutUint32(rest[12:], h.Length)
		rest = rest[rethSize:]
	}
	if has&aeth != 0 {
		be.PutUint32(rest, uint32(h.Syndrome)<<24|h.MSN&mask24)
		rest = rest[aethSize:]
	}
	switch {
	case has&immDt != 0:
		binary.NativeEndian.PutUint32(rest, h.Imm)
	case has&ieth != 0:
		be.PutUint32(rest, uint32(h.RKey))
	case has&atomicETH != 0:
		be.PutUint64(rest, h.Addr)
		be.PutUint32(rest[8:], uint32(h.RKey))
		be.PutUint64(rest[12:], h.SwapAdd)
		be.PutUint64(rest[20:], h.Compare)
	case has&atomicAckETH != 0:
		be.PutUint64(rest, h.Original)
	case h.Opcode == CNP:
		packet[4] = becnBit
		clear(rest[:cnpReservedSize])
	}
	rest = packet[formats[h.Opcode].size:]
	if pad != 0 {
		clear(rest[n : n+pad])
	}
	return rest[:n]
}

// ParseBase fills h from the base transport header alone, if packet is long enough for one.
func (h *Header) ParseBase(packet []byte) bool {
	if len(packet) < bthSize || packet[1]&versionMask != 0 {
		return false
	}
	*h = Header{
		Opcode: Opcode(packet[0]), Solicited: packet[1]&solicitedBit != 0, AckRequest: packet[8]&ackRequestBit != 0,
		PKey: be.Uint16(packet[2:]), DestQP: device.QPNum(be.Uint32(packet[4:]) & mask24), PSN: PSN(be.Uint32(packet[8:]) & mask24),
	}
	return true
}

// Parse fills h from packet, and reports whether that is well formed. It does not
// check the CRC. Of an opcode that it does not know, it reads the base header alone.
func (h *Header) Parse(packet []byte) (payload []byte, ok bool) {
	if len(packet) > MaxPacket || len(packet)%4 != 0 || !h.ParseBase(packet) {
		return nil, false
	}
	format := formats[h.Opcode]
	start, end := int(format.size), len(packet)-crcSize-int(packet[1]>>padShift&3)
	if end < start || end > start && format.parts&noPayload != 0 {
		return nil, false
	}
	rest, has := packet[bthSize:], format.parts
	if has&deth != 0 {
		h.QKey, h.SourceQP = be.Uint32(rest), device.QPNum(be.Uint32(rest[4:])&mask24)
		rest = rest[dethSize:]
	}
	if has&reth != 0 {
		h.Addr, h.RKey, h.Length = be.Uint64(rest), device.Key(be.Uint32(rest[8:])), be.Uint32(rest[12:])
		rest = rest[rethSize:]
	}
	if has&aeth != 0 {
		h.Syndrome, h.MSN = Syndrome(rest[0]), be.Uint32(rest)&mask24
		rest = rest[aethSize:]
	}
	switch {
	case has&immDt != 0:
		h.Imm = binary.NativeEndian.Uint32(rest)
	case has&ieth != 0:
		h.RKey = device.Key(be.Uint32(rest))
	case has&atomicETH != 0:
		h.Addr, h.RKey = be.Uint64(rest), device.Key(be.Uint32(rest[8:]))
		h.SwapAdd, h.Compare = be.Uint64(rest[12:]), be.Uint64(rest[20:])
	case has&atomicAckETH != 0:
		h.Original = be.Uint64(rest)
	}
	return packet[start:end], true
}
