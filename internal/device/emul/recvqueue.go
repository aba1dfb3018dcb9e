package emul

import (
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// recvQueue holds posted receives, for one queue pair or as an SRQ.
//
// Connections that wait for a receive get one each, in the order that they came, and
// nobody overtakes them. So a busy connection cannot take a whole refill.
type recvQueue struct {
	pd *domain // of the receives' memory

	mu      sync.Mutex
	posted  workQueue[device.RecvWR]
	limit   int
	waiting list[Inbox]
	called  *Inbox // the first in waiting, while it is being told of its turn
}

func newRecvQueue(pd *domain, depth, sges int) *recvQueue {
	return &recvQueue{pd: pd, posted: workQueue[device.RecvWR]{depth: depth, maxSGE: sges}}
}

func (pd *domain) CreateSRQ(depth, sges int) (device.SRQ, error) {
	if err := checkQueue("shared receive queue", depth, maxSRQDepth, sges); err != nil {
		return nil, err
	}
	return newRecvQueue(pd, depth, sges), nil
}

// recvQueueFor returns a new queue pair's shared receive queue, or else one of its own.
func (pd *domain) recvQueueFor(config device.QPConfig) (*recvQueue, error) {
	if config.SRQ != nil {
		shared, _ := config.SRQ.(*recvQueue)
		if shared == nil || shared.pd.dev != pd.dev {
			return nil, Invalid("the shared receive queue is of another device")
		}
		return shared, nil
	}
	if err := checkQueue("receive queue", config.RecvDepth, maxDepth, config.RecvSGE); err != nil {
		return nil, err
	}
	return newRecvQueue(pd, config.RecvDepth, config.RecvSGE), nil
}

func (r *recvQueue) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	r.mu.Lock()
	n, err := r.add(wrs, sges)
	for !r.waiting.empty() && r.posted.Len() > 0 {
		first := r.waiting.first.member
		r.called = first
		r.mu.Unlock()
		(*first.qp.conn.Load()).ReceivePosted()
		r.mu.Lock()
		if r.called == first {
			r.stopWaiting(first) // It has passed up its turn.
		}
	}
	r.mu.Unlock()
	return n, err
}

func (r *recvQueue) add(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	for i, wr := range wrs {
		if most := min(r.posted.maxSGE, len(sges)); int(wr.NumSGE) > most {
			return i, errSegments(wr.NumSGE, most)
		}
		if r.posted.Len() >= r.posted.depth {
			return i, errQueueFull
		}
		*r.posted.add(sges[:wr.NumSGE]) = wr
		sges = sges[wr.NumSGE:]
	}
	return len(wrs), nil
}

// take moves the oldest receive into in, if it is in's turn. If not, in may wait.
func (r *recvQueue) take(in *Inbox, wait bool) bool {
	r.mu.Lock()
	if r.posted.Len() == 0 || !r.waiting.empty() && r.waiting.first != &in.place {
		if wait {
			r.waiting.add(&in.place, in)
			in.takenBefore = r.posted.head
		}
		r.mu.Unlock()
		return false
	}
	if !r.waiting.empty() {
		r.stopWaiting(in)
	}
	wr := r.posted.First()
	in.fill(wr.ID, r.posted.list(r.posted.head, int(wr.NumSGE)))
	r.posted.Pop()
	low := r.posted.Len() < r.limit
	if low {
		r.limit = 0
	}
	r.mu.Unlock()
	if low {
		r.pd.dev.Raise(device.Event{Kind: device.SRQLimit, SRQ: r})
	}
	return true
}

func (r *recvQueue) stopWaiting(in *Inbox) {
	r.waiting.remove(&in.place)
	if r.called == in {
		r.called = nil
	}
}

func (r *recvQueue) Resize(depth int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := checkQueue("shared receive queue", depth, maxSRQDepth, r.posted.maxSGE); err != nil {
		return err
	}
	if depth < r.posted.Len() {
		return Invalid("depth %d is less than the %d receives that are posted", depth, r.posted.Len())
	}
	r.posted.depth = depth
	return nil
}

func (r *recvQueue) SetLimit(n int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n < 0 || n > r.posted.depth {
		return Invalid("limit %d is not between 0 and the depth, %d", n, r.posted.depth)
	}
	r.limit = n
	return nil
}

func (*recvQueue) Destroy() error { return nil }
