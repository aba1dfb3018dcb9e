package datmsg

import (
	"encoding/binary"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
)

// docs/datmsg.md describes this format.

var dialect = stream.Dialect{Name: "datmsg", Magic: "DATM", Version: 1, MinLimit: 1, MaxLimit: 1 << 30}

const (
	// window is the stream's. Half of it holds the longest frame.
	window = 256 << 10
	// maxInline is the longest message that travels in the stream.
	maxInline = 64 << 10

	lengthSize = 4
	// maxHeadSize is the head of a message that is fetched: its length, address and key.
	maxHeadSize = lengthSize + 8 + 4
)

// head starts each frame of the stream. It says where to fetch a long message. A short
// one follows it, and then only the length is sent.
type head dat.Remote

func (h head) fetched() bool { return h.Length > maxInline }

// frameSize returns how many bytes of the stream the frame takes.
func (h head) frameSize() int {
	if h.fetched() {
		return maxHeadSize
	}
	return lengthSize + h.Length
}

func (h head) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(h.Length))
	if h.fetched() {
		b = binary.BigEndian.AppendUint64(b, h.Addr)
		b = binary.BigEndian.AppendUint32(b, uint32(h.Key))
	}
	return b
}

// parseHead reports whether b, the start of a frame, is enough to tell its head.
func parseHead(b []byte, maxMessage int) (h head, whole bool, err error) {
	if len(b) < lengthSize {
		return head{}, false, nil
	}
	length := binary.BigEndian.Uint32(b)
	if length > uint32(maxMessage) {
		return head{}, false, engine.ProtocolError("the peer sent a message of %d bytes, when the limit is %d", length, maxMessage)
	}
	h.Length = int(length)
	if !h.fetched() {
		return h, true, nil
	}
	if len(b) < maxHeadSize {
		return head{}, false, nil
	}
	h.Addr, h.Key = binary.BigEndian.Uint64(b[lengthSize:]), dat.RemoteKey(binary.BigEndian.Uint32(b[lengthSize+8:]))
	return h, true, nil
}
