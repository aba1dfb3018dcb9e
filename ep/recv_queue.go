package ep

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/spi"
)

// recvQueue is the receive side of an endpoint. On an SRQ its ring stays empty.
type recvQueue struct {
	queue

	// Guarded by mu. Until a connection is established, wrs and sges keep all that
	// is posted, for each new queue pair; afterwards, only the batch in hand.
	wrs       []device.RecvWR
	connected bool
	posted    Tally

	// Guarded by the EVD's lock.
	received, receivedImmediate Tally
	water                       watermarks
}

func (q *recvQueue) post(op string, receives []dat.Receive) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.refusal != nil:
		return 0, q.refused(op)
	case q.setup.SRQ != nil:
		return 0, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint is on an SRQ; post receives there")
	case q.setup.recvEVD == nil:
		return 0, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint has no EVD for receives; set Config.EVD or Config.RecvEVD")
	}
	var err error
	if room := q.setup.MaxRecvs - q.outstanding(); room < len(receives) {
		receives, err = receives[:room], dat.ErrInsufficientResources
	}
	if q.connected {
		q.wrs, q.sges = q.wrs[:0], q.sges[:0]
	}
	head, firstWR, firstSGE := q.head.Load(), len(q.wrs), len(q.sges)
	for i := range receives {
		sges, length, stageErr := gather(op, q.setup.zone, q.sges, receives[i].Segments, q.setup.MaxRecvSegments, dat.LocalWrite)
		if stageErr != nil {
			err = stageErr
			break
		}
		place := head + uint32(i)
		*q.at(place) = slot{cookie: receives[i].Cookie, length: length, op: dat.OpRecv}
		q.wrs, q.sges = append(q.wrs, device.RecvWR{ID: q.tag.RecvID(place), NumSGE: uint16(len(sges) - len(q.sges))}), sges
	}
	n := len(q.wrs) - firstWR
	q.head.Store(head + uint32(n))
	if q.qp != nil && n > 0 {
		var postErr error
		if n, postErr = q.qp.PostRecv(q.wrs[firstWR:], q.sges[firstSGE:]); postErr != nil {
			q.head.Store(head + uint32(n))
			q.keepFirst(firstWR + n)
			err = daterr.Wrap(op, postErr)
		}
	}
	for i := range uint32(n) {
		q.posted.add(q.at(head + i).length)
	}
	return n, err
}

// keepFirst forgets all but the first n work requests.
func (q *recvQueue) keepFirst(n int) {
	sges := 0
	for _, wr := range q.wrs[:n] {
		sges += int(wr.NumSGE)
	}
	q.wrs, q.sges = q.wrs[:n], q.sges[:sges]
}

// fits reports whether the posted receives would be valid under s. It needs mu.
func (q *recvQueue) fits(s *setup) bool {
	return len(q.wrs) == 0 || s.zone == q.setup.zone && s.SRQ == nil && s.recvEVD != nil && len(q.wrs) <= s.MaxRecvs &&
		!slices.ContainsFunc(q.wrs, func(wr device.RecvWR) bool { return int(wr.NumSGE) > s.MaxRecvSegments })
}

// attach posts the early receives to a new queue pair.
func (q *recvQueue) attach(l *link, home spi.Dispatcher) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	var shared device.QP
	if q.setup.SRQ != nil {
		shared = l.QP
	}
	q.plug(l, home, q, shared)
	if len(q.wrs) == 0 {
		return nil
	}
	for i := range q.wrs {
		q.wrs[i].ID = q.tag.RecvID(q.tail.Load() + uint32(i))
	}
	_, err := q.qp.PostRecv(q.wrs, q.sges)
	return err
}

func (q *recvQueue) established() {
	q.mu.Lock()
	q.connected, q.wrs, q.sges = true, nil, nil
	q.mu.Unlock()
	q.markWater()
	q.home.Update(func(out *eventq.Queue) { q.release(q, out) })
}

func (q *recvQueue) Retire(batch []device.Completion, out *eventq.Queue) int {
	q.retire(&batch[0], out)
	return 1
}

