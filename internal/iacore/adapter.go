// Package iacore holds what every handle of one open adapter shares: the device, the
// provider that runs on it, the tree of handles and the asynchronous EVD.
package iacore

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/spi"
)

// Adapter is the inside of an IA. Its first fields are fixed once it is open.
type Adapter struct {
	Device device.Device
	Attr   *device.Attr
	Tree   handle.Tree
	CM     spi.CM
	Async  spi.Dispatcher
	Inline int // the inline size to ask for
	Log    *slog.Logger
	// KeepPending is for C programs, which expect an endpoint's queued events and a
	// service point's requests to outlive it.
	KeepPending bool

	Failures     Failures // of all its endpoints
	vectorsGiven atomic.Uint32

	mu   sync.Mutex
	srqs map[device.SRQ]dat.Handle
}

// NextVector gives out the completion vectors in turn, counted from 1, or 0 if there are
// none. Each process starts elsewhere, or all that have one EVD would share the first.
func (a *Adapter) NextVector() int {
	if a.Attr.Vectors == 0 {
		return 0
	}
	turn := uint32(os.Getpid()) + a.vectorsGiven.Add(1)
	return 1 + int(turn%uint32(a.Attr.Vectors))
}

// AddSRQ has the device's events for srq reported with owner as their source.
func (a *Adapter) AddSRQ(srq device.SRQ, owner dat.Handle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.srqs == nil {
		a.srqs = make(map[device.SRQ]dat.Handle)
	}
	a.srqs[srq] = owner
}

// RemoveSRQ undoes AddSRQ. No event for srq is posted after it returns.
func (a *Adapter) RemoveSRQ(srq device.SRQ) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.srqs, srq)
}

// ReportSRQ posts an asynchronous event about srq, unless that is closed.
func (a *Adapter) ReportSRQ(srq device.SRQ, event dat.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if event.Source = a.srqs[srq]; event.Source != nil {
		a.Async.Post(event)
	}
}

// Require refuses what the device cannot do, which is named by what.
func (a *Adapter) Require(op string, caps device.Caps, what string) error {
	if a.Attr.Caps.Has(caps) {
		return nil
	}
	return daterr.Wrap(op, fmt.Errorf("device %s has no %s: %w", a.Attr.Name, what, errors.ErrUnsupported))
}

// ReadTarget returns the privileges that the local memory of an RDMA read needs.
func (a *Adapter) ReadTarget() dat.Privileges {
	if a.Attr.Caps.Has(device.CapReadNeedsRemoteWrite) {
		return dat.LocalWrite | dat.RemoteWrite
	}
	return dat.LocalWrite
}

// EVD returns the inside of one of the adapter's EVDs, which must take stream. Role
// names it in an error.
func (a *Adapter) EVD(op, role string, h dat.Handle, stream dat.Streams) (spi.Dispatcher, error) {
	d, ok := handle.Inner[spi.Dispatcher](h)
	switch {
	case !ok || !d.Member().In(&a.Tree):
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the %s EVD is nil or belongs to another adapter", role)
	case d.Streams()&stream == 0:
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the %s EVD must be made with %v", role, stream)
	}
	return d, nil
}
