package ibcm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// MADSize is the size of every management datagram (MAD).
const MADSize = 256

// The common MAD header.
const (
	madHeaderSize = 24
	atTID         = 8
	atAttribute   = 16

	// madStart is base version 1, the CM's class, its version 2, and the method Send.
	madStart = "\x01\x07\x02\x03"
)

// The room for private data, and for a rejection's additional information.
const (
	requestDataSize = 92
	MaxAcceptData   = 196
	MaxRejectData   = 148
	MaxRejectInfo   = 72
)

// kind is a MAD's attribute ID.
type kind uint16

const (
	req kind = 0x10 + iota
	mra
	rej
	rep
	rtu
	dreq
	drep
)

// subject is the message that a REJ or an MRA is about.
type subject uint8

const (
	aboutREQ subject = iota
	aboutREP
	aboutOther
)

// commID is one side's name for a connection. Zero is none.
type commID uint32

// GID names a port. On RoCE it is an IPv6 or IPv4-mapped address.
type GID = [16]byte

// Timeout is a time as the CM writes it: 4.096 µs, doubled so many times.
type Timeout uint8

// Duration returns the time that t stands for.
func (t Timeout) Duration() time.Duration { return 4096 * time.Nanosecond << t }

// MTU is a path's largest payload as the CM writes it.
type MTU uint8

// The smallest and the largest MTU.
const (
	MTU256  MTU = 1
	MTU4096 MTU = 5
)

// Bytes returns the size that m stands for.
func (m MTU) Bytes() int { return 128 << m }

// Terms is what one side says of its queue pair, in a REQ or a REP.
type Terms struct {
	QP device.QPNum
	// PSN is the sequence number of the first packet that this side will receive.
	PSN uint32
	// ReadsIn is the responder resources, and ReadsOut the initiator depth.
	ReadsIn, ReadsOut uint8
	// RNRRetries is asked of the other side's sends, and so in a REQ is Retries.
	RNRRetries, Retries uint8
	SRQ                 bool
	PrivateData         []byte
}

// Route is the part of a REQ's primary path that both queue pairs use.
type Route struct {
	MTU          MTU
	PKey         uint16
	SL           uint8
	TrafficClass uint8
	FlowLabel    uint32
	HopLimit     uint8
	AckTimeout   Timeout
}

// message holds the fields of every kind. Local and remote are as its sender sees them.
type message struct {
	kind              kind
	tid               uint64
	localID, remoteID commID

	Terms // in a DREQ, QP is the receiver's
	guid  uint64

	// REQ.
	route                       Route
	serviceID                   uint64
	transport                   uint8
	localLID, remoteLID         uint16
	localGID, remoteGID         GID
	localTimeout, remoteTimeout Timeout
	maxRetries                  uint8

	// REJ and MRA.
	subject        subject
	reason         device.RejectReason
	info           []byte
	serviceTimeout Timeout
}

