//go:build linux && cgo

package main

import (
	"context"
	"errors"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
)

// relayTo returns an EVD of this adapter whose events are passed on to d, or nil if the
// adapter is closed.
func (a *adapter) relayTo(d *dispatcher) *dispatcher {
	a.relaying.Lock()
	defer a.relaying.Unlock()
	if relay := a.relays[d]; relay != nil {
		return relay
	}
	events, err := evd.New(a.IA, evd.Config{Length: evd.MaxLength})
	if err != nil {
		return nil
	}
	relay := newDispatcher(events, d.flags)
	relay.handle, a.relays[d] = d.handle, relay
	go forward(events, d)
	return relay
}

// forward passes events on, until the EVD that they come from is closed.
func forward(from *evd.EVD, to *dispatcher) {
	for {
		event, err := from.Wait(context.Background())
		if err != nil {
			return
		}
		// An abrupt close of its adapter ends an EVD even while it is in use.
		if !to.inner.Member().Closed() {
			to.inner.Post(event)
		}
	}
}

// closeRelays closes the relays to d that nothing uses, and reports whether another
// open still uses d. A relay is made again if it is needed.
func (d *dispatcher) closeRelays() (inUse bool) {
	opened.Lock()
	adapters := slices.Clone(opened.adapters)
	opened.Unlock()
	for _, a := range adapters {
		if a.closeRelayTo(d) || a.async == d && a != d.owner {
			inUse = true
		}
	}
	return inUse
}

func (a *adapter) closeRelayTo(d *dispatcher) (inUse bool) {
	a.relaying.Lock()
	defer a.relaying.Unlock()
	relay := a.relays[d]
	if relay == nil {
		return false
	}
	// After any other error the relay is gone, or is going with its adapter.
	if err := relay.Close(); errors.Is(err, dat.ErrInvalidState) {
		return true
	}
	delete(a.relays, d)
	return false
}

// released serves an EVD that goes with its adapter, which nothing can refuse. A relay
// that is still in use then lasts until its own adapter closes.
func (d *dispatcher) released() { d.closeRelays() }
