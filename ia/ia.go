// Package ia opens DAT interface adapters, and has what is made directly on one:
// protection zones, registered memory and service points.
//
// [Open] takes the adapter's name. "soft" is an iWARP device inside the process,
// which works on any machine; [List] shows the others. Then [IA.NewPZ] makes a zone
// in which to register memory and make endpoints, and [IA.Listen] waits for peers.
// [IA.Close] ends everything that was made from the adapter.
package ia

import (
	"errors"
	"net/netip"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/spi"
)

type node = handle.Node

// IA is an open interface adapter. As a [dat.Handle] it has a consumer context.
type IA struct {
	node
	inner      iacore.Adapter
	attributes Attributes
	async      *evd.EVD
	opened     time.Time
	counters   counters
}

// start builds an adapter on dev, and closes that if it fails.
func start(name string, dev device.Device, config Config) (*IA, error) {
	a := &IA{opened: time.Now()}
	a.inner.Device, a.inner.Attr = dev, dev.Attr()
	a.inner.Inline, a.inner.Log = max(config.MaxInline, 0), config.Logger
	a.attributes = attributesOf(name, config.Provider, dev.Attr())
	a.inner.Tree.Open()
	handle.SetInner(a, &a.inner)

	var err error
	if a.async, err = evd.New(a, evd.Config{Length: config.AsyncLength}); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	a.inner.Async, _ = handle.Inner[spi.Dispatcher](a.async)

	provider, _ := handle.Inner[spi.Provider](config.Provider) // resolve has checked it
	if a.inner.CM, err = provider.Start(dev, config.Logger, a.report); err != nil {
		return nil, daterr.Refuse(opOpen, dat.ErrInvalidParameter, "%w", errors.Join(err, dev.Close()))
	}
	a.attributes.MaxRejectData = a.inner.CM.MaxRejectData()
	return a, nil
}

// report turns a device's event into an asynchronous one.
func (a *IA) report(event device.Event) {
	switch event.Kind {
	case device.SRQLimit:
		a.inner.ReportSRQ(event.SRQ, dat.Event{Number: dat.AsyncLowWatermark})
		return
	case device.SRQError:
		a.inner.ReportSRQ(event.SRQ, dat.Event{Number: dat.AsyncProviderError, Err: describe(event)})
	case device.DeviceRemoval, device.AddrChange:
		a.inner.Async.Post(dat.Event{Number: dat.AsyncIACatastrophic, Source: a, Err: describe(event)})
	default:
		a.inner.Async.Post(dat.Event{Number: dat.AsyncProviderError, Source: a, Err: describe(event)})
	}
	a.counters.asyncErrors.Add(1)
}

func describe(event device.Event) error {
	if event.Err != nil {
		return event.Err
	}
	return errors.New(event.Kind.String())
}

// Name returns the name that the adapter was opened by or, for "auto", the one that
// was chosen.
func (a *IA) Name() string { return a.attributes.Name }

// Addr returns the adapter's address, which is unspecified if it uses them all.
func (a *IA) Addr() netip.Addr { return a.attributes.Addr }

// AsyncEVD returns the EVD for errors and warnings that belong to no operation,
// such as [dat.AsyncIACatastrophic]. It is closed with the adapter. It need not be
// read: when full, it drops [dat.AsyncEPBroken] and the overflows of other EVDs, and
// nothing else. It takes every stream, so a program can have all of its events there.
func (a *IA) AsyncEVD() *evd.EVD { return a.async }

// Close is DAT's abrupt close. It closes everything that was made from the adapter,
// as each handle's own Close would. Waiters get [dat.ErrAbort], and all registered
// memory is ordinary memory again. It waits for no peer, except that the embedded
// device gives its peers up to two seconds to read what has already completed.
func (a *IA) Close() error { return a.close("ia.Close", -1) }

// CloseGraceful is DAT's graceful close. It fails with [dat.ErrInvalidState], and
// changes nothing, if anything made from the adapter is still open.
func (a *IA) CloseGraceful() error {
	const asyncEVD = 1
	return a.close("ia.CloseGraceful", asyncEVD)
}

func (a *IA) close(op string, maxOpen int) error {
	if err := a.inner.Tree.Seal(maxOpen); err != nil {
		return daterr.Wrap(op, err)
	}
	return daterr.Wrap(op, errors.Join(a.inner.Tree.Clear(), a.inner.CM.Close()))
}
