package soft

import (
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// recvQueue holds posted receives, for one queue pair or as an SRQ.
type recvQueue struct {
	pd *domain // of the receives' memory

	mu      sync.Mutex
	posted  ring[device.RecvWR]
	depth   int
	limit   int
	starved []*conn // those with a message that waits for a receive, oldest first
}

func checkQueue(name string, depth, mostDepth, sges int) error {
	if depth < 1 || depth > mostDepth {
		return invalid("%s depth %d is not between 1 and %d", name, depth, mostDepth)
	}
	if sges < 1 || sges > maxSGE {
		return invalid("%d segments for each %s entry is not between 1 and %d", sges, name, maxSGE)
	}
	return nil
}

func newRecvQueue(pd *domain, depth, sges int) *recvQueue {
	return &recvQueue{pd: pd, depth: depth, posted: ring[device.RecvWR]{stride: sges}}
}

func (pd *domain) CreateSRQ(depth, sges int) (device.SRQ, error) {
	if err := checkQueue("shared receive queue", depth, maxSRQDepth, sges); err != nil {
		return nil, err
	}
	return newRecvQueue(pd, depth, sges), nil
}

var errQueueFull = fmt.Errorf("the work queue is full; wait for a completion: %w", syscall.ENOMEM)

func errSegments(n uint16, most int) error {
	return invalid("a request names %d segments, where at most %d are allowed or given", n, most)
}

func (r *recvQueue) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	r.mu.Lock()
	n, err := r.add(wrs, sges)
	for len(r.starved) > 0 && r.posted.len() > 0 {
		c := r.starved[0]
		r.starved = slices.Delete(r.starved, 0, 1)
		r.mu.Unlock()
		c.resume()
		r.mu.Lock()
	}
	r.mu.Unlock()
	return n, err
}

func (r *recvQueue) add(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	for i, wr := range wrs {
		if most := min(r.posted.stride, len(sges)); int(wr.NumSGE) > most {
			return i, errSegments(wr.NumSGE, most)
		}
		if r.posted.len() >= r.depth {
			return i, errQueueFull
		}
		*r.posted.push(sges[:wr.NumSGE]) = wr
		sges = sges[wr.NumSGE:]
	}
	return len(wrs), nil
}

// take moves the oldest receive into c's inbox, or else notes that c waits for one.
func (r *recvQueue) take(c *conn) bool {
	r.mu.Lock()
	if r.posted.len() == 0 {
		r.starved = append(r.starved, c)
		r.mu.Unlock()
		return false
	}
	wr := r.posted.at(r.posted.head)
	c.rx.inbox.fill(wr.ID, r.posted.list(r.posted.head, int(wr.NumSGE)))
	r.posted.head++
	low := r.posted.len() < r.limit
	if low {
		r.limit = 0
	}
	r.mu.Unlock()
	if low {
		r.pd.dev.events.raise(device.Event{Kind: device.SRQLimit, SRQ: r})
	}
	return true
}

// forget ends c's wait for a receive.
func (r *recvQueue) forget(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.starved = slices.DeleteFunc(r.starved, func(other *conn) bool { return other == c })
}

func (r *recvQueue) Resize(depth int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := checkQueue("shared receive queue", depth, maxSRQDepth, r.posted.stride); err != nil {
		return err
	}
	if depth < r.posted.len() {
		return invalid("depth %d is less than the %d receives that are posted", depth, r.posted.len())
	}
	r.depth = depth
	return nil
}

func (r *recvQueue) SetLimit(n int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n < 0 || n > r.depth {
		return invalid("limit %d is not between 0 and the depth, %d", n, r.depth)
	}
	r.limit = n
	return nil
}

func (*recvQueue) Destroy() error { return nil }
