package ia

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/memreg"
)

const remotePrivileges = dat.RemoteRead | dat.RemoteWrite | dat.RemoteAtomic

// LMR is a local memory region, and a [dat.Handle] with a consumer context. It is
// a slice that the device may use.
type LMR struct {
	node
	inner memreg.Region
	zone  *PZ
	buf   []byte
	rkey  dat.RemoteKey
}

func regionOf(lmr dat.LMR) *memreg.Region {
	if m, ok := lmr.(*LMR); ok && m != nil {
		return &m.inner
	}
	return nil
}

// Register lets the device use buf, with the given privileges, until the region is
// closed. The region keeps buf alive and in place meanwhile, and it stays the
// caller's to read and write whenever no operation is using it. Memory that the
// caller mapped must stay mapped. On a real adapter this call is slow and counts
// against the locked-memory limit, so register once and reuse.
func (z *PZ) Register(buf []byte, privileges dat.Privileges) (*LMR, error) {
	const op = "ia.PZ.Register"
	if z.inner.Closed() {
		return nil, daterr.Closed(op)
	}
	adapter := z.inner.Adapter
	if len(buf) == 0 || uint64(len(buf)) > adapter.Attr.MaxMRSize {
		return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "the slice has %d bytes; a region has 1 to %d", len(buf), adapter.Attr.MaxMRSize)
	}
	if privileges&dat.ReadTarget != 0 {
		privileges = privileges&^dat.ReadTarget | adapter.ReadTarget()
	}
	access, err := deviceAccess(op, adapter, privileges, dat.LocalAccess|remotePrivileges)
	if err != nil {
		return nil, err
	}
	if privileges&(dat.LocalWrite|dat.RemoteWrite|dat.RemoteAtomic) != 0 {
		access |= device.AccessLocalWrite
	}
	if adapter.Attr.Caps&(device.CapWindowType1|device.CapWindowType2) != 0 {
		access |= device.AccessBindWindow
	}
	m := &LMR{zone: z, buf: buf}
	region := &m.inner
	region.Zone, region.Length, region.Privileges = &z.inner, len(buf), privileges
	handle.SetInner(m, region)
	build := func() (err error) {
		if region.MR, err = z.inner.PD.Register(buf, access); err != nil {
			return err
		}
		region.Addr, region.LKey, m.rkey = region.MR.Addr(), region.MR.LKey(), dat.RemoteKey(region.MR.RKey())
		return nil
	}
	if err := adapter.Tree.Join(&region.Member, handle.LMR, build, func() error { return region.MR.Deregister() }, &z.inner.Member); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return m, nil
}

// deviceAccess checks privileges, and returns the remote ones as the device's.
func deviceAccess(op string, adapter *iacore.Adapter, privileges, allowed dat.Privileges) (access device.Access, err error) {
	if extra := privileges &^ allowed; extra != 0 {
		return 0, daterr.Refuse(op, dat.ErrInvalidParameter, "%v cannot be granted here", extra)
	}
	if privileges&dat.RemoteRead != 0 {
		access |= device.AccessRemoteRead
	}
	if privileges&dat.RemoteWrite != 0 {
		access |= device.AccessRemoteWrite
	}
	if privileges&dat.RemoteAtomic != 0 {
		access |= device.AccessRemoteAtomic
		err = adapter.Require(op, device.CapAtomics, "atomics")
	}
	return access, err
}

// Close deregisters the region. Once it returns, neither the device nor a peer can
// touch the slice, and an operation that still needs it fails and breaks its
// connection. Close fails with [dat.ErrInvalidState] while an RMR is bound to it.
func (m *LMR) Close() error { return daterr.Wrap("ia.LMR.Close", m.inner.Close()) }

// Bytes returns the slice that was registered.
func (m *LMR) Bytes() []byte { return m.buf }

// Segment names length bytes of the region, from offset, for a post.
func (m *LMR) Segment(offset, length int) dat.Segment {
	return dat.Segment{LMR: m, Offset: offset, Length: length}
}

// All names the whole region, for a post.
func (m *LMR) All() dat.Segment { return m.Segment(0, len(m.buf)) }

// Remote returns what a peer needs to use the whole region, as far as its remote
// privileges allow. To grant only a part, bind an [RMR].
func (m *LMR) Remote() dat.Remote {
	return dat.Remote{Addr: m.inner.Addr, Length: len(m.buf), Key: m.rkey}
}

// LMRParam describes a local memory region.
type LMRParam struct {
	Zone       *PZ
	Privileges dat.Privileges
	Remote     dat.Remote
}

// Query describes the region.
func (m *LMR) Query() (LMRParam, error) {
	if m.inner.Closed() {
		return LMRParam{}, daterr.Closed("ia.LMR.Query")
	}
	return LMRParam{Zone: m.zone, Privileges: m.inner.Privileges, Remote: m.Remote()}, nil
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
