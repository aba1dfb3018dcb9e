package version1

import (
	"encoding/binary"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
)

// docs/datnet.md describes this format.

const (
	magic      = "DATN"
	version    = 1
	helloSize  = len(magic) + 2 + dat.RemoteSize
	statusSize = 3*8 + 1
)

// BadWindow is in the reason with which a listener refuses a hello that has no ring.
const BadWindow = "the handshake's window is not"

// hello is the private data of a connect, and of an accept.
type hello struct {
	// version is the highest that a dialler speaks, or the one that a listener chose.
	version uint16
	// ring is where the sender of the hello receives bytes.
	ring dat.Remote
}

func (h hello) bytes() []byte {
	return append(binary.BigEndian.AppendUint16([]byte(magic), h.version), h.ring.Encode()...)
}

// parseHello ignores what follows a hello: padding, or a later version's fields.
func parseHello(b []byte) (h hello, err error) {
	if len(b) < helloSize || string(b[:len(magic)]) != magic {
		return hello{}, engine.ProtocolError("the handshake is not datnet's; both ends must use datnet")
	}
	h.version = binary.BigEndian.Uint16(b[len(magic):])
	if h.version == 0 {
		return hello{}, engine.ProtocolError("the handshake has version 0")
	}
	h.ring, err = dat.ParseRemote(b[len(magic)+2:])
	if err != nil || h.ring.Length < stream.MinWindow || h.ring.Length > stream.MaxWindow {
		return hello{}, engine.ProtocolError("%s from %d to %d bytes", BadWindow, stream.MinWindow, stream.MaxWindow)
	}
	return h, nil
}

// stage is how far one end has closed. It only advances.
type stage uint8

const (
	open     stage = 0
	finished stage = 1 // it writes no more
	closed   stage = 2 // nor does it read
)

// status is the only message. Its counts are totals since the connection began,
// so a status that cannot be sent yet is simply overtaken by the next.
type status struct {
	written  uint64 // bytes put into the other end's ring
	consumed uint64 // bytes taken out of this end's
	seen     uint64 // statuses received, whose receives are posted again
	stage    stage
}

func (s status) put(b []byte) {
	binary.BigEndian.PutUint64(b, s.written)
	binary.BigEndian.PutUint64(b[8:], s.consumed)
	binary.BigEndian.PutUint64(b[16:], s.seen)
	b[24] = byte(s.stage)
}

func parseStatus(b []byte) (status, error) {
	if len(b) != statusSize {
		return status{}, engine.ProtocolError("the peer sent a message of %d bytes, not %d", len(b), statusSize)
	}
	return status{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint64(b[16:]), stage(b[24])}, nil
}
