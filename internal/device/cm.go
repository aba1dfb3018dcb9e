package device

import (
	"net/netip"
	"time"
)

// ID is a connection manager identifier: one listener, or one end of one
// connection attempt. IDs are comparable and never reused, so an event for a
// destroyed one cannot be mistaken for another's. The caller serialises an ID's
// methods. A step that fails at once returns an error and raises no event.
type ID interface {
	// Listen binds the device's address, to a free port if port is 0. Each
	// request raises [ConnectRequest] with a new ID, which the caller must
	// destroy, and which does not depend on the listener.
	Listen(port uint16, backlog int) error

	// ResolveAddr raises [AddrResolved] or [AddrError].
	ResolveAddr(dst netip.AddrPort, timeout time.Duration) error
	// ResolveRoute raises [RouteResolved] or [RouteError]. A field of via that
	// the device cannot honour is named in an error that wraps
	// [errors.ErrUnsupported].
	ResolveRoute(via Path, tos uint8, timeout time.Duration) error
	// Connect raises [Established], [Rejected], [Unreachable], [ConnectError] or
	// [CallFailed], or nothing for as long as the peer is silent. The device
	// moves qp through its states.
	Connect(qp QP, param ConnParam) error

	// Accept answers a request, and raises an event as Connect does.
	Accept(qp QP, param ConnParam) error
	// Reject answers a request. The data reaches the peer even if Destroy follows
	// at once.
	Reject(privateData []byte) error
	// Notify tells the CM that data arrived before [Established].
	Notify() error

	// Disconnect asks the peer to disconnect, or answers its request, and leaves
	// the queue pair's state to the caller. [Disconnected] follows, unless it
	// came first or the peer is silent. It may be called again. Sends that have
	// completed still reach a peer that is reading, whatever is destroyed next.
	Disconnect() error

	// LocalAddr and RemoteAddr are zero until they are known.
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort

	// Destroy cancels whatever is in progress, and rejects an unanswered request.
	// It may come before or after the queue pair's Destroy.
	Destroy() error
}

// ConnParam is one side's terms for a connection.
type ConnParam struct {
	PrivateData []byte // copied during the call
	ReadsIn     uint8  // RDMA reads and atomics that this side serves at once
	ReadsOut    uint8  // and that it issues at once

	// The rest applies on either side, to that side's own sends, and is ignored
	// by a transport that has no such setting.
	Retries    uint8 // 0 to 7
	RNRRetries uint8 // 0 to 7, where 7 is for ever
	RNRTimer   uint8 // InfiniBand's code for how long the peer waits when no receive is posted
	AckTimeout uint8 // 4.096 µs << AckTimeout; 0 keeps the path's value
	TOS        uint8 // as given to ResolveRoute, on the active side
}

// Path overrides parts of an InfiniBand route, as a redirect asks. A zero field
// keeps what resolution finds.
type Path struct {
	GID  [16]byte
	LID  uint16
	PKey uint16
	// QP is where the peer's CM listens. It is 0 in the zero Path only; CMQueuePair
	// is the usual one.
	QP   QPNum
	QKey uint32
	// SL, TrafficClass and FlowLabel are the redirected path's service class.
	SL           uint8
	TrafficClass uint8
	FlowLabel    uint32
}

// CMQueuePair and CMQKey are where a CM listens unless it redirects.
const (
	CMQueuePair QPNum  = 1
	CMQKey      uint32 = 0x80010000
)

// InputWatcher is an [ID] that can tell when no frames were overlooked; see
// [CapOverlooksFirstFrames].
type InputWatcher interface {
	// IsReading reports whether the device is known to be reading what arrives.
	IsReading() bool
}
