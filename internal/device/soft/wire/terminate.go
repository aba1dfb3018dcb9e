package wire

import (
	"encoding/binary"
	"fmt"
)

// Code is the cause in a Terminate message. Its low 16 bits are the layer, the
// error type and the error code, as sent; the next bit sets it apart from OK.
type Code uint32

// OK is the absence of an error.
const OK Code = 0

const (
	isError         Code = 1 << 16
	rdmapProtection      = isError | 0x0100
	rdmapOperation       = isError | 0x0200
	ddpTagged            = isError | 0x1100
	ddpUntagged          = isError | 0x1200
	mpa                  = isError | 0x2000
)

// The causes.
const (
	LocalFailure = isError

	InvalidSTag      = rdmapProtection
	OutOfBounds      = rdmapProtection | 1
	AccessDenied     = rdmapProtection | 2
	ForeignSTag      = rdmapProtection | 3
	OffsetWraps      = rdmapProtection | 4
	CannotInvalidate = rdmapProtection | 9

	RDMAPVersion     = rdmapOperation | 5
	UnexpectedOpcode = rdmapOperation | 6
	Malformed        = rdmapOperation | 7

	TaggedInvalidSTag = ddpTagged
	TaggedOutOfBounds = ddpTagged | 1
	TaggedForeignSTag = ddpTagged | 2
	TaggedOffsetWraps = ddpTagged | 3
	TaggedVersion     = ddpTagged | 4

	InvalidQueue    = ddpUntagged | 1
	NoBuffer        = ddpUntagged | 2
	InvalidMSN      = ddpUntagged | 3
	InvalidOffset   = ddpUntagged | 4
	TooLong         = ddpUntagged | 5
	UntaggedVersion = ddpUntagged | 6

	BadCRC          = mpa | 2
	InsufficientIRD = mpa | 6
	NoMatchingRTR   = mpa | 7
)

var codeTexts = map[Code]string{
	LocalFailure:      "a local failure",
	InvalidSTag:       "an unknown or revoked memory key",
	OutOfBounds:       "an access outside the registered memory",
	AccessDenied:      "an access that the memory's rights do not allow",
	ForeignSTag:       "a memory key of another protection zone or connection",
	OffsetWraps:       "an address range that wraps around",
	CannotInvalidate:  "a memory key that cannot be invalidated",
	RDMAPVersion:      "a wrong RDMAP version",
	UnexpectedOpcode:  "an unknown or unexpected operation",
	Malformed:         "an impossible length or a misaligned atomic operation",
	TaggedInvalidSTag: "a write to an unknown or revoked memory key",
	TaggedOutOfBounds: "a write outside the registered memory",
	TaggedForeignSTag: "a write to a memory key of another protection zone or connection",
	TaggedOffsetWraps: "a write whose address range wraps around",
	TaggedVersion:     "a wrong DDP version",
	InvalidQueue:      "a wrong queue number",
	NoBuffer:          "a message with no receive posted, or too many reads at once",
	InvalidMSN:        "a message out of sequence",
	InvalidOffset:     "a wrong message offset",
	TooLong:           "a message longer than its receive",
	UntaggedVersion:   "a wrong DDP version",
	BadCRC:            "a bad CRC",
	InsufficientIRD:   "a demand for more reads at once than can be served",
	NoMatchingRTR:     "no agreed ready-to-receive message",
}

// String says what c means, then gives its numbers.
func (c Code) String() string {
	if c == OK {
		return "no error"
	}
	text, known := codeTexts[c]
	if !known {
		text = "an error"
	}
	return fmt.Sprintf("%s (iWARP layer %d, type %d, code %d)", text, c>>12&0xf, c>>8&0xf, c&0xff)
}

// Protection reports whether c refuses access to memory.
func (c Code) Protection() bool {
	return c&^0xff == rdmapProtection || c&^0xff == ddpTagged && c != TaggedVersion
}

// Tagged turns RDMAP's protection errors into DDP's, which finds all but a
// lack of rights when the message is a write.
func (c Code) Tagged() Code {
	switch c {
	case InvalidSTag:
		return TaggedInvalidSTag
	case OutOfBounds:
		return TaggedOutOfBounds
	case ForeignSTag:
		return TaggedForeignSTag
	case OffsetWraps:
		return TaggedOffsetWraps
	}
	return c
}

const (
	terminateSize = 4
	hasLength     = 0x80
	hasDDPHeader  = 0x40
	hasRequest    = 0x20
)

// Terminate is the last message of a connection that failed.
type Terminate struct {
	Code Code
	// Frame is the header of the frame at fault, if HasFrame.
	Frame    Header
	HasFrame bool
	// Request is that frame's payload, if it is a read request. It is only sent.
	Request ReadRequest
}

// Append adds t's encoding to b.
func (t *Terminate) Append(b []byte) []byte {
	withRequest := t.HasFrame && t.Frame.Opcode == OpReadRequest && t.Code.Protection()
	b = binary.BigEndian.AppendUint16(b, uint16(t.Code))
	b = append(b, bit[byte](t.HasFrame, hasLength|hasDDPHeader)|bit[byte](withRequest, hasRequest), 0)
	if t.HasFrame {
		b = t.Frame.Append(b)
	}
	if withRequest {
		b = t.Request.Append(b)
	}
	return b
}

// ParseTerminate decodes as much of b as makes sense, since a connection ends
// the same way whatever its Terminate holds.
func ParseTerminate(b []byte) Terminate {
	if len(b) < terminateSize {
		return Terminate{Code: LocalFailure}
	}
	t := Terminate{Code: isError | Code(binary.BigEndian.Uint16(b))}
	var frame Header
	if size, _ := frame.Parse(b[terminateSize:]); size > 0 && b[2]&hasDDPHeader != 0 {
		t.Frame, t.HasFrame = frame, true
	}
	return t
}
