package workq

import (
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/wrid"
)

// spareRequests is how many places a request queue has beyond the application's:
// one for a probe, and one for the invalidation before a bind.
const spareRequests = 2

// MaxDepth returns how many operations an endpoint's queue can hold on a device.
func MaxDepth(attr *device.Attr) int {
	return min(attr.MaxQPDepth, 1<<(wrid.PlaceBits-1)) - spareRequests
}

// MaxSRQDepth returns how many receives an SRQ can hold on a device.
func MaxSRQDepth(attr *device.Attr) int { return min(attr.MaxSRQDepth, wrid.PlaceMask) }

// MaxRequestDepth is MaxDepth for requests of up to so many segments, which take more
// room on some devices.
func MaxRequestDepth(zone *memreg.Zone, segments int) int {
	depth := MaxDepth(zone.Adapter.Attr)
	if pd, ok := zone.PD.(device.DepthLimiter); ok {
		return min(depth, pd.MaxSendDepth(segments)-spareRequests)
	}
	return depth
}
