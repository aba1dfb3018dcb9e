package ep

import (
	"errors"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/spi"
)

var (
	errNotConnected = errors.New("the endpoint is not connected; wait for its Established event")
	errNoRequestEVD = errors.New("the endpoint has no EVD for requests; set Config.EVD or Config.RequestEVD")
)

const atomicSize = 8

// requestQueue is the send side of an endpoint. This file fills it.
type requestQueue struct {
	queue

	// Guarded by mu.
	wrs         []device.SendWR
	inline      uint32
	canRead     bool // the peer serves reads and atomics
	unsignalled int  // requests since the last signalled one
	posted      [dat.OpCompareSwap + 1]Tally
	probe       probeState
	one         struct { // in place of wrs and sges, for postOne
		wr  [1]device.SendWR
		sge [1]device.SGE
	}

	draining bool // guarded by the EVD's lock
	binds    bindList
}

func (q *requestQueue) attach(l *link, home spi.Dispatcher) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.draining, q.unsignalled, q.inline = false, 0, uint32(l.QP.Inline())
	q.probe = probeState{}
	q.plug(l, home, q, nil)
}

func (q *requestQueue) open(readsOut int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusal, q.canRead = nil, readsOut > 0
	if q.setup.requestEVD == nil {
		q.refusal = errNoRequestEVD
	}
}

func (q *requestQueue) post(op string, requests []dat.Request) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.refusal != nil {
		return 0, q.refused(op)
	}
	var err error
	head := q.head.Load()
	if q.setup.MaxRequests-int(head-q.tail.Load()) < len(requests) {
		if room := q.room(len(requests)); room < len(requests) {
			requests, err = requests[:room], dat.ErrInsufficientResources
		}
	}
	q.wrs, q.sges = slices.Grow(q.wrs[:0], len(requests))[:len(requests)], q.sges[:0]
	for i := q.stagePlain(requests, head); i < len(requests); i++ {
		if stageErr := q.stage(op, &requests[i], &q.wrs[i], head+uint32(i)); stageErr != nil {
			q.wrs, err = q.wrs[:i], stageErr
			break
		}
	}
	n, postErr := q.submit(head, q.wrs, q.sges)
	if postErr != nil {
		q.uncount(head+uint32(n), head+uint32(len(q.wrs)))
		err = daterr.Wrap(op, postErr)
	}
	return n, err
}

// uncount takes the requests that the device refused out of the counters.
func (q *requestQueue) uncount(from, to uint32) {
	for place := from; place != to; place++ {
		s := q.at(place)
		q.posted[s.op].Ops--
		q.posted[s.op].Bytes -= uint64(s.length)
	}
}

// room returns how many more places the application may take.
func (q *requestQueue) room(want int) int {
	free := q.setup.MaxRequests - q.outstanding()
	if free >= want {
		return free
	}
	// The application never sees these complete, so it cannot be left to poll.
	if q.outstanding() > 0 && q.at(q.tail.Load()).flags&suppressed != 0 {
		q.home.Update(nil)
	}
	// One reading of tail serves both, or a probe that completes meanwhile would
	// give up its place twice.
	tail, head := q.tail.Load(), q.head.Load()
	free = q.setup.MaxRequests - int(head-tail)
	if q.probe.within(tail, head) {
		free++
	}
	return max(free, 0)
}

// submit hands the staged requests to the device. They are published first,
// since one can complete before the call returns.
func (q *requestQueue) submit(head uint32, wrs []device.SendWR, sges []device.SGE) (int, error) {
	if len(wrs) == 0 {
		return 0, nil
	}
	q.head.Store(head + uint32(len(wrs)))
	n, err := q.qp.PostSend(wrs, sges)
	if err != nil {
		q.head.Store(head + uint32(n))
		q.unsignalled = q.setup.MaxRequests // the signalled one may be among those refused
	}
	if !q.probe.watched {
		q.watch()
	}
	return n, err
}

// stage checks a request, and prepares its slot and its work request. It fills
// them in place, because copying a struct that was just written stalls the processor.
func (q *requestQueue) stage(op string, r *dat.Request, wr *device.SendWR, place uint32) error {
	*wr = device.SendWR{}
	wr.ID, wr.RemoteAddr, wr.RKey = q.tag.ID(place), r.Remote.Addr, device.Key(r.Remote.Key)
	need, limit := dat.LocalRead, q.setup.MaxRequestSegments
	switch {
	case r.Flags&^allFlags != 0:
		return unknownFlags(op, r.Flags)
	case r.Immediate != 0 && r.Op != dat.OpWriteImmediate, r.Invalidate != 0 && r.Op != dat.OpSend:
		return daterr.Refuse(op, dat.ErrInvalidParameter, "Immediate goes only with OpWriteImmediate, and Invalidate only with OpSend")
	case r.Op == dat.OpSend && r.Invalidate == 0:
		wr.Opcode = device.OpSend
	case r.Op == dat.OpWrite:
		wr.Opcode = device.OpWrite
	default:
		var err error
		if need, limit, err = q.describeRare(op, r, wr); err != nil {
			return err
		}
	}
	sges, length, err := gather(op, q.setup.zone, q.sges, r.Segments, limit, need)
	switch {
	case err != nil:
		return err
	case r.Op != dat.OpSend && int64(length) > int64(r.Remote.Length):
		return daterr.Refuse(op, dat.ErrLength, "the segments hold %d bytes, but the remote buffer only %d", length, r.Remote.Length)
	}
	wr.NumSGE = uint16(len(sges) - len(q.sges))
	s := q.at(place)
	s.cookie, s.length, s.op = r.Cookie, length, r.Op
	s.flags, wr.Flags = q.signal(r.Flags)
	// Inline bytes are copied now, before the read that a fence waits for has filled them.
	if need == dat.LocalRead && length <= q.inline && length > 0 && wr.Flags&device.SendFence == 0 {
		wr.Flags |= device.SendInline
	}
	q.sges = sges
	q.posted[r.Op].add(length)
	return nil
}

