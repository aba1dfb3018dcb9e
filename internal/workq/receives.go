package workq

import (
	"errors"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
)

var (
	errOnSRQ     = errors.New("the endpoint is on an SRQ; post receives there")
	errNoRecvEVD = errors.New("the endpoint has no EVD for receives; set Config.EVD or Config.RecvEVD")
)

// Receives is the receive side of an endpoint. On an SRQ its ring stays empty.
type Receives struct {
	queue
	shared *Shared // changes as QueueConfig does

	// Guarded by mu. Until a connection is established, staged keeps all that is
	// posted, for each new queue pair; afterwards, only the batch in hand.
	staged    receiveList
	connected bool
	posted    Tally

	// Guarded by the EVD's lock.
	received, receivedImmediate Tally
	owner                       *eventq.Owner // set with origin
	watermarks                  watermarks
}

func (q *Receives) configure(config Config) {
	q.QueueConfig, q.shared = config.Receives, config.Shared
	q.staged.configure(config.Zone, q.MaxSegments)
	q.resize(q.Depth)
	q.setRefusal(q.unusable())
}

// unusable returns why the settings allow no posts, if they do not.
func (q *Receives) unusable() error {
	switch {
	case q.shared != nil:
		return errOnSRQ
	case q.Borrowed:
		return errNoRecvEVD
	}
	return nil
}

// fit reports whether the posted receives would be valid under config. It needs mu.
func (q *Receives) fit(config Config) bool {
	wrs, next := q.staged.wrs, config.Receives
	if len(wrs) == 0 {
		return true
	}
	tooScattered := func(wr device.RecvWR) bool { return int(wr.NumSGE) > next.MaxSegments }
	return config.Zone == q.staged.zone && config.Shared == nil && !next.Borrowed &&
		len(wrs) <= next.Depth && !slices.ContainsFunc(wrs, tooScattered)
}

// Post returns how many receives it took, and why it did not take the next.
func (q *Receives) Post(receives []dat.Receive) (n int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.accepting {
		return 0, q.refused()
	}
	admitted, err := q.level.admit(len(receives), q.Depth-q.outstanding(), q.Depth)
	receives = receives[:admitted]
	staged := &q.staged
	if q.connected {
		staged.truncate(0)
	}
	head, firstWR, firstSGE := q.head.Load(), len(staged.wrs), len(staged.sges)
	for ; n < len(receives); n++ {
		place := head + uint32(n)
		length, stageErr := staged.stage(q.tag.RecvID(place), receives[n].Segments)
		if stageErr != nil {
			err = stageErr
			break
		}
		s := q.at(place)
		s.Cookie, s.Length, s.Op = receives[n].Cookie, length, dat.OpRecv
	}
	q.head.Store(head + uint32(n))
	if q.qp != nil && n > 0 {
		var postErr error
		if n, postErr = q.qp.PostRecv(staged.wrs[firstWR:], staged.sges[firstSGE:]); postErr != nil {
			q.head.Store(head + uint32(n))
			staged.truncate(firstWR + n)
			err = postErr
		}
	}
	for i := range uint32(n) {
		q.posted.add(q.at(head + i).Length)
	}
	return n, err
}

// attach posts the early receives to a new queue pair.
func (q *Receives) attach(l *Link) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	var shared device.QP
	if q.shared != nil {
		shared = l.QP
	}
	q.join(l, q, shared)
	wrs := q.staged.wrs
	if len(wrs) == 0 {
		return nil
	}
	for i := range wrs {
		wrs[i].ID = q.tag.RecvID(q.tail.Load() + uint32(i))
	}
	_, err := q.qp.PostRecv(wrs, q.staged.sges)
	return err
}

// Attached implements [spi.Sink].
func (q *Receives) Attached(out *eventq.Queue) {
	q.owner = out.Owner(q.pair.endpoint)
	q.origin = &q.owner.Origin
	if q.shared != nil {
		q.origin = q.owner.Shared(q.shared.handle)
	}
}

func (q *Receives) deliver() {
	q.mu.Lock()
	q.connected, q.staged.wrs, q.staged.sges = true, nil, nil
	q.mu.Unlock()
	q.EVD.Update(func(out *eventq.Queue) { q.retireHeld(q, out) })
}

// Retire implements [spi.Sink].
func (q *Receives) Retire(batch []device.Completion, out *eventq.Queue) int {
	switch c := &batch[0]; {
	case q.holding:
		q.held = append(q.held, *c)
		if c.Status == device.StatusSuccess {
			q.link.note(&q.link.earlyData)
		}
	case q.shared != nil:
		q.retireShared(c, out)
	default:
		q.retireThrough(c, out)
	}
	return 1
}

