// Package wire encodes and decodes iWARP: MPA (RFC 5044 and 6581), DDP
// (RFC 5041) and RDMAP (RFC 5040 and 7306). It keeps no state.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Kind tells the two frames of the MPA handshake apart. It is their first bytes.
type Kind string

// The initiator sends a Request, and the responder a Reply.
const (
	Request Kind = "MPA ID Req Frame"
	Reply   Kind = "MPA ID Rep Frame"
)

// RTR is a set of ready-to-receive messages. In peer-to-peer mode the initiator
// sends one, of no bytes, after which either side may send first.
type RTR uint8

// The ready-to-receive messages.
const (
	RTRSend RTR = 1 << iota
	RTRWrite
	RTRRead
)

// DepthUnset in IRD or ORD leaves that depth to the application.
const DepthUnset = 0x3fff

const (
	keySize        = 16
	fixedSize      = keySize + 4
	enhancedSize   = 4
	maxPrivateData = 512 // the enhanced words included

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10
	flagShare    = 0x01 // reserved in MPA, where a receiver ignores it

	// The two bits above each depth.
	irdPeerToPeer = 0x8000
	irdSend       = 0x4000
	ordWrite      = 0x8000
	ordRead       = 0x4000
)

// ErrHandshake marks bytes that are not a valid handshake frame.
var ErrHandshake = errors.New("not a valid MPA handshake")

// Handshake is an MPA request or reply.
type Handshake struct {
	Revision             uint8
	Markers, CRC, Reject bool
	PrivateData          []byte
	// Share, in a request, asks the listener to offer shared memory before it replies.
	Share bool

	// Enhanced says that the rest is present. It needs revision 2.
	Enhanced   bool
	IRD, ORD   uint16 // the reads that the sender serves, and issues, at once
	PeerToPeer bool
	RTR        RTR
}

func bit[T ~uint8 | ~uint16](set bool, value T) T {
	if set {
		return value
	}
	return 0
}

// Append adds h's encoding to b.
func (h *Handshake) Append(b []byte, kind Kind) []byte {
	flags := bit[byte](h.Markers, flagMarkers) | bit[byte](h.CRC, flagCRC) |
		bit[byte](h.Reject, flagReject) | bit[byte](h.Enhanced, flagEnhanced) | bit[byte](h.Share, flagShare)
	b = append(append(b, kind...), flags, h.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(len(h.PrivateData))+bit[uint16](h.Enhanced, enhancedSize))
	if h.Enhanced {
		b = binary.BigEndian.AppendUint16(b,
			h.IRD|bit[uint16](h.PeerToPeer, irdPeerToPeer)|bit[uint16](h.RTR&RTRSend != 0, irdSend))
		b = binary.BigEndian.AppendUint16(b,
			h.ORD|bit[uint16](h.RTR&RTRWrite != 0, ordWrite)|bit[uint16](h.RTR&RTRRead != 0, ordRead))
	}
	return append(b, h.PrivateData...)
}

// ReadHandshake reads one frame and nothing after it. It gives up at the first
// wrong byte, so that a client of another protocol is not kept waiting.
func ReadHandshake(r io.Reader, kind Kind) (Handshake, error) {
	var fixed [fixedSize]byte
	for have := 0; have < fixedSize; {
		n, err := r.Read(fixed[have:])
		have += n
		if key := fixed[:min(have, keySize)]; string(key) != string(kind[:len(key)]) {
			return Handshake{}, fmt.Errorf("%w: it begins %q", ErrHandshake, key)
		}
		if err != nil && have < fixedSize {
			return Handshake{}, err
		}
	}
	flags, length := fixed[keySize], binary.BigEndian.Uint16(fixed[keySize+2:])
	h := Handshake{
		Revision: fixed[keySize+1],
		Markers:  flags&flagMarkers != 0,
		CRC:      flags&flagCRC != 0,
		Share:    kind == Request && flags&flagShare != 0,
		Reject:   kind == Reply && flags&flagReject != 0,
	}
	h.Enhanced = h.Revision == 2 && flags&flagEnhanced != 0
	switch {
	case h.Revision != 1 && h.Revision != 2:
		return Handshake{}, fmt.Errorf("%w: revision %d is neither 1 nor 2", ErrHandshake, h.Revision)
	case length > maxPrivateData:
		return Handshake{}, fmt.Errorf("%w: %d bytes of private data, over %d", ErrHandshake, length, maxPrivateData)
	case h.Enhanced && length < enhancedSize:
		if !h.Reject {
			return Handshake{}, fmt.Errorf("%w: it is enhanced but has no read depths", ErrHandshake)
		}
		// Linux's siw echoes the request's flags when it refuses by itself.
		h.Enhanced = false
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(r, data); err != nil {
		return Handshake{}, err
	}
	if h.Enhanced {
		ird, ord := binary.BigEndian.Uint16(data), binary.BigEndian.Uint16(data[2:])
		h.IRD, h.ORD, h.PeerToPeer = ird&DepthUnset, ord&DepthUnset, ird&irdPeerToPeer != 0
		h.RTR = bit(ird&irdSend != 0, RTRSend) | bit(ord&ordWrite != 0, RTRWrite) | bit(ord&ordRead != 0, RTRRead)
		data = data[enhancedSize:]
	}
	if len(data) > 0 {
		h.PrivateData = data
	}
	return h, nil
}
