package ia

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/memreg"
)

// LMR is a local memory region, and a [dat.Handle] with a consumer context. It is
// a slice that the device may use.
type LMR struct {
	node
	inner   memreg.Region
	zone    *PZ
	buf     []byte // nil for a dma-buf
	options RegisterOptions
	rkey    dat.RemoteKey
}

func regionOf(lmr dat.LMR) *memreg.Region {
	if m, ok := lmr.(*LMR); ok && m != nil {
		return &m.inner
	}
	return nil
}

// Close deregisters the region. Once it returns, neither the device nor a peer can
// touch the slice, and an operation that still needs it fails and breaks its
// connection. Close fails with [dat.ErrInvalidState] while an RMR is bound to it.
//
// On Linux's soft iWARP this holds only for a peer's RDMA writes: a receive or an RDMA
// read that is under way, in either direction, may run on to its end.
func (m *LMR) Close() error { return daterr.Wrap("ia.LMR.Close", m.inner.Close()) }

// Bytes returns the slice that was registered, or nil for a dma-buf.
func (m *LMR) Bytes() []byte { return m.buf }

// Segment names length bytes of the region, from offset, for a post.
func (m *LMR) Segment(offset, length int) dat.Segment {
	return dat.Segment{LMR: m, Offset: offset, Length: length}
}

// All names the whole region, for a post.
func (m *LMR) All() dat.Segment { return m.Segment(0, m.inner.Length) }

// Remote returns what a peer needs to use the whole region, as far as its remote
// privileges allow. To grant only a part, bind an [RMR].
func (m *LMR) Remote() dat.Remote {
	return dat.Remote{Addr: m.inner.Addr, Length: m.inner.Length, Key: m.rkey}
}

// LMRParam describes a local memory region.
type LMRParam struct {
	Zone       *PZ
	Privileges dat.Privileges
	Remote     dat.Remote
	Options    RegisterOptions
}

// Query describes the region.
func (m *LMR) Query() (LMRParam, error) {
	if m.inner.Closed() {
		return LMRParam{}, daterr.Closed("ia.LMR.Query")
	}
	return LMRParam{Zone: m.zone, Privileges: m.inner.Privileges, Remote: m.Remote(), Options: m.options}, nil
}

// Sync is DAT's pair of calls that make memory coherent before a peer reads it and
// after a peer wrote it. Every supported system is coherent already, so it only
// checks that the segments lie in open regions of the zone.
func (z *PZ) Sync(segments ...dat.Segment) error {
	const op = "ia.PZ.Sync"
	if z.inner.Closed() {
		return daterr.Closed(op)
	}
	for i := range segments {
		if _, err := z.inner.Locate(&segments[i], 0); err != nil {
			return daterr.Wrap(op, err)
		}
	}
	return nil
}
