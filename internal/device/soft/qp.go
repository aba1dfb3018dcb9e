package soft

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// queuePair is the application's hold on a connection's work queues. The send
// queue lives in the connection, under its lock.
type queuePair struct {
	pd                 *domain
	num                device.QPNum
	sendCQ, recvCQ     *cq
	recvs              *recvQueue
	shared             bool // recvs is an SRQ
	sendDepth, sendSGE int
	poller             *poller

	mu      sync.Mutex
	conn    atomic.Pointer[conn] // set once, and read without the lock
	stopped bool
}

func (pd *domain) CreateQP(config device.QPConfig) (device.QP, error) {
	q := &queuePair{pd: pd, sendDepth: config.SendDepth, sendSGE: config.SendSGE, shared: config.SRQ != nil}
	q.sendCQ, _ = config.SendCQ.(*cq)
	q.recvCQ, _ = config.RecvCQ.(*cq)
	if q.sendCQ == nil || q.recvCQ == nil || q.sendCQ.dev != pd.dev || q.recvCQ.dev != pd.dev {
		return nil, invalid("a queue pair needs completion queues of its own device")
	}
	if err := checkQueue("send queue", config.SendDepth, maxDepth, config.SendSGE); err != nil {
		return nil, err
	}
	if q.shared {
		if q.recvs, _ = config.SRQ.(*recvQueue); q.recvs == nil || q.recvs.pd.dev != pd.dev {
			return nil, invalid("the shared receive queue is of another device")
		}
	} else {
		if err := checkQueue("receive queue", config.RecvDepth, maxDepth, config.RecvSGE); err != nil {
			return nil, err
		}
		q.recvs = newRecvQueue(pd, config.RecvDepth, config.RecvSGE)
	}
	for q.num == 0 {
		q.num = device.QPNum(pd.dev.lastQP.Add(1))
	}
	q.poller = pd.dev.pollerFor(q.recvCQ, q.sendCQ)
	if q.straddles() {
		q.poller.addStraddlers(1)
	}
	return q, nil
}

// straddles reports whether the send queue's waiter reads for another poller
// than q's. That happens when q joins two completion queues already in use.
func (q *queuePair) straddles() bool { return q.sendCQ.poller.Load() != q.poller }

func (q *queuePair) Num() device.QPNum { return q.num }

// Inline grants nothing: it would only add a copy.
func (*queuePair) Inline() int { return 0 }

var errNotConnected = fmt.Errorf("the queue pair is not connected: %w", syscall.ENOTCONN)

func (q *queuePair) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	c := q.conn.Load()
	if c == nil {
		return 0, errNotConnected
	}
	return c.post(wrs, sges)
}

func (q *queuePair) PostBind(wr device.BindWR) (device.Key, error) {
	c := q.conn.Load()
	if c == nil {
		return 0, errNotConnected
	}
	return c.postBind(wr)
}

func (q *queuePair) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	if q.shared {
		return 0, invalid("the queue pair takes its receives from a shared queue; post there")
	}
	return q.recvs.PostRecv(wrs, sges)
}

// join makes q serve c.
func (q *queuePair) join(c *conn) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped || q.conn.Load() != nil {
		return invalid("a queue pair serves one connection attempt; make another")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.qp != nil {
		return invalid("the request has been answered already")
	}
	c.qp, c.tx.queue.stride = q, q.sendSGE
	q.conn.Store(c)
	return nil
}

func (q *queuePair) SetError() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	if c := q.conn.Load(); c != nil {
		c.abandon(c.dev.config.PeerTimeout)
	}
	return nil
}

func (q *queuePair) Destroy() error {
	if q.straddles() {
		q.poller.addStraddlers(-1)
	}
	return q.SetError()
}