// retireThrough ends the receive that c names, and flushes any before it.
func (q *Receives) retireThrough(c *device.Completion, out *eventq.Queue) {
	tail, place, ok := q.locate(c)
	if !ok {
		return
	}
	for ; tail != place; tail++ {
		q.reportFailure(q.at(tail), dat.StatusFlushed, out)
	}
	if c.Status == device.StatusSuccess {
		q.reportMessage(q.at(place).Cookie, c, out)
	} else {
		q.reportFailure(q.at(place), q.noteFailure(dat.OpRecv, c.Status), out)
	}
	q.tail.Store(place + 1)
}

// retireShared reports a failure even on a closing endpoint, since the buffer is the SRQ's.
func (q *Receives) retireShared(c *device.Completion, out *eventq.Queue) {
	cookie, ok := q.shared.take(c.ID)
	switch {
	case !ok:
	case c.Status == device.StatusSuccess:
		q.reportMessage(cookie, c, out)
	case q.link.closing.Load():
		// The connection's end has cut it short, whatever status the device has for that.
		q.addFailure(&slot{Cookie: cookie, Op: dat.OpRecv}, dat.StatusFlushed, out)
	default:
		q.addFailure(&slot{Cookie: cookie, Op: dat.OpRecv}, q.noteFailure(dat.OpRecv, c.Status), out)
	}
}

func (q *Receives) reportMessage(cookie dat.Cookie, c *device.Completion, out *eventq.Queue) {
	op, class, tally := dat.OpRecv, eventq.MessageWithValue, &q.received
	switch c.Kind {
	case device.RecvPlain:
		class = eventq.Message
	case device.RecvWriteImm:
		op, tally = dat.OpRecvImmediate, &q.receivedImmediate
	case device.RecvSendImm:
		op = dat.OpRecvSendImmediate
	case device.RecvInvalidate:
		op = dat.OpRecvInvalidate
		q.link.Invalidated(device.Key(c.Imm))
	}
	entry := out.Add(q.origin, class, true)
	entry.Cookie, entry.Length, entry.Op, entry.Value = cookie, c.Length, op, c.Imm
	tally.add(c.Length)
	if q.watermarks.set {
		q.checkWatermarks(out)
	}
}

func (q *Receives) detach(leftover Leftover) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.EVD.Detach(q.tag, func(out *eventq.Queue) {
		if q.shared != nil {
			q.flushHeld(out)
		}
		if leftover == FlushReceives {
			q.flush(out)
		}
	})
	if q.watermarks.set {
		q.EVD.Demand(-1)
	}
	q.link, q.held, q.watermarks = nil, nil, watermarks{}
}

// flushHeld gives back the shared receives of an attempt that never became a connection.
func (q *Receives) flushHeld(out *eventq.Queue) {
	for _, c := range q.held {
		if cookie, ok := q.shared.take(c.ID); ok {
			q.addFailure(&slot{Cookie: cookie, Op: dat.OpRecv}, dat.StatusFlushed, out)
		}
	}
}

// Flush is for an attempt that ends with no link, as when a redirect could not make one.
func (q *Receives) Flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.EVD.Update(q.flush)
}

// flush needs mu and the EVD's lock.
func (q *Receives) flush(out *eventq.Queue) {
	head := q.head.Load()
	for place := q.tail.Load(); place != head; place++ {
		q.reportFailure(q.at(place), dat.StatusFlushed, out)
	}
	q.tail.Store(head)
	q.connected, q.staged.wrs, q.staged.sges = false, nil, nil
}

// arrivals returns how many receives have succeeded.
func (q *Receives) arrivals() (n uint64) {
	q.EVD.Update(func(*eventq.Queue) { n = q.received.Ops + q.receivedImmediate.Ops })
	return n
}

func (q *Receives) describe(stats *Stats) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := func() {
		stats.Receives = q.level
		stats.Receives.Pending = q.outstanding()
		stats.Posted[dat.OpRecv] = q.posted
		stats.Received, stats.ReceivedImmediate = q.received, q.receivedImmediate
	}
	if q.Borrowed {
		count()
		return
	}
	q.EVD.Update(func(out *eventq.Queue) {
		count()
		stats.Unclaimed = out.Owner(q.pair.endpoint).Messages()
	})
}
