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
