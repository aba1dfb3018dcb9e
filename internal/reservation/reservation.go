// Package reservation ties an endpoint to the service point or the connection request
// that is to use it.
package reservation

import (
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/spi"
)

// Endpoint is the inside of an EP, for service points.
type Endpoint interface {
	// Reserve puts an unconnected endpoint of adapter in a service point's hands,
	// in the given state.
	Reserve(op string, adapter *iacore.Adapter, state dat.EPState) (*Reservation, error)
}

// Ticket is the inside of a CR, for the endpoint that accepts it.
type Ticket struct {
	Adapter     *iacore.Adapter
	Request     spi.Request
	Reservation *Reservation // if only one endpoint may accept
}

// Reservation is a service point's hold on an endpoint, which meanwhile cannot be
// closed and reads its state here. So the service point never writes to the
// endpoint, and needs no lock of it.
type Reservation struct {
	endpoint *handle.Member
	state    atomic.Uint32
}

// New holds endpoint in the given state.
func New(endpoint *handle.Member, state dat.EPState) (*Reservation, error) {
	if err := endpoint.Hold(); err != nil {
		return nil, err
	}
	r := &Reservation{endpoint: endpoint}
	r.state.Store(uint32(state))
	return r, nil
}

// State is [dat.StateUnconnected] for a reservation that is nil or has ended.
func (r *Reservation) State() dat.EPState {
	if r == nil {
		return dat.StateUnconnected
	}
	return dat.EPState(r.state.Load())
}

// Take spends a reserved endpoint on a request. Only one call succeeds.
func (r *Reservation) Take() bool {
	return r.state.CompareAndSwap(uint32(dat.StateReserved), uint32(dat.StatePassivePending))
}

// End gives the endpoint back. It may be called again, and on nil.
func (r *Reservation) End() {
	if r != nil && dat.EPState(r.state.Swap(uint32(dat.StateUnconnected))) != dat.StateUnconnected {
		r.endpoint.Release()
	}
}
