package link

import (
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
)

// Opener says how to open an adapter.
type Opener struct {
	Name string
	// Timeout bounds each connect and each wait.
	Timeout  time.Duration
	Observer cli.Observer
}

// Open opens the adapter.
func (o Opener) Open() (*Adapter, error) {
	adapter, err := cli.OpenAdapter(o.Name, o.Observer)
	if err != nil {
		return nil, err
	}
	return &Adapter{adapter, adapter.Attributes(), o.Timeout, o.Observer}, nil
}

// Private returns the opener for a test that needs no other process. It names the
// adapter that o chooses, and keeps an embedded device to the loopback address.
func (o Opener) Private() (Opener, error) {
	adapter, err := o.Open()
	if err != nil {
		return o, err
	}
	o.Name = adapter.Name()
	if adapter.Addr().IsUnspecified() {
		o.Name = cli.OnLoopback(adapter.Attr.Device)
	}
	return o, adapter.Close()
}

// Adapter is an open adapter, and what every test needs to know about it.
type Adapter struct {
	*ia.IA
	Attr     ia.Attributes
	Timeout  time.Duration
	observer cli.Observer
}

// IsIWARP reports whether the adapter speaks iWARP.
func (a *Adapter) IsIWARP() bool { return a.Attr.Transport == ia.IWARP }

// HasFragileEmptyReads reports whether a read of no bytes breaks the device while it sends.
func (a *Adapter) HasFragileEmptyReads() bool {
	inner, ok := handle.Inner[*iacore.Adapter](a.IA)
	return ok && inner.Attr.Caps.Has(device.CapFragileEmptyReads)
}

// UnsupportedError says why an adapter or a peer cannot run a test.
type UnsupportedError string

func (e UnsupportedError) Error() string { return string(e) }

func (a *Adapter) unsupported(format string, args ...any) error {
	return UnsupportedError(a.Attr.Device + " " + fmt.Sprintf(format, args...))
}

// Allows says why the adapter cannot post transfer, if it cannot.
func (a *Adapter) Allows(transfer wire.Transfer) error {
	segments := a.Attr.MaxRequestSegments
	switch transfer.Kind {
	case wire.Read:
		segments = min(segments, a.Attr.MaxReadSegments)
	case wire.Send:
		segments = min(segments, a.Attr.MaxRecvSegments)
	}
	switch {
	case transfer.Segments > segments:
		return a.unsupported("cannot do %v: its limit of segments is %d", transfer, segments)
	case uint64(transfer.Length()) > a.Attr.MaxMessage:
		return a.unsupported("cannot do %v: its limit is %d bytes", transfer, a.Attr.MaxMessage)
	}
	return nil
}

// Feature is something that not every adapter has. The zero value is none.
type Feature string

// The features.
const (
	Windows      Feature = "RMRs that a send can invalidate"
	SharedQueues Feature = "shared receive queues"
	Immediate    Feature = "immediate data"
	Atomics      Feature = "atomics"
)

// Has says so if the adapter lacks feature.
func (a *Adapter) Has(feature Feature) error {
	has := map[Feature]bool{
		"": true, Windows: a.Attr.ScopeEP, SharedQueues: a.Attr.MaxSRQs > 0,
		Immediate: a.Attr.Immediate, Atomics: a.Attr.Atomics,
	}
	if !has[feature] {
		return a.unsupported("has no %s", feature)
	}
	return nil
}
