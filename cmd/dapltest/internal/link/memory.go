package link

import (
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

const (
	// Small buffers share a region of this size, because registering is slow.
	sharedRegionSize = 32 << 10
	largestShared    = sharedRegionSize / 8
	cacheLine        = 64
	heapPage         = 8 << 10
)

// EndpointFootprint bounds the memory of an endpoint: its queues, what an embedded
// device buffers for it, and its share of a group.
const EndpointFootprint = 256 << 10

// Footprint bounds the memory that a buffer of size bytes takes. Go rounds a small
// one up by at most an eighth, and a large one to its pages.
func Footprint(size int) int64 { return int64(size) + heapPage }

// Register returns a new region of size bytes, which the group owns.
func (g *Group) Register(size int, privileges dat.Privileges) (*ia.LMR, error) {
	memory, err := cli.Allocate(size)
	if err != nil {
		return nil, err
	}
	region, err := g.Zone.Register(memory, privileges)
	if err != nil {
		return nil, err
	}
	g.Own(region)
	return region, nil
}

// Expose returns size bytes in a region of their own, on which peers have access.
func (g *Group) Expose(size int, access dat.Privileges) (dat.Segment, dat.Remote, error) {
	region, err := g.Register(max(size, 1), dat.LocalAccess|access) // no region can be empty
	if err != nil {
		return dat.Segment{}, dat.Remote{}, err
	}
	return region.Segment(0, size), region.Remote(), nil
}

// Buffer returns size bytes that no peer can reach.
func (g *Group) Buffer(size int) (dat.Segment, error) {
	if size > largestShared {
		segment, _, err := g.Expose(size, 0)
		return segment, err
	}
	taken := (size/cacheLine + 1) * cacheLine
	if g.unused.Length < taken {
		var err error
		g.unused, err = g.Buffer(sharedRegionSize)
		if err != nil {
			return dat.Segment{}, err
		}
	}
	segment := dat.Segment{LMR: g.unused.LMR, Offset: g.unused.Offset, Length: size}
	g.unused.Offset += taken
	g.unused.Length -= taken
	return segment, nil
}

// bufferFor returns the local memory of an operation.
func (g *Group) bufferFor(op dat.Op, size int) (dat.Segment, error) {
	if op == dat.OpRead {
		segment, _, err := g.Expose(size, dat.ReadTarget)
		return segment, err
	}
	return g.Buffer(size)
}

// Scatter returns the local segments of a transfer. They lie backwards in memory, so
// that a device which took them for one run would fail validation.
func (g *Group) Scatter(transfer wire.Transfer) ([]dat.Segment, error) {
	size, count := transfer.SegmentSize, transfer.Segments
	whole, err := g.bufferFor(transfer.Kind.Op(), size*count)
	if err != nil {
		return nil, err
	}
	segments := make([]dat.Segment, count)
	for i := range segments {
		segments[i] = dat.Segment{LMR: whole.LMR, Offset: whole.Offset + (count-1-i)*size, Length: size}
	}
	return segments, nil
}
