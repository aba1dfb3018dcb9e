package workq

import (
	"errors"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/memreg"
)

var (
	errNotConnected = errors.New("the endpoint is not connected; wait for its Established event")
	errNoRequestEVD = errors.New("the endpoint has no EVD for requests; set Config.EVD or Config.RequestEVD")
)

// Requests is the send side of an endpoint. This file fills it, and retire.go empties it.
type Requests struct {
	queue

	// Guarded by mu.
	zone        *memreg.Zone
	wrs         []device.SendWR // room for the batch in hand, and at least one
	sges        []device.SGE
	canRead     bool // the peer serves reads and atomics
	unsignalled int  // requests since the last signalled one
	probe       probeState
	operations  [lastRequestOp + 1]operation

	draining bool // guarded by the EVD's lock
	binds    bindList
}

func (q *Requests) configure(config Config) {
	q.QueueConfig, q.zone = config.Requests, config.Zone
	q.resize(q.Depth + spareRequests)
	q.setRefusal(errNotConnected)
}

func (q *Requests) attach(l *Link) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.draining, q.unsignalled = false, 0
	q.wrs = make([]device.SendWR, 1)
	q.setOperations(l.QP.Inline())
	q.join(l, q, nil)
}

// Open takes posts on a link that has been connected.
func (q *Requests) Open(canRead bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.canRead = canRead
	if q.Borrowed {
		q.setRefusal(errNoRequestEVD)
	} else {
		q.setRefusal(nil)
	}
}

// PostOne is Post for one request.
func (q *Requests) PostOne(r *dat.Request) error {
	q.mu.Lock()
	head := q.head.Load()
	var err error
	if !q.surelyTakes(head, 1) {
		_, err = q.admit(1)
	}
	if err == nil {
		q.sges = q.sges[:0]
		err = q.stage(r, &q.wrs[0], head)
	}
	if err == nil {
		_, err = q.submit(head, 1)
	}
	q.mu.Unlock()
	return err
}

// Post returns how many requests it took, and why it did not take the next.
func (q *Requests) Post(requests []dat.Request) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	head := q.head.Load()
	n := len(requests)
	var err error
	if !q.surelyTakes(head, n) {
		n, err = q.admit(n)
	}
	if n > len(q.wrs) {
		q.wrs = make([]device.SendWR, max(n, 2*len(q.wrs)))
	}
	q.sges = q.sges[:0]
	for i := 0; i < n; i++ {
		place := head + uint32(i)
		if stageErr := q.stage(&requests[i], &q.wrs[i], place); stageErr != nil {
			n, err = i, stageErr
			break
		}
		if i+1 < n {
			i += q.stageRepeats(requests[i:n], q.wrs[i:], place)
		}
	}
	if n == 0 {
		return 0, err
	}
	n, postErr := q.submit(head, n)
	if postErr != nil {
		return n, postErr
	}
	return n, err
}

// surelyTakes reports whether admit would take n more requests, and have nothing to record.
func (q *Requests) surelyTakes(head uint32, n int) bool {
	level := int(head-q.tail.Load()) + n
	return q.accepting && level <= q.level.Peak && level <= q.Depth
}

// admit returns how many of want requests the queue takes, and why no more.
func (q *Requests) admit(want int) (int, error) {
	if !q.accepting {
		return 0, q.refused()
	}
	return q.level.admit(want, q.room(want), q.Depth)
}

// room returns how many more places the application may take.
func (q *Requests) room(want int) int {
	free := q.Depth - q.outstanding()
	if free >= want {
		return free
	}
	// The application never sees these complete, so it cannot be left to poll.
	if q.outstanding() > 0 && q.at(q.tail.Load()).Flags&suppressed != 0 {
		q.EVD.Update(nil)
	}
	// One reading of tail serves both, or a probe that completes meanwhile would
	// give up its place twice.
	tail, head := q.tail.Load(), q.head.Load()
	free = q.Depth - int(head-tail)
	if q.probe.within(tail, head) {
		free++
	}
	return max(free, 0)
}

// submit hands the staged requests to the device. They are published first,
// since one can complete before the call returns.
func (q *Requests) submit(head uint32, staged int) (int, error) {
	q.head.Store(head + uint32(staged))
	n, err := q.qp.PostSend(q.wrs[:staged], q.sges)
	if err != nil {
		q.withdraw(head + uint32(n))
	}
	if !q.probe.watched {
		q.watch()
	}
	return n, err
}

// withdraw takes back the requests that the device refused, from the given place on.
func (q *Requests) withdraw(from uint32) {
	for place := from; place != q.head.Load(); place++ {
		if s := q.at(place); s.Flags&hidden == 0 {
			posted := &q.operations[s.Op].posted
			posted.Ops--
			posted.Bytes -= uint64(s.Length)
		}
	}
	q.head.Store(from)
	q.unsignalled = q.Depth // the signalled one may be among them
}

func (q *Requests) describe(stats *Stats) {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats.Requests = q.level
	for op := range q.operations {
		stats.Posted[op] = q.operations[op].posted
	}
	if q.link == nil {
		return
	}
	q.EVD.Update(func(*eventq.Queue) {
		stats.Requests.Pending = q.outstanding() - q.binds.spares(q.tail.Load())
		if q.probing() {
			stats.Requests.Pending--
		}
	})
}
