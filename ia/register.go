package ia

import (
	"errors"
	"fmt"
	"math"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
)

const remotePrivileges = dat.RemoteRead | dat.RemoteWrite | dat.RemoteAtomic

// RegisterOptions tune a region on a real adapter. One that [Attributes] do not offer is
// refused with [dat.ErrModelNotSupported].
type RegisterOptions struct {
	// RelaxedOrdering lets the bus reorder the adapter's writes to the region, which is
	// faster on some machines. A completion still follows all of its bytes.
	RelaxedOrdering bool
	// OnDemand has pages brought in as the adapter needs them. They are not locked, and
	// the first use of each is slow.
	OnDemand bool
}

// Register lets the device use buf, with the given privileges, until the region is
// closed. The region keeps buf alive and in place meanwhile, and it stays the
// caller's to read and write whenever no operation is using it. Memory that the
// caller mapped must stay mapped. On a real adapter this call is slow and counts
// against the locked-memory limit, so register once and reuse.
//
// A read-only mapping can be registered, with no privilege to write. A real adapter
// binds no RMR to it.
func (z *PZ) Register(buf []byte, privileges dat.Privileges) (*LMR, error) {
	m, err := z.registerSlice(buf, privileges, RegisterOptions{})
	return m, daterr.Wrap("ia.PZ.Register", err)
}

// RegisterWith is [PZ.Register] with options.
func (z *PZ) RegisterWith(buf []byte, privileges dat.Privileges, options RegisterOptions) (*LMR, error) {
	m, err := z.registerSlice(buf, privileges, options)
	return m, daterr.Wrap("ia.PZ.RegisterWith", err)
}

func (z *PZ) registerSlice(buf []byte, privileges dat.Privileges, options RegisterOptions) (*LMR, error) {
	m := &LMR{buf: buf, options: options}
	return z.register(m, len(buf), privileges, func(access device.Access) (device.MR, error) {
		return z.inner.PD.Register(buf, access)
	})
}

// RegisterDMABuf registers length bytes of a Linux dma-buf, from offset, which is how a
// GPU's memory is registered. The descriptor stays the caller's, and may be closed at
// once. The region has no bytes in Go, so its Bytes is nil and nothing is sent inline from
// it. A device that cannot do this gives [dat.ErrModelNotSupported], as does OnDemand.
func (z *PZ) RegisterDMABuf(fd int, offset uint64, length int, privileges dat.Privileges, options RegisterOptions) (*LMR, error) {
	m := &LMR{options: options}
	m.inner.DeviceOnly = true
	m, err := z.register(m, length, privileges, func(access device.Access) (device.MR, error) {
		pd, ok := z.inner.PD.(device.DMABufPD)
		switch {
		case !ok:
			return nil, fmt.Errorf("device %s cannot register a dma-buf: %w", z.inner.Adapter.Attr.Name, errors.ErrUnsupported)
		case options.OnDemand:
			return nil, fmt.Errorf("a dma-buf's exporter does its paging, so leave OnDemand off: %w", errors.ErrUnsupported)
		case fd < 0 || fd > math.MaxInt32:
			return nil, daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%d is not a descriptor", fd)
		case offset > math.MaxUint64-uint64(length):
			return nil, daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%d bytes at offset %d lie outside any dma-buf", length, offset)
		}
		return pd.RegisterDMABuf(fd, offset, length, access)
	})
	return m, daterr.Wrap("ia.PZ.RegisterDMABuf", err)
}

// register checks the arguments, and completes m with what makeMR returns.
func (z *PZ) register(m *LMR, length int, privileges dat.Privileges, makeMR func(device.Access) (device.MR, error)) (*LMR, error) {
	if z.inner.Closed() {
		return nil, handle.ErrClosed
	}
	adapter := z.inner.Adapter
	if length <= 0 || uint64(length) > adapter.Attr.MaxMRSize {
		return nil, daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%d bytes, but a region has 1 to %d", length, adapter.Attr.MaxMRSize)
	}
	if privileges&dat.ReadTarget != 0 {
		privileges = privileges&^dat.ReadTarget | adapter.ReadTarget()
	}
	access, err := regionAccess(adapter, privileges, m.options)
	if err != nil {
		return nil, err
	}
	region, registered := &m.inner, &z.adapter.counters.registeredBytes
	m.zone, region.Zone, region.Length, region.Privileges = z, &z.inner, length, privileges
	handle.SetInner(m, region)
	build := func() error {
		mr, err := makeMR(access)
		if err != nil {
			return err
		}
		region.MR, region.Addr, region.LKey, m.rkey = mr, mr.Addr(), mr.LKey(), dat.RemoteKey(mr.RKey())
		registered.Add(int64(length))
		return nil
	}
	destroy := func() error {
		registered.Add(-int64(length))
		return region.MR.Deregister()
	}
	if err := adapter.Tree.Join(m, &region.Member, handle.LMR, build, destroy, &z.inner.Member); err != nil {
		return nil, err
	}
	return m, nil
}

// regionAccess checks a region's privileges and options, and returns them as the device's.
func regionAccess(adapter *iacore.Adapter, privileges dat.Privileges, options RegisterOptions) (device.Access, error) {
	access, err := remoteAccess(adapter, privileges&^dat.LocalAccess)
	if privileges&(dat.LocalWrite|dat.RemoteWrite|dat.RemoteAtomic) != 0 {
		access |= device.AccessLocalWrite
	}
	if adapter.Attr.Caps&(device.CapWindowType1|device.CapWindowType2) != 0 {
		access |= device.AccessBindWindow
	}
	if err == nil && options.RelaxedOrdering {
		access |= device.AccessRelaxedOrdering
		err = adapter.Require(daterr.Caller, device.CapRelaxedOrdering, "relaxed ordering")
	}
	if err == nil && options.OnDemand {
		access |= device.AccessOnDemand
		err = adapter.Require(daterr.Caller, device.CapOnDemand, "on-demand paging")
	}
	return access, err
}

// remoteAccess checks remote privileges, and returns them as the device's.
func remoteAccess(adapter *iacore.Adapter, privileges dat.Privileges) (access device.Access, err error) {
	if extra := privileges &^ remotePrivileges; extra != 0 {
		return 0, daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%v cannot be granted here", extra)
	}
	if privileges&dat.RemoteRead != 0 {
		access |= device.AccessRemoteRead
	}
	if privileges&dat.RemoteWrite != 0 {
		access |= device.AccessRemoteWrite
	}
	if privileges&dat.RemoteAtomic != 0 {
		access |= device.AccessRemoteAtomic
		err = adapter.Require(daterr.Caller, device.CapAtomics, "atomics")
	}
	return access, err
}
