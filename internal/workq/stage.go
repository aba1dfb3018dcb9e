package workq

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
)

// This file has the rules of a post. Staging checks an operation and writes its work
// request, which is done in place: copying a struct that was just written stalls the
// processor.

const (
	lastRequestOp = dat.OpCompareSwap
	atomicSize    = 8
	// maxUnsignalled bounds the wait of a graceful disconnect, which allows time for each
	// request that it cannot see going.
	maxUnsignalled = 31
)

// limits are what the segments of an operation must keep to.
type limits struct {
	need        dat.Privileges
	maxSegments int
	maxLength   uint64
}

// gather checks the segments of a request or a receive, and appends to sges those that
// are not empty. It returns their length, and whether any has no bytes in this process.
func (l *limits) gather(zone *memreg.Zone, segments []dat.Segment, sges *[]device.SGE) (length uint64, deviceOnly bool, err error) {
	if len(segments) > l.maxSegments {
		return 0, false, l.tooScattered(segments)
	}
	for i := range segments {
		segment := &segments[i]
		region := zone.RegionOf(segment.LMR)
		if !region.Serves(zone, l.need) || !region.Holds(segment) {
			// Locate says why, or finds the region inside a type of the application's.
			region, err = zone.Locate(segment, l.need)
			if err != nil {
				return 0, false, err
			}
		}
		if segment.Length > 0 {
			*sges = append(*sges, region.SGE(segment))
			length += uint64(segment.Length)
		}
		deviceOnly = deviceOnly || region.DeviceOnly
	}
	if length > l.maxLength {
		return 0, false, l.tooLong(length)
	}
	return length, deviceOnly, nil
}

func (l *limits) tooScattered(segments []dat.Segment) error {
	return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%d segments, but the limit here is %d", len(segments), l.maxSegments)
}

func (l *limits) tooLong(length uint64) error {
	return daterr.Refuse(daterr.Caller, dat.ErrLength, "%d bytes, but one operation moves at most %d", length, l.maxLength)
}

// operation is one kind of request on one connection.
type operation struct {
	limits
	opcode    device.Opcode
	maxInline uint32
	posted    Tally
}

// setOperations describes the operations for a new queue pair, and keeps their tallies.
func (q *Requests) setOperations(maxInline int) {
	adapter := q.pair.adapter
	set := func(op dat.Op, opcode device.Opcode, need dat.Privileges, maxSegments, maxInline int) {
		o := &q.operations[op]
		o.limits = limits{need, maxSegments, uint64(adapter.Attr.MaxMessage)}
		o.opcode, o.maxInline = opcode, uint32(maxInline)
	}
	set(dat.OpSend, device.OpSend, dat.LocalRead, q.MaxSegments, maxInline)
	set(dat.OpWrite, device.OpWrite, dat.LocalRead, q.MaxSegments, maxInline)
	set(dat.OpWriteImmediate, device.OpWriteImm, dat.LocalRead, q.MaxSegments, maxInline)
	set(dat.OpRead, device.OpRead, adapter.ReadTarget(), min(q.MaxSegments, adapter.Attr.MaxReadSGE), 0)
	set(dat.OpFetchAdd, device.OpFetchAdd, dat.LocalWrite, 1, 0)
	set(dat.OpCompareSwap, device.OpCompareSwap, dat.LocalWrite, 1, 0)
}

func (o *operation) inlines(length uint64) bool { return length-1 < uint64(o.maxInline) }

func fitsRemote(r *dat.Request, length uint64) bool {
	return int64(length) <= int64(r.Remote.Length) || r.Op == dat.OpSend
}

// hasOperands reports whether r has more to it than its segments and the remote memory.
func hasOperands(r *dat.Request) bool {
	return r.Immediate|uint32(r.Invalidate) != 0 || r.Op > dat.OpRead
}

// stage checks a request, and prepares its slot, its work request and its SGEs.
func (q *Requests) stage(r *dat.Request, wr *device.SendWR, place uint32) error {
	if r.Flags > allFlags {
		return unknownFlags(r.Flags)
	}
	if r.Op > lastRequestOp {
		return unknownOp(r.Op)
	}
	o, s, flags := &q.operations[r.Op], q.at(place), flagTable[r.Flags]
	s.Cookie, s.Op, s.Flags = r.Cookie, r.Op, flags.slot
	wr.ID, wr.RemoteAddr, wr.RKey = q.tag.ID(place), r.Remote.Addr, device.Key(r.Remote.Key)
	wr.Imm, wr.Opcode, wr.Flags = 0, o.opcode, flags.device
	if r.Op == dat.OpRead || hasOperands(r) {
		if err := q.stageOperands(r, wr); err != nil {
			return err
		}
	}
	first := len(q.sges)
	length, deviceOnly, err := o.gather(q.zone, r.Segments, &q.sges)
	if err != nil {
		return err
	}
	wr.NumSGE = uint16(len(q.sges) - first)
	if !fitsRemote(r, length) {
		return daterr.Refuse(daterr.Caller, dat.ErrLength, "the segments hold %d bytes, but the remote buffer only %d", length, r.Remote.Length)
	}
	if deviceOnly || !o.inlines(length) {
		wr.Flags &^= device.SendInline
	}
	s.Length = uint32(length)
	o.posted.add(uint32(length))
	q.signal(s, wr)
	return nil
}

