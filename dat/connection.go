package dat

import (
	"net/netip"
	"time"
)

// Qualifier names a service on an adapter, as a port does.
type Qualifier uint64

// AnyQualifier asks a service point to take a free qualifier.
const AnyQualifier Qualifier = 0

// Port returns the port that q uses on the wire. As in C uDAPL, a qualifier above
// 65535 is folded into 33534 to 65534, so two of them may share a port.
func (q Qualifier) Port() uint16 {
	if q > 0xffff {
		return uint16(q%32001 + 33534)
	}
	return uint16(q)
}

// None asks for zero in a count whose zero value means the default.
const None = -1

// TransportOptions tune one side of a connection. iWARP leaves retries and
// acknowledgements to TCP: it ignores Retries, RNRRetries and AckTimeout, and
// refuses RNRTimer.
type TransportOptions struct {
	// Retries is how often an unacknowledged packet is sent again before the
	// connection is [Broken]: [None], or 1 to 7. The default is 6.
	Retries int
	// RNRRetries is how often a send is tried again while no receive is posted
	// for it: [None], or 1 to 7. The default is 7, which means for ever.
	RNRRetries int
	// RNRTimer is how long the peer waits before it tries a send again, when no
	// receive is posted here. It is rounded up to one of InfiniBand's steps, from
	// 10 µs to 655.36 ms. The default is 0.64 ms. If RNRRetries sets a limit, it is the
	// longest step, so that a peer with the same options does not spend its tries at once.
	RNRTimer time.Duration
	// AckTimeout is how long each try waits, rounded up to 4.096 µs times a power
	// of two. The default is the path's own.
	AckTimeout time.Duration
	// TOS is the IP type of service. Zero takes the provider's.
	TOS uint8
	// Keepalive, if positive, probes the peer at this interval, and reports
	// [Broken] when it has gone. On iWARP a peer counts as gone when nothing
	// completes for a whole interval, so allow for the longest transfer, and keep
	// receives posted on both sides: a message that lacks one holds up the probe.
	// A probe can break some iWARP peers while they are busy with RDMA writes or reads.
	Keepalive time.Duration
	// TolerateStalls has the peer count as alive for as long as its machine answers,
	// even if its process is paused or slow, as TCP does. It matters on the embedded
	// iWARP device, which then watches the machine itself and needs no Keepalive.
	TolerateStalls bool
}

// Redirect says where a connection request should go instead.
type Redirect struct {
	// Addr and Qualifier are the new destination. Either may be zero, to keep
	// what the peer asked for.
	Addr      netip.Addr
	Qualifier Qualifier
	// Path is for InfiniBand and the embedded RoCE device. A peer whose device
	// cannot honour one of its fields ends the attempt, and names the field.
	Path Path
}

// Path holds the Redirect fields of InfiniBand's ClassPortInfo. A zero field
// keeps what address and route resolution find.
type Path struct {
	GID          [16]byte
	LID          uint16
	PKey         uint16
	QP           uint32 // where the connection manager listens, in 24 bits; 1 if zero
	QKey         uint32
	SL           uint8 // 4 bits
	TrafficClass uint8
	FlowLabel    uint32 // 20 bits
}

// CloseFlags say how a connection ends.
type CloseFlags uint8

const (
	// Abrupt ends it now, and flushes the work that is outstanding.
	Abrupt CloseFlags = 0
	// Graceful first lets the posted requests complete.
	Graceful CloseFlags = 1
)

// EPState is an endpoint's state.
//
//	Unconnected ─ Connect ─► ActivePending ─────┐
//	  │ ├──────── Accept ──► CompletionPending ─┴─► Connected ─► DisconnectPending
//	  │ └► Reserved ─► PassivePending ─┤   │              │              │
//	  │              TentativePending ─┘   └──────────────┴──────────────┤
//	  └◄──────────────────── Reset ──────────────────── Disconnected ◄───┘
type EPState uint8

// The states. Every attempt ends in StateDisconnected, with its final event.
const (
	StateUnconnected       EPState = 0
	StateReserved          EPState = 2 // held by a reserved service point
	StatePassivePending    EPState = 4 // whose request has come
	StateActivePending     EPState = 6 // connecting
	StateTentativePending  EPState = 7 // made by a service point for a request
	StateConnected         EPState = 9
	StateDisconnectPending EPState = 10 // disconnecting gracefully
	StateDisconnected      EPState = 11
	StateCompletionPending EPState = 12 // accepting
)
