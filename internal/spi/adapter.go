// Package spi is what the public packages see of each other, through
// [handle.Inner].
//
// Locks are taken in this order: endpoint, the provider's lock over service
// points, work queue, EVD, asynchronous EVD, SRQ or RMR, device.
package spi

import (
	"log/slog"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
)

// Adapter is the inside of an IA. Its fields are fixed once it is open.
type Adapter struct {
	Device device.Device
	Attr   *device.Attr
	Tree   handle.Tree
	CM     CM
	Async  Dispatcher
	Inline int // the inline size to ask for
	Log    *slog.Logger

	mu   sync.Mutex
	srqs map[device.SRQ]dat.Handle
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

// Zone is the inside of a protection zone.
type Zone struct {
	handle.Member
	Adapter *Adapter
	PD      device.PD
	// RegionOf is handle.Inner, several times faster, for an LMR of the library's own
	// type. It returns nil for an application's type that embeds one, which may not
	// even be comparable.
	RegionOf func(dat.LMR) *Region
}
