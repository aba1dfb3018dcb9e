package spi

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
)

// Region is the inside of an LMR. Its fields never change.
type Region struct {
	handle.Member
	Zone       *Zone
	MR         device.MR
	Addr       uint64
	Length     int
	LKey       device.Key
	Privileges dat.Privileges
}

// Locate returns the region of a segment that lies within it, in z, with the
// privileges in need.
func (z *Zone) Locate(op string, segment *dat.Segment, need dat.Privileges) (*Region, error) {
	region := z.RegionOf(segment.LMR)
	if region == nil {
		region, _ = handle.Inner[*Region](segment.LMR)
	}
	switch {
	case region == nil || region.Closed():
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "a segment's LMR is nil or closed")
	case !region.Holds(segment.Offset, segment.Length):
		return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "a segment of %d bytes at offset %d lies outside its region of %d",
			segment.Length, segment.Offset, region.Length)
	case region.Zone != z:
		return nil, daterr.Refuse(op, dat.ErrProtectionViolation, "a segment's LMR is in another protection zone")
	case region.Privileges&need != need:
		return nil, daterr.Refuse(op, dat.ErrPrivilegesViolation, "a segment's LMR must be registered with %v", need&^region.Privileges)
	}
	return region, nil
}

// Serves reports whether z's Locate would accept any segment within r.
func (r *Region) Serves(z *Zone, need dat.Privileges) bool {
	return r != nil && !r.Closed() && r.Zone == z && r.Privileges&need == need
}

// Holds reports whether the range lies within r.
func (r *Region) Holds(offset, length int) bool {
	return uint(offset) <= uint(r.Length) && uint(length) <= uint(r.Length-offset)
}

// Window is the inside of an RMR.
type Window interface {
	// Bind posts a bind, or an unbind if the segment is empty. The queue calls
	// settle once, when the request completes or is flushed.
	Bind(op string, request BindRequest) (remote dat.Remote, settle func(ok bool), err error)
	// Invalidated records that the peer unbound key.
	Invalidated(key device.Key)
	// Revoke unbinds the window if it still depends on b.
	Revoke(b *Binder)
}

// BindRequest is two places on a request queue, and what to bind with them.
type BindRequest struct {
	Zone   *Zone
	Binder *Binder
	// Spare is for an unsignalled request before the one named ID, if need be.
	Spare, ID  device.WRID
	Flags      device.SendFlags
	Segment    dat.Segment
	Privileges dat.Privileges
}

// Binder is a queue pair, and the windows that serve it alone.
type Binder struct {
	QP device.QP

	mu      sync.Mutex // a leaf
	windows map[device.Key]Window
}

// Add records that w is bound with key.
func (b *Binder) Add(key device.Key, w Window) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.windows == nil {
		b.windows = make(map[device.Key]Window)
	}
	b.windows[key] = w
}

// Remove undoes Add.
func (b *Binder) Remove(key device.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.windows, key)
}

// Invalidated tells the window with key that the peer unbound it.
func (b *Binder) Invalidated(key device.Key) {
	b.mu.Lock()
	w := b.windows[key]
	b.mu.Unlock()
	if w != nil {
		w.Invalidated(key)
	}
}

// RevokeAll unbinds every window. A bound one would keep the queue pair alive.
func (b *Binder) RevokeAll() {
	b.mu.Lock()
	windows := slices.Collect(maps.Values(b.windows))
	b.mu.Unlock()
	for _, w := range windows {
		w.Revoke(b)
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