// retire ends the receive that c names.
func (q *recvQueue) retire(c *device.Completion, out *eventq.Queue) {
	if q.gated {
		q.hold(c)
		return
	}
	if srq := q.setup.SRQ; srq != nil {
		if s, ok := srq.take(c.ID); ok {
			q.report(&s, c, srq, out)
		}
		return
	}
	tail, place, ok := q.locate(c)
	if !ok {
		return
	}
	for ; tail != place; tail++ {
		q.reportFailure(q.at(tail), dat.StatusFlushed, nil, out)
	}
	q.report(q.at(place), c, nil, out)
	q.tail.Store(place + 1)
}

func (q *recvQueue) report(s *slot, c *device.Completion, source dat.Handle, out *eventq.Queue) {
	if c.Status != device.StatusSuccess {
		q.reportFailure(s, q.failure(s.op, c.Status), source, out)
		return
	}
	event := out.Add(true)
	event.Number, event.EP, event.Source = dat.DTOCompletion, q.ep, source
	event.Op, event.Cookie, event.Length = dat.OpRecv, s.cookie, int(c.Length)
	tally := &q.received
	switch c.Kind {
	case device.RecvPlain:
	case device.RecvWriteImm:
		event.Op, event.Immediate, tally = dat.OpRecvImmediate, c.Imm, &q.receivedImmediate
	case device.RecvSendImm:
		event.Op, event.Immediate = dat.OpRecvSendImmediate, c.Imm
	case device.RecvInvalidate:
		event.Op, event.Invalidated = dat.OpRecvInvalidate, dat.RemoteKey(c.Imm)
		q.link.Invalidated(device.Key(c.Imm))
	}
	tally.add(c.Length)
	if q.water.set {
		q.water.unclaimed = append(q.water.unclaimed, out.Last())
		q.checkWater(out)
	}
}

func (q *recvQueue) detach(work fate) (last eventq.Serial) {
	q.mu.Lock()
	defer q.mu.Unlock()
	last = q.home.Detach(q.tag, func(out *eventq.Queue) {
		// No connection came of it, so what was held is not delivered.
		if srq := q.setup.SRQ; srq != nil {
			for _, c := range q.held {
				if s, ok := srq.take(c.ID); ok {
					q.reportFailure(&s, dat.StatusFlushed, srq, out)
				}
			}
		}
		if work == flushWork {
			q.flush(out)
		}
	})
	if q.water.set {
		q.home.Demand(-1)
	}
	q.link, q.held, q.water = nil, nil, watermarks{}
	return last
}

// flushUnattached flushes after a redirect that could not make its queue pair.
func (q *recvQueue) flushUnattached() (last eventq.Serial) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.home.Update(func(out *eventq.Queue) {
		q.flush(out)
		last = out.Last()
	})
	return last
}

// flush needs mu and the EVD's lock.
func (q *recvQueue) flush(out *eventq.Queue) {
	head := q.head.Load()
	for place := q.tail.Load(); place != head; place++ {
		q.reportFailure(q.at(place), dat.StatusFlushed, nil, out)
	}
	q.tail.Store(head)
	q.connected, q.wrs, q.sges = false, nil, nil
}

// arrived returns how many receives are known to have succeeded.
func (q *recvQueue) arrived() uint64 { return q.received.Ops + q.receivedImmediate.Ops }

// arrivals is arrived on a live connection. It needs the endpoint's lock.
func (q *recvQueue) arrivals() (n uint64) {
	q.home.Update(func(*eventq.Queue) { n = q.arrived() })
	return n
}

func (q *recvQueue) describe(param *Param) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := func() {
		param.PendingRecvs = q.outstanding()
		param.Counters.Recvs = q.posted
		param.Counters.Received, param.Counters.ReceivedImmediate = q.received, q.receivedImmediate
	}
	if q.setup.recvEVD == nil {
		count()
		return
	}
	q.setup.recvEVD.Update(func(out *eventq.Queue) {
		count()
		param.UnclaimedRecvs = len(out.Find(q.isMessage))
	})
}

// isMessage reports whether event is a message that arrived on this queue.
func (q *recvQueue) isMessage(event *dat.Event) bool {
	received := event.Op == dat.OpRecv || event.Op == dat.OpRecvInvalidate || event.Op == dat.OpRecvImmediate || event.Op == dat.OpRecvSendImmediate
	return received && event.Err == nil && event.EP == dat.EP(q.ep)
}
