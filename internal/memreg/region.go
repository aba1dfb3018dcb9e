// Package memreg is registered memory as endpoints see it: zones, regions and
// windows, and the checks that a segment must pass.
package memreg

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
)

// Zone is the inside of a protection zone.
type Zone struct {
	handle.Member
	Adapter *iacore.Adapter
	PD      device.PD
	// RegionOf is handle.Inner, several times faster, for an LMR of the library's own
	// type. It returns nil for an application's type that embeds one, which may not
	// even be comparable.
	RegionOf func(dat.LMR) *Region
}

// Region is the inside of an LMR. Its fields never change.
type Region struct {
	handle.Member
	Zone *Zone
	MR   device.MR
	Extent
	Privileges dat.Privileges
	// DeviceOnly means that the processor cannot read the memory, so it is never inlined.
	DeviceOnly bool
}

// Locate returns the region of a segment that lies within it, in z, with the
// privileges in need.
func (z *Zone) Locate(segment *dat.Segment, need dat.Privileges) (*Region, error) {
	region := z.RegionOf(segment.LMR)
	if region == nil {
		region, _ = handle.Inner[*Region](segment.LMR)
	}
	switch {
	case region.Serves(z, need) && region.Holds(segment):
		return region, nil
	case region == nil || region.Closed():
		return nil, daterr.Refuse(daterr.Caller, dat.ErrInvalidHandle, "a segment's LMR is nil or closed")
	case !region.Holds(segment):
		return nil, daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "a segment of %d bytes at offset %d lies outside its region of %d",
			segment.Length, segment.Offset, region.Length)
	case region.Zone != z:
		return nil, daterr.Refuse(daterr.Caller, dat.ErrProtectionViolation, "a segment's LMR is in another protection zone")
	}
	return nil, daterr.Refuse(daterr.Caller, dat.ErrPrivilegesViolation, "a segment's LMR must be registered with %v", need&^region.Privileges)
}

// Serves reports whether r, which may be nil, is open, is in z and has the privileges in need.
func (r *Region) Serves(z *Zone, need dat.Privileges) bool {
	return r != nil && !r.Closed() && r.Zone == z && r.Privileges&need == need
}

// Extent is a region's memory, as the device names it.
type Extent struct {
	Addr   uint64
	Length int
	LKey   device.Key
}

// Holds reports whether a segment's range lies within r.
func (r Extent) Holds(segment *dat.Segment) bool {
	return uint(segment.Offset) <= uint(r.Length) && uint(segment.Length) <= uint(r.Length-segment.Offset)
}

// SGE describes a segment that r holds. Leave out an empty one, which some adapters
// take to mean 2 GiB.
func (r Extent) SGE(segment *dat.Segment) device.SGE {
	return device.SGE{Addr: r.Addr + uint64(segment.Offset), Length: uint32(segment.Length), LKey: r.LKey}
}