// signal leaves a suppressed request unsignalled if it can. Queues complete in order, so one
// completion now and then is enough to retire the requests before it.
func (q *Requests) signal(s *slot, wr *device.SendWR) {
	if s.Flags&suppressed != 0 && 2*(q.unsignalled+1) < q.Depth && q.unsignalled < maxUnsignalled {
		q.unsignalled++
		s.Flags |= unsignalled
		wr.Flags &^= device.SendSignaled
	} else {
		q.unsignalled = 0
	}
}

// stageOperands deals with what only some operations have, or not every device or peer allows.
func (q *Requests) stageOperands(r *dat.Request, wr *device.SendWR) error {
	if r.Immediate != 0 && r.Op != dat.OpWriteImmediate || r.Invalidate != 0 && r.Op != dat.OpSend {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "Immediate goes only with OpWriteImmediate, and Invalidate only with OpSend")
	}
	adapter := q.pair.adapter
	switch r.Op {
	case dat.OpSend:
		wr.Opcode, wr.RKey = device.OpSendInvalidate, device.Key(r.Invalidate)
		return adapter.Require(daterr.Caller, device.CapWindowType2, "send with invalidate")
	case dat.OpWriteImmediate:
		wr.Imm = r.Immediate
		return adapter.Require(daterr.Caller, device.CapImmediate, "immediate data")
	case dat.OpRead:
		return q.checkRead()
	case dat.OpFetchAdd:
		wr.CompareAdd, wr.Swap = r.Operand, 0
		return q.checkAtomic(r)
	case dat.OpCompareSwap:
		wr.CompareAdd, wr.Swap = r.Compare, r.Operand
		return q.checkAtomic(r)
	default:
		return unknownOp(r.Op)
	}
}

func (q *Requests) checkRead() error {
	if !q.canRead {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidState,
			"this connection allows no RDMA reads or atomics; raise MaxReadsOut here and MaxReadsIn at the peer")
	}
	return nil
}

func (q *Requests) checkAtomic(r *dat.Request) error {
	if err := q.pair.adapter.Require(daterr.Caller, device.CapAtomics, "atomics"); err != nil {
		return err
	}
	if len(r.Segments) != 1 || r.Segments[0].Length != atomicSize || r.Remote.Addr%atomicSize != 0 {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "an atomic needs one segment of 8 bytes, and a remote address that is a multiple of 8")
	}
	return q.checkRead()
}

func unknownOp(op dat.Op) error {
	return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "%v is not an operation that a Request can ask for", op)
}

// allFlags are the low bits, so any greater value has an unknown one.
const allFlags = dat.CompletionSuppress | dat.CompletionSolicitedWait | dat.CompletionUnsignalled | dat.CompletionBarrierFence

func unknownFlags(flags dat.CompletionFlags) error {
	return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "unknown flags %v", flags&^allFlags)
}

// translatedFlags are DAT's flags for the ring and the device, for a request that is
// signalled and is small enough to inline.
type translatedFlags struct {
	slot   uint8
	device device.SendFlags
}

var flagTable = func() (table [allFlags + 1]translatedFlags) {
	for flags := range allFlags + 1 {
		t := &table[flags]
		t.device = device.SendSignaled
		if flags&dat.CompletionSuppress != 0 {
			t.slot |= suppressed
		}
		if flags&dat.CompletionUnsignalled != 0 {
			t.slot |= quiet
		}
		if flags&dat.CompletionSolicitedWait != 0 {
			t.device |= device.SendSolicited
		}
		// Inline bytes are copied at the post, before the read that a fence waits for
		// has filled them.
		if flags&dat.CompletionBarrierFence != 0 {
			t.device |= device.SendFence
		} else {
			t.device |= device.SendInline
		}
	}
	return table
}()

// receiveList is staged receives, for an endpoint or an SRQ.
type receiveList struct {
	limits
	zone *memreg.Zone
	sges []device.SGE
	wrs  []device.RecvWR
}

func (l *receiveList) configure(zone *memreg.Zone, maxSegments int) {
	l.zone = zone
	l.limits = limits{dat.LocalWrite, maxSegments, uint64(zone.Adapter.Attr.MaxMessage)}
}

// stage appends a receive, and returns its length. If it fails, the list is as it was.
func (l *receiveList) stage(id device.WRID, segments []dat.Segment) (uint32, error) {
	first := len(l.sges)
	length, _, err := l.gather(l.zone, segments, &l.sges)
	if err != nil {
		l.sges = l.sges[:first]
		return 0, err
	}
	l.wrs = append(l.wrs, device.RecvWR{ID: id, NumSGE: uint16(len(l.sges) - first)})
	return uint32(length), nil
}

// truncate forgets all but the first n receives.
func (l *receiveList) truncate(n int) {
	sges := 0
	for _, wr := range l.wrs[:n] {
		sges += int(wr.NumSGE)
	}
	l.wrs, l.sges = l.wrs[:n], l.sges[:sges]
}
