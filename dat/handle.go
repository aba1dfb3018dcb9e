package dat

import (
	"net/netip"

	"github.com/udapl/udapl/internal/handle"
)

// Handle is any DAT object. Only this module implements it and the interfaces
// built on it, so they may gain methods.
type Handle interface {
	handle.Sealed

	// ConsumerContext returns the value last given to SetConsumerContext, or nil.
	// With it a server gets from an event to its own state without a map.
	ConsumerContext() any
	// SetConsumerContext keeps value on the handle, even after Close.
	SetConsumerContext(value any)
}

// IA is an open interface adapter: an *ia.IA.
type IA interface {
	Handle
	// Addr returns the adapter's address, which is unspecified if it uses them all.
	Addr() netip.Addr
}

// PZ is a protection zone: an *ia.PZ.
type PZ interface {
	Handle
	// Adapter returns the adapter that the zone belongs to.
	Adapter() IA
}

// LMR is a local memory region: an *ia.LMR.
type LMR interface {
	Handle
	// Bytes returns the registered memory itself, or nil if that is a dma-buf.
	Bytes() []byte
}

// RMR is a remote memory region, a window on an LMR: an *ia.RMR.
type RMR interface {
	Handle
	// Scope returns which endpoints the window serves.
	Scope() RMRScope
}

// EP is an endpoint: an *ep.EP.
type EP interface {
	Handle
	// State returns the endpoint's current state.
	State() EPState
}

// Provider runs the connections of an adapter. Package openibcma makes one.
type Provider interface {
	handle.Sealed
	// Name returns the provider's name.
	Name() string
}

// CR is a connection request, delivered by a [ConnectionRequest] event. It holds
// a place in its service point's backlog until it is answered, by an endpoint's
// Accept or by a method here, or until the service point closes. The first of
// those wins, and the handle is then closed. No method blocks.
type CR interface {
	Handle

	// Query describes the request.
	Query() (CRParam, error)
	// Reject refuses the request. The peer gets [PeerRejected] with a copy of
	// privateData, whose limit is in the adapter's attributes.
	Reject(privateData []byte) error
	// Redirect sends the peer elsewhere. A Go peer tries there without telling its
	// application; a C peer sees a rejection.
	Redirect(to Redirect) error
	// Handoff passes the request to the adapter's service point on another
	// qualifier, which gets a [ConnectionRequest] event with a new handle. If it
	// fails, this handle stays valid.
	Handoff(to Qualifier) error
}

// CRParam describes a connection request.
type CRParam struct {
	// Local is the address that the peer asked for, and Remote the peer's own.
	Local, Remote netip.AddrPort
	// PrivateData is the caller's to keep. InfiniBand and RoCE pad it with zeros.
	PrivateData []byte
	// EP is the endpoint that must accept the request, if the service point is
	// reserved or makes endpoints; otherwise it is nil.
	EP EP
}