// walk visits each field of m's kind, where IBTA volume 1, chapter 12 puts it: at a
// byte after the MAD header, a bit of that byte, and so many bits wide.
func (m *message) walk(c codec) {
	field(c, &m.localID, 0, 0, 32)
	if m.kind != req {
		field(c, &m.remoteID, 4, 0, 32)
	}
	switch m.kind {
	case req:
		field(c, &m.serviceID, 8, 0, 64)
		field(c, &m.guid, 16, 0, 64)
		field(c, &m.QP, 32, 0, 24)
		field(c, &m.ReadsIn, 35, 0, 8)
		field(c, &m.ReadsOut, 39, 0, 8)
		field(c, &m.remoteTimeout, 43, 0, 5)
		field(c, &m.transport, 43, 5, 2)
		field(c, &m.PSN, 44, 0, 24)
		field(c, &m.localTimeout, 47, 0, 5)
		field(c, &m.Retries, 47, 5, 3)
		field(c, &m.route.PKey, 48, 0, 16)
		field(c, &m.route.MTU, 50, 0, 4)
		field(c, &m.RNRRetries, 50, 5, 3)
		field(c, &m.maxRetries, 51, 0, 4)
		c.flag(&m.SRQ, 51, 4)
		field(c, &m.localLID, 52, 0, 16)
		field(c, &m.remoteLID, 54, 0, 16)
		c.gid(&m.localGID, 56)
		c.gid(&m.remoteGID, 72)
		field(c, &m.route.FlowLabel, 88, 0, 20)
		field(c, &m.route.TrafficClass, 92, 0, 8)
		field(c, &m.route.HopLimit, 93, 0, 8)
		field(c, &m.route.SL, 94, 0, 4)
		field(c, &m.route.AckTimeout, 95, 0, 5)
		c.bytes(&m.PrivateData, 140, requestDataSize)
	case mra:
		field(c, &m.subject, 8, 0, 2)
		field(c, &m.serviceTimeout, 9, 0, 5)
	case rej:
		infoSize := uint8(len(m.info))
		field(c, &m.subject, 8, 0, 2)
		field(c, &infoSize, 9, 0, 7)
		field(c, &m.reason, 10, 0, 16)
		c.bytes(&m.info, 12, min(int(infoSize), MaxRejectInfo))
		c.bytes(&m.PrivateData, 84, MaxRejectData)
	case rep:
		field(c, &m.QP, 12, 0, 24)
		field(c, &m.PSN, 20, 0, 24)
		field(c, &m.ReadsIn, 24, 0, 8)
		field(c, &m.ReadsOut, 25, 0, 8)
		field(c, &m.RNRRetries, 27, 0, 3)
		c.flag(&m.SRQ, 27, 3)
		field(c, &m.guid, 28, 0, 64)
		c.bytes(&m.PrivateData, 36, MaxAcceptData)
	case dreq:
		field(c, &m.QP, 8, 0, 24)
	case rtu, drep:
	}
}

func (m *message) marshal() []byte {
	mad := make([]byte, MADSize)
	copy(mad, madStart)
	binary.BigEndian.PutUint64(mad[atTID:], m.tid)
	binary.BigEndian.PutUint16(mad[atAttribute:], uint16(m.kind))
	m.walk(codec{body: mad[madHeaderSize:], writing: true})
	return mad
}

// IgnoredMAD returns a message that any connection manager drops without an answer: a
// DREP for no connection.
func IgnoredMAD() []byte { return (&message{kind: drep}).marshal() }

// parse keeps no part of mad.
func parse(mad []byte) (*message, error) {
	if len(mad) != MADSize || !bytes.HasPrefix(mad, []byte(madStart)) {
		return nil, errors.New("not a MAD of the connection manager")
	}
	m := &message{kind: kind(binary.BigEndian.Uint16(mad[atAttribute:])), tid: binary.BigEndian.Uint64(mad[atTID:])}
	if m.kind < req || m.kind > drep {
		return nil, fmt.Errorf("unknown attribute %#x", uint16(m.kind))
	}
	m.walk(codec{body: mad[madHeaderSize:]})
	return m, nil
}

// codec copies fields into a MAD's body, which starts as zeros, or out of it.
type codec struct {
	body    []byte
	writing bool
}

// field counts bits from the most significant. No field lies in the last eight bytes.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c codec, value *T, at, bit, width int) {
	word := binary.BigEndian.Uint64(c.body[at:])
	if c.writing {
		binary.BigEndian.PutUint64(c.body[at:], word|uint64(*value)<<(64-width)>>bit)
	} else {
		*value = T(word << bit >> (64 - width))
	}
}

func (c codec) flag(value *bool, at, bit int) {
	mask := byte(0x80) >> bit
	if !c.writing {
		*value = c.body[at]&mask != 0
	} else if *value {
		c.body[at] |= mask
	}
}

func (c codec) gid(value *GID, at int) {
	if c.writing {
		copy(c.body[at:], value[:])
	} else {
		*value = GID(c.body[at:])
	}
}

func (c codec) bytes(value *[]byte, at, size int) {
	if c.writing {
		copy(c.body[at:at+size], *value)
	} else {
		*value = bytes.Clone(c.body[at : at+size])
	}
}
