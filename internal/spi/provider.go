package spi

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// Provider is the inside of a [dat.Provider].
type Provider interface {
	// Start takes over the device and its events. It passes to async those that
	// concern the adapter, with no lock held. If it fails, the device is still
	// the caller's.
	Start(dev device.Device, log *slog.Logger, async func(device.Event)) (CM, error)
}

// CM is a provider running on one device.
type CM interface {
	// NewConn makes the active end of an attempt, for [Conn.Connect].
	NewConn(Owner) Conn
	// Listen takes a free port if port is 0. Via is zero for the usual CM queue pair.
	Listen(port uint16, via dat.Path, backlog int, owner ListenOwner) (Listener, error)
	// MaxRejectData is the limit for [Request.Reject].
	MaxRejectData() int
	Outcomes() Outcomes
	// Close follows that of every Conn and Listener, and closes the device.
	Close() error
}

// Outcomes is the inside of ia.Outcomes, which describes it.
type Outcomes struct {
	Established, Disconnected, Broken                    uint64
	PeerRejected, NonPeerRejected, Unreachable, TimedOut uint64
	AcceptFailed, Redirected, BacklogFull                uint64
}

// Conn is one end of one connection attempt. The caller holds the owner's lock
// for every method but Review, and the owner may be called before they return.
type Conn interface {
	Connect(to netip.AddrPort, terms Terms, redirects RedirectPolicy)
	Accept(terms Terms)
	Disconnect(dat.CloseFlags)
	// Close ends the attempt abruptly and releases it, without timewait.
	Close()
	// Addrs returns the two ends, as far as they are known.
	Addrs() (local, remote netip.AddrPort)
	// Review has the owner's [Health] looked at soon. It takes no lock.
	Review()
}

// Terms are one side's checked settings for a connection.
type Terms struct {
	device.ConnParam
	Timeout   time.Duration // none if not positive
	Keepalive time.Duration // likewise
}

// RedirectPolicy limits the redirects that an attempt follows.
type RedirectPolicy struct {
	MaxHops int
	Within  []netip.Prefix // anywhere if empty
}

// Owner is an endpoint as its Conn sees it. Its lock decides everything about
// the connection, and is held for every other method.
type Owner interface {
	Mutex() *sync.Mutex

	// NewQP makes a queue pair with the early receives on it, in place of any
	// former one.
	NewQP() (device.QP, error)
	// Health retires what has arrived, and says what that showed.
	Health() Health
	// Traffic retires what has arrived, and counts it. It follows Established.
	Traffic() Traffic
	// Quiesce refuses further requests, and sees to it that the last one gives a
	// completion. From then on each completion calls Review. It may be called again.
	Quiesce()
	// Probe posts an RDMA write or read of no bytes, unless one is outstanding.
	Probe(opcode device.Opcode)

	// Established is called at most once.
	Established(privateData []byte, readsOut int)
	// Faulted reports the device's asynchronous error, ahead of Ended.
	Faulted(cause error)
	// Ended is called once. It stops the queue pair, flushes, and posts the event.
	Ended(final dat.Event)
	// Released is called once, last, when the CM identifier has been destroyed.
	Released()
}

// Health is what a connection's completions have shown.
type Health struct {
	Fault     error // the first failure other than a flush
	Stopped   bool  // work was flushed
	EarlyData bool  // a message came before Established
}

// Traffic is how far a connection's work has come. Probes count as requests.
type Traffic struct {
	Arrived     uint64 // messages received; only a change means anything
	Completed   uint32 // requests that have ended; likewise
	Outstanding int    // requests that have not
	// Unsignalled is how many of those come before the first that gives a completion.
	Unsignalled int
}

// Listener listens on one port.
type Listener interface {
	Port() uint16
	// Close rejects the requests that are still unanswered.
	Close()
	// Stop is Close, but those stay until they are answered or the CM closes.
	Stop()
}

// ListenOwner is a service point as its Listener sees it. It is called under the
// provider's lock over service points.
type ListenOwner interface {
	// Requested reports a request to the application, or fails to have it refused.
	// Dropped is run once, with no lock held, unless the request is claimed.
	Requested(request Request, param dat.CRParam) (dropped func(), err error)
	// Failed reports that the listener has ended with its device.
	Failed(cause error)
}

// Request is an unanswered connection request. Once one of its methods has
// succeeded, or its listener has closed, they all fail.
type Request interface {
	Pending() bool
	// Claim binds the connection to owner, whose lock the caller holds.
	Claim(owner Owner) (Conn, error)
	Reject(privateData []byte) error
	Redirect(dat.Redirect) error
	Handoff(port uint16) error
}
