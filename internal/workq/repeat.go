package workq

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
)

// A batch is mostly one request over and over, with other cookies and addresses. A repeat
// inherits what stage decided for the first, at little more than half the cost. This file
// has no rule of its own: a request that differs in any other way goes to stage.

// isRepeat leaves the region to be compared, which takes a call.
func isRepeat(first, r *dat.Request) bool {
	return len(r.Segments) == 1 && r.Op == first.Op && r.Flags == first.Flags &&
		r.Segments[0].Length == first.Segments[0].Length && !hasOperands(r)
}

// stageRepeats follows the staging of requests[0] at place, into wrs[0]. It stages the
// repeats that come next, up to the ring's end, and returns how many.
func (q *Requests) stageRepeats(requests []dat.Request, wrs []device.SendWR, place uint32) int {
	first := &requests[0]
	if wrs[0].NumSGE != 1 || !isRepeat(first, first) || !isRepeat(first, &requests[1]) {
		return 0
	}
	region := q.zone.RegionOf(first.Segments[0].LMR)
	if region == nil {
		return 0 // the application's own type, which may not be comparable
	}
	slots := q.from(place)
	n := countRepeats(requests[:min(len(requests), len(slots))])
	sges := slices.Grow(q.sges, n)
	n = locateRepeats(sges[len(sges):][:n], requests[1:], region.Extent)
	q.sges = sges[:len(sges)+n]

	// The first may have been left unsignalled, which a repeat does not inherit.
	wr, s := wrs[0], slots[0]
	wr.Flags |= device.SendSignaled
	s.Flags &^= unsignalled
	requests, wrs, slots = requests[1:][:n], wrs[1:][:n], slots[1:][:n]
	fillRepeats(wrs, slots, requests, &wr, s)
	if s.Flags&suppressed != 0 {
		for i := range slots {
			q.signal(&slots[i], &wrs[i])
		}
	}
	posted := &q.operations[first.Op].posted
	posted.Ops += uint64(n)
	posted.Bytes += uint64(n) * uint64(s.Length)
	return n
}

// Each of these loops does little and stands alone, so that its values stay in registers.

func countRepeats(requests []dat.Request) int {
	first := &requests[0]
	lmr := first.Segments[0].LMR
	for i := 1; i < len(requests); i++ {
		if r := &requests[i]; !isRepeat(first, r) || r.Segments[0].LMR != lmr {
			return i - 1
		}
	}
	return len(requests) - 1
}

// locateRepeats fills sges, or stops at a request that stage will refuse.
func locateRepeats(sges []device.SGE, requests []dat.Request, extent memreg.Extent) int {
	requests = requests[:len(sges)]
	for i := range requests {
		r := &requests[i]
		segment := &r.Segments[0]
		if !extent.Holds(segment) || !fitsRemote(r, uint64(segment.Length)) {
			return i
		}
		sges[i] = extent.SGE(segment)
	}
	return len(requests)
}

func fillRepeats(wrs []device.SendWR, slots []slot, requests []dat.Request, like *device.SendWR, s slot) {
	wrs, slots = wrs[:len(requests)], slots[:len(requests)]
	id, opcode, flags := like.ID, like.Opcode, like.Flags
	for i := range requests {
		r, wr := &requests[i], &wrs[i]
		id++
		s.Cookie = r.Cookie
		wr.ID, wr.RemoteAddr, wr.RKey = id, r.Remote.Addr, device.Key(r.Remote.Key)
		wr.Imm, wr.NumSGE, wr.Opcode, wr.Flags = 0, 1, opcode, flags
		slots[i] = s
	}
}
