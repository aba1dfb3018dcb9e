package wire

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// Opcode is the first byte of a packet.
type Opcode uint8

// The opcodes of a reliable connection, of a datagram, and of a congestion notification.
const (
	SendFirst Opcode = iota
	SendMiddle
	SendLast
	SendLastImm
	SendOnly
	SendOnlyImm
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImm
	WriteOnly
	WriteOnlyImm
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CompareSwap
	FetchAdd

	SendLastInvalidate Opcode = 0x16
	SendOnlyInvalidate Opcode = 0x17
	DatagramSend       Opcode = 0x64
	CNP                Opcode = 0x81
)

// parts says which headers follow the base one, and what else an opcode implies.
type parts uint16

const (
	deth parts = 1 << iota
	reth
	aeth
	immDt
	ieth
	atomicETH
	atomicAckETH
	noPayload
	first
	last

	only = first | last
)

var opcodeParts = map[Opcode]parts{
	SendFirst: first, SendMiddle: 0, SendLast: last, SendOnly: only,
	SendLastImm: last | immDt, SendOnlyImm: only | immDt,
	SendLastInvalidate: last | ieth, SendOnlyInvalidate: only | ieth,

	WriteFirst: first | reth, WriteMiddle: 0, WriteLast: last, WriteOnly: only | reth,
	WriteLastImm: last | immDt, WriteOnlyImm: only | reth | immDt,

	ReadRequest:       only | reth | noPayload,
	ReadResponseFirst: first | aeth, ReadResponseMiddle: 0, ReadResponseLast: last | aeth, ReadResponseOnly: only | aeth,

	CompareSwap: only | atomicETH | noPayload, FetchAdd: only | atomicETH | noPayload,
	Acknowledge: only | aeth | noPayload, AtomicAcknowledge: only | aeth | atomicAckETH | noPayload,

	DatagramSend: only | deth,
	CNP:          only | noPayload,
}

// format is an opcode's parts, with the size of all its headers.
type format struct {
	parts parts
	size  uint8
}

var formats = func() (table [256]format) {
	sizes := map[parts]uint8{
		deth: dethSize, reth: rethSize, aeth: aethSize, immDt: immSize, ieth: immSize,
		atomicETH: atomicETHSize, atomicAckETH: atomicAckETHSize,
	}
	for op := range table {
		table[op] = format{opcodeParts[Opcode(op)], bthSize}
		for part, size := range sizes {
			if table[op].parts&part != 0 {
				table[op].size += size
			}
		}
	}
	table[CNP].size += cnpReservedSize
	return table
}()

// Starts reports whether a packet is the first of its message.
func (op Opcode) Starts() bool { return formats[op].parts&first != 0 }

// Ends reports whether a packet is the last of its message.
func (op Opcode) Ends() bool { return formats[op].parts&last != 0 }

// HasImm reports whether a packet carries immediate data.
func (op Opcode) HasImm() bool { return formats[op].parts&immDt != 0 }

// Invalidates reports whether a packet names a key to invalidate.
func (op Opcode) Invalidates() bool { return formats[op].parts&ieth != 0 }

// IsReliable reports whether op belongs to a reliable connection, known here or not.
func (op Opcode) IsReliable() bool { return op < 0x20 }

// IsSend reports whether a packet is part of a send on a reliable connection.
func (op Opcode) IsSend() bool { return op <= SendOnlyImm || op.Invalidates() }

// IsWrite reports whether a packet is part of an RDMA write.
func (op Opcode) IsWrite() bool { return op >= WriteFirst && op <= WriteOnlyImm }

// IsResponse reports whether a packet goes from a responder to a requester.
func (op Opcode) IsResponse() bool { return op >= ReadResponseFirst && op <= AtomicAcknowledge }

// Syndrome is what an acknowledgement says.
type Syndrome uint8

// The syndromes. ACK's low bits say that the responder counts no credits, and
// RNRNAK's take a timer code.
const (
	ACK                Syndrome = 0x1f
	RNRNAK             Syndrome = 0x20
	NAKSequence        Syndrome = 0x60
	NAKInvalidRequest  Syndrome = 0x61
	NAKRemoteAccess    Syndrome = 0x62
	NAKRemoteOperation Syndrome = 0x63

	syndromeValue = 0x1f
)

// IsACK reports whether s is positive, with any count of credits.
func (s Syndrome) IsACK() bool { return s&^syndromeValue == 0 }

// IsRNR reports whether s says that no receive was posted.
func (s Syndrome) IsRNR() bool { return s&^syndromeValue == RNRNAK }

// RNRDelay returns how long an RNR NAK asks the requester to wait.
func (s Syndrome) RNRDelay() time.Duration { return device.RNRDelay(uint8(s & syndromeValue)) }
