package stream

import (
	"encoding/binary"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pool"
)

// docs/datnet.md describes these formats.

const (
	magicSize  = 4
	helloSize  = magicSize + 2 + dat.RemoteSize + 4 + 1
	headerSize = pool.Headroom

	helloSpeaksFirst = 0x01

	headerConfirm    = 0x01
	headerDiscarding = 0x02
)

// Dialect is a service's use of the stream.
type Dialect struct {
	Name    string // of the package, for errors
	Magic   string
	Version uint16
	// MinLimit and MaxLimit bound [Hello.Limit].
	MinLimit, MaxLimit int
}

// Hello is the private data of a connect, and of an accept.
type Hello struct {
	// Version is the highest that a dialler speaks, or the one that a listener chose.
	Version uint16
	// Probe is a byte that the peer may read.
	Probe dat.Remote
	// Limit is the dialect's own: a window, or the size of a message.
	Limit int
	// SpeaksFirst asks the acceptor to send nothing before it has had a message.
	SpeaksFirst bool
}

// Encode returns h as private data.
func (d *Dialect) Encode(h Hello) []byte {
	b := append(make([]byte, 0, helloSize), d.Magic...)
	b = binary.BigEndian.AppendUint16(b, h.Version)
	b = append(b, h.Probe.Encode()...)
	b = binary.BigEndian.AppendUint32(b, uint32(h.Limit))
	return append(b, flag(h.SpeaksFirst, helloSpeaksFirst))
}

// Parse ignores what follows a hello: padding, or a later version's fields.
func (d *Dialect) Parse(b []byte) (Hello, error) {
	if len(b) < helloSize || string(b[:magicSize]) != d.Magic {
		return Hello{}, engine.ProtocolError("the handshake is not %s's; both ends must use %[1]s", d.Name)
	}
	b = b[magicSize:]
	h := Hello{Version: binary.BigEndian.Uint16(b)}
	probe, err := dat.ParseRemote(b[2:])
	b = b[2+dat.RemoteSize:]
	h.Probe, h.Limit, h.SpeaksFirst = probe, int(binary.BigEndian.Uint32(b)), b[4]&helloSpeaksFirst != 0
	switch {
	case h.Version < d.Version:
		return Hello{}, engine.ProtocolError("the handshake has version %d", h.Version)
	case err != nil || probe.Length != 1:
		return Hello{}, engine.ProtocolError("the handshake's probe is not one byte")
	case h.Limit < d.MinLimit || h.Limit > d.MaxLimit:
		return Hello{}, engine.ProtocolError("the handshake's limit is not from %d to %d bytes", d.MinLimit, d.MaxLimit)
	}
	return h, nil
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// Stage is how far one end has closed. It only advances.
type Stage uint8

// The stages.
const (
	Open     Stage = 0
	Finished Stage = 1 // it writes no more
	Closed   Stage = 2 // nor does it read
)

// receiveList describes receives in the order in which messages will fill them.
type receiveList struct {
	sizes uint64 // two bits each, the first lowest
	count int
}

func (l receiveList) first() pool.Class { return pool.Size1K + pool.Class(l.sizes&3) }

func (l receiveList) skip(n int) receiveList { return receiveList{l.sizes >> (2 * n), l.count - n} }

func (l receiveList) add(class pool.Class) receiveList {
	return receiveList{l.sizes | uint64(class-pool.Size1K)<<(2*l.count), l.count + 1}
}

func (l receiveList) hasLarge() bool { return l.sizes != 0 }

// capacity returns the payload that fits in all of them.
func (l receiveList) capacity() (bytes int) {
	for ; l.count > 0; l = l.skip(1) {
		bytes += l.first().Payload()
	}
	return bytes
}

// header starts every message. It gives the sender's whole state, so a change that
// cannot be sent yet is simply overtaken by the next.
type header struct {
	consumed uint64      // bytes of the other's stream that the program has read
	seen     uint32      // messages received, modulo 2^32
	receives receiveList // those posted for the messages after them
	demand   int         // the bytes of receives that it would like the other to post
	fetched  uint32      // datmsg's count of large messages, modulo 2^32
	stage    Stage
	// confirm asks for an answer to the last message.
	confirm bool
	// discarding means that it reads no more, though it has yet to finish writing.
	discarding bool
}

func (h *header) put(b []byte) {
	binary.BigEndian.PutUint64(b, h.consumed)
	binary.BigEndian.PutUint64(b[8:], h.receives.sizes)
	binary.BigEndian.PutUint32(b[16:], h.seen)
	binary.BigEndian.PutUint32(b[20:], uint32(h.demand))
	binary.BigEndian.PutUint32(b[24:], h.fetched)
	b[28] = byte(h.receives.count)
	b[29] = byte(h.stage)
	b[30] = flag(h.confirm, headerConfirm) | flag(h.discarding, headerDiscarding)
	b[31] = 0
}

func parseHeader(b []byte) (header, error) {
	if len(b) < headerSize {
		return header{}, engine.ProtocolError("the peer sent a message of %d bytes, which is less than a header", len(b))
	}
	h := header{
		consumed:   binary.BigEndian.Uint64(b),
		receives:   receiveList{binary.BigEndian.Uint64(b[8:]), int(b[28])},
		seen:       binary.BigEndian.Uint32(b[16:]),
		demand:     int(min(binary.BigEndian.Uint32(b[20:]), MaxWindow)),
		fetched:    binary.BigEndian.Uint32(b[24:]),
		stage:      Stage(b[29]),
		confirm:    b[30]&headerConfirm != 0,
		discarding: b[30]&headerDiscarding != 0,
	}
	if h.receives.count > maxReceives || h.receives.skip(h.receives.count).hasLarge() {
		return header{}, engine.ProtocolError("the peer lists %d receives, of sizes %#x", h.receives.count, h.receives.sizes)
	}
	return h, nil
}
