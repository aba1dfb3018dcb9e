package ia

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
)

// PZ is a protection zone, and a [dat.Handle] with a consumer context.
// An endpoint, and its peer, can use only the memory that is registered in its zone.
type PZ struct {
	node
	inner   memreg.Zone
	adapter *IA
}

// NewPZ makes a protection zone.
func (a *IA) NewPZ() (*PZ, error) {
	z := &PZ{adapter: a}
	z.inner.Adapter, z.inner.RegionOf = &a.inner, regionOf
	handle.SetInner(z, &z.inner)
	build := func() (err error) {
		z.inner.PD, err = a.inner.Device.AllocPD()
		return err
	}
	if err := a.inner.Tree.Join(z, &z.inner.Member, handle.PZ, build, func() error { return z.inner.PD.Dealloc() }); err != nil {
		return nil, daterr.Wrap("ia.NewPZ", err)
	}
	return z, nil
}

// Adapter returns the adapter that the zone belongs to.
func (z *PZ) Adapter() dat.IA { return z.adapter }

// Close frees the zone. It fails with [dat.ErrInvalidState] while memory, an
// endpoint or an SRQ is in it.
func (z *PZ) Close() error { return daterr.Wrap("ia.PZ.Close", z.inner.Close()) }
