package ep

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
)

// This file has two short cuts past stage, at a third of the cost, for the commonest
// requests: valid sends and writes of one segment. They refuse nothing, and leave
// anything else to stage.

// plainFlags leaves out the fence, which bears on inlining.
const plainFlags = allFlags &^ dat.CompletionBarrierFence

// fitsPlainly checks the one segment of a send or a write.
func fitsPlainly(r *dat.Request, region *memreg.Region, most uint32) bool {
	s := &r.Segments[0]
	return uint(s.Length-1) < uint(most) && region.Holds(s.Offset, s.Length) && (s.Length <= r.Remote.Length || r.Op == dat.OpSend)
}

// postOne is post for a send or a write with no operands.
func (q *requestQueue) postOne(op string, r *dat.Request, opcode device.Opcode) error {
	q.mu.Lock()
	head, zone := q.head.Load(), q.setup.zone
	var region *memreg.Region
	if q.refusal == nil && len(r.Segments) == 1 && r.Flags&^plainFlags == 0 && int(head-q.tail.Load()) < q.setup.MaxRequests {
		region = zone.RegionOf(r.Segments[0].LMR)
	}
	if !region.Serves(zone, dat.LocalRead) || !fitsPlainly(r, region, zone.Adapter.Attr.MaxMessage) {
		q.mu.Unlock()
		_, err := q.post(op, []dat.Request{*r})
		return err
	}
	length := uint32(r.Segments[0].Length)
	sge, wr, s := &q.one.sge[0], &q.one.wr[0], q.at(head)
	sge.Addr, sge.Length, sge.LKey = region.Addr+uint64(r.Segments[0].Offset), length, region.LKey
	wr.ID, wr.RemoteAddr, wr.RKey, wr.Opcode, wr.NumSGE = q.tag.ID(head), r.Remote.Addr, device.Key(r.Remote.Key), opcode, 1
	s.cookie, s.length, s.op = r.Cookie, length, r.Op
	if s.flags, wr.Flags = q.signal(r.Flags); length <= q.inline {
		wr.Flags |= device.SendInline
	}
	_, err := q.submit(head, q.one.wr[:], q.one.sge[:])
	if err == nil {
		q.posted[r.Op].add(length)
	} else {
		err = daterr.Wrap(op, err)
	}
	q.mu.Unlock()
	return err
}

// stagePlain stages the first requests that are of one kind and in one region, and
// returns how many. Each loop does little, so that its values stay in registers.
func (q *requestQueue) stagePlain(requests []dat.Request, head uint32) int {
	if len(requests) == 0 || len(requests[0].Segments) != 1 {
		return 0
	}
	op, opcode := requests[0].Op, device.OpSend
	if op == dat.OpWrite {
		opcode = device.OpWrite
	} else if op != dat.OpSend {
		return 0
	}
	zone := q.setup.zone
	region := zone.RegionOf(requests[0].Segments[0].LMR)
	if !region.Serves(zone, dat.LocalRead) {
		return 0
	}
	slots := q.from(head)
	requests = inOneRegion(requests[:min(len(requests), len(slots))])
	sges := slices.Grow(q.sges, len(requests))[:len(requests)]
	n := locatePlain(sges, requests, op, region)
	sges, requests, slots = sges[:n], requests[:n], slots[:n]
	q.sges = sges

	wrs, id, total := q.wrs[:n], q.tag.ID(head), uint64(0)
	for i := range requests {
		r, wr, s := &requests[i], &wrs[i], &slots[i]
		length := sges[i].Length
		total += uint64(length)
		s.cookie, s.length, s.op = r.Cookie, length, op
		wr.ID, wr.RemoteAddr, wr.RKey, wr.Imm = id+device.WRID(i), r.Remote.Addr, device.Key(r.Remote.Key), 0
		wr.Opcode, wr.NumSGE = opcode, 1
		kept, flags := signalled, device.SendSignaled
		if r.Flags == dat.CompletionDefault {
			q.unsignalled = 0
		} else {
			kept, flags = q.signal(r.Flags)
		}
		if length <= q.inline {
			flags |= device.SendInline
		}
		s.flags, wr.Flags = kept, flags
	}
	q.posted[op].Ops += uint64(n)
	q.posted[op].Bytes += total
	return n
}

// inOneRegion returns the first requests that have one segment, in the first's region.
func inOneRegion(requests []dat.Request) []dat.Request {
	lmr := requests[0].Segments[0].LMR
	for i := 1; i < len(requests); i++ {
		if segments := requests[i].Segments; len(segments) != 1 || segments[0].LMR != lmr {
			return requests[:i]
		}
	}
	return requests
}

// locatePlain fills in sges for the first requests that are plain, and returns how many.
func locatePlain(sges []device.SGE, requests []dat.Request, op dat.Op, region *memreg.Region) int {
	most := region.Zone.Adapter.Attr.MaxMessage
	sges = sges[:len(requests)]
	for i := range requests {
		r := &requests[i]
		if r.Op != op || r.Flags&^plainFlags != 0 || r.Immediate != 0 || r.Invalidate != 0 || !fitsPlainly(r, region, most) {
			return i
		}
		sge := &sges[i]
		sge.Addr, sge.Length, sge.LKey = region.Addr+uint64(r.Segments[0].Offset), uint32(r.Segments[0].Length), region.LKey
	}
	return len(requests)
}