// describeRare fills in wr for an operation that not every device or peer allows,
// and returns the privileges and the number of segments that it may have.
func (q *requestQueue) describeRare(op string, r *dat.Request, wr *device.SendWR) (need dat.Privileges, limit int, err error) {
	adapter := q.ep.adapter
	limit = q.setup.MaxRequestSegments
	switch r.Op {
	case dat.OpSend:
		wr.Opcode, wr.RKey = device.OpSendInvalidate, device.Key(r.Invalidate)
		return dat.LocalRead, limit, adapter.Require(op, device.CapWindowType2, "send with invalidate")
	case dat.OpWriteImmediate:
		wr.Opcode, wr.Imm = device.OpWriteImm, r.Immediate
		return dat.LocalRead, limit, adapter.Require(op, device.CapImmediate, "immediate data")
	case dat.OpRead:
		wr.Opcode, need, limit = device.OpRead, adapter.ReadTarget(), min(limit, adapter.Attr.MaxReadSGE)
	case dat.OpFetchAdd:
		wr.Opcode, wr.CompareAdd, need = device.OpFetchAdd, r.Operand, dat.LocalWrite
		err = checkAtomic(op, adapter, r)
	case dat.OpCompareSwap:
		wr.Opcode, wr.CompareAdd, wr.Swap, need = device.OpCompareSwap, r.Compare, r.Operand, dat.LocalWrite
		err = checkAtomic(op, adapter, r)
	default:
		err = daterr.Refuse(op, dat.ErrInvalidParameter, "%v is not an operation that a Request can ask for", r.Op)
	}
	if err == nil && !q.canRead {
		err = daterr.Refuse(op, dat.ErrInvalidState, "this connection allows no RDMA reads or atomics; raise MaxReadsOut here and MaxReadsIn at the peer")
	}
	return need, limit, err
}

func checkAtomic(op string, adapter *iacore.Adapter, r *dat.Request) error {
	if err := adapter.Require(op, device.CapAtomics, "atomics"); err != nil {
		return err
	}
	if len(r.Segments) != 1 || r.Segments[0].Length != atomicSize || r.Remote.Addr%atomicSize != 0 {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "an atomic needs one segment of 8 bytes, and a remote address that is a multiple of 8")
	}
	return nil
}

const allFlags = dat.CompletionSuppress | dat.CompletionSolicitedWait | dat.CompletionUnsignalled | dat.CompletionBarrierFence

func unknownFlags(op string, flags dat.CompletionFlags) error {
	return daterr.Refuse(op, dat.ErrInvalidParameter, "unknown flags %v", flags&^allFlags)
}

// signal translates flags. Queues complete in order, so one completion in every
// half ring is enough to retire the suppressed requests before it.
func (q *requestQueue) signal(flags dat.CompletionFlags) (s slotFlags, d device.SendFlags) {
	if flags&dat.CompletionSuppress != 0 {
		s = suppressed
	}
	if q.unsignalled++; s == 0 || 2*q.unsignalled >= q.setup.MaxRequests {
		s, d, q.unsignalled = s|signalled, device.SendSignaled, 0
	}
	if flags&dat.CompletionUnsignalled != 0 {
		s |= quiet
	}
	if flags&dat.CompletionSolicitedWait != 0 {
		d |= device.SendSolicited
	}
	if flags&dat.CompletionBarrierFence != 0 {
		d |= device.SendFence
	}
	return s, d
}

func (q *requestQueue) describe(param *Param) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.link != nil {
		q.home.Update(func(*eventq.Queue) {
			for place := q.tail.Load(); place != q.head.Load(); place++ {
				if q.at(place).flags&hidden == 0 {
					param.PendingRequests++
				}
			}
		})
	}
	c, adds, swaps := &param.Counters, q.posted[dat.OpFetchAdd], q.posted[dat.OpCompareSwap]
	c.Sends, c.Reads = q.posted[dat.OpSend], q.posted[dat.OpRead]
	c.Writes, c.ImmediateWrites = q.posted[dat.OpWrite], q.posted[dat.OpWriteImmediate]
	c.Atomics = Tally{adds.Ops + swaps.Ops, adds.Bytes + swaps.Bytes}
}
