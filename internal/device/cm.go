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

	// The rest applies on either side, to that side's own queue pair, and is ignored
	// by a transport that has no such setting.
	Retries    uint8 // 0 to MaxRetries
	RNRRetries uint8 // 0 to MaxRetries, which is for ever
	RNRTimer   uint8 // how long the peer waits when no receive is posted here; see RNRDelay
	AckTimeout uint8 // 4.096 µs << AckTimeout; 0 keeps the path's value
	TOS        uint8 // as given to ResolveRoute, on the active side

	// TolerateStalls, with [CapWatchesPeer], has the peer count as alive for as long as
	// its machine answers, whatever its process does.
	TolerateStalls bool
}

// RedirectingID is an [ID] whose CM is the device's own, and so can do what Linux's
// does not offer.
type RedirectingID interface {
	// ListenVia is Listen for the requests that a redirect sends along via, of which
	// only QP, QKey and PKey are set. QP is not 0. A zero QKey is [CMQKey], and a zero
	// PKey is [DefaultPKey].
	ListenVia(via Path, port uint16, backlog int) error
	// Redirect is Reject with reason [RejectPortCMRedirect], and the 72 bytes of
	// classPortInfo as its additional information.
	Redirect(classPortInfo, privateData []byte) error
}
