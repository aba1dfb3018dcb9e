package emul

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// ErrNotConnected is the error of a call that needs a connection.
var ErrNotConnected = fmt.Errorf("the queue pair is not connected: %w", syscall.ENOTCONN)

// Conn is a wire's side of a queue pair. Each method takes the connection's lock.
type Conn interface {
	// PostSend and PostBind are [device.QP]'s. They add to [QP.Sends], and send what they can.
	PostSend(wrs []device.SendWR, sges []device.SGE) (int, error)
	PostBind(device.BindWR) (device.Key, error)
	// ReceivePosted tells a connection that its turn has come; see [Inbox.Await].
	ReceivePosted()
	// Abandon ends the connection's use of the queue pair, flushing Sends and Inbox.
	Abandon()
	// Delivered is [device.MeteredQP]'s.
	Delivered() uint64
}

// QP is a queue pair. Once it is attached, its connection's lock guards Sends, Inbox and
// the methods for the peer's accesses.
type QP struct {
	Sends SendQueue
	Inbox Inbox

	pd                  *domain
	num                 device.QPNum
	sendCQ, recvCQ      *cq
	poller              *Poller
	shared              bool // its receives come from an SRQ
	readKeys, writeKeys keyCache

	mu      sync.Mutex
	conn    atomic.Pointer[Conn] // set once, and read without the lock
	stopped bool
}

func (pd *domain) CreateQP(config device.QPConfig) (device.QP, error) {
	q := &QP{pd: pd, shared: config.SRQ != nil}
	q.sendCQ, _ = config.SendCQ.(*cq)
	q.recvCQ, _ = config.RecvCQ.(*cq)
	if q.sendCQ == nil || q.recvCQ == nil || q.sendCQ.dev != pd.dev || q.recvCQ.dev != pd.dev {
		return nil, Invalid("a queue pair needs completion queues of its own device")
	}
	if err := checkQueue("send queue", config.SendDepth, maxDepth, config.SendSGE); err != nil {
		return nil, err
	}
	recvs, err := pd.recvQueueFor(config)
	if err != nil {
		return nil, err
	}
	q.Sends.init(q, config.SendDepth, config.SendSGE)
	q.Inbox.init(q, recvs)
	for q.num == 0 {
		q.num = device.QPNum(pd.dev.lastQP.Add(1))
	}
	q.poller = pd.dev.choosePoller(q.recvCQ, q.sendCQ)
	if q.spansPollers() {
		q.poller.addSpanning(1)
	}
	return q, nil
}

// spansPollers reports whether the send queue's waiter reads for another poller
// than q's. That happens when q joins two completion queues already in use.
func (q *QP) spansPollers() bool { return q.sendCQ.poller.Load() != q.poller }

// Own returns qp, if it is of this device.
func (d *Device) Own(qp device.QP) (*QP, error) {
	q, _ := qp.(*QP)
	if q == nil || q.pd.dev != d {
		return nil, Invalid("the queue pair is of another device")
	}
	return q, nil
}

// Attach makes q serve c for good, if claim succeeds. claim may take the connection's
// lock, which the caller must not hold. No method of c is called before it returns.
func (q *QP) Attach(c Conn, claim func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped || q.conn.Load() != nil {
		return Invalid("a queue pair serves one connection attempt; make another")
	}
	if err := claim(); err != nil {
		return err
	}
	q.conn.Store(&c)
	return nil
}

// Poller is the poller whose waiters expect q's completions, and so should watch its input.
func (q *QP) Poller() *Poller { return q.poller }

// UsesSRQ reports whether q's receives come from a shared queue.
func (q *QP) UsesSRQ() bool { return q.shared }

// Num implements [device.QP]. It is not for the wire: it may need all 32 bits.
func (q *QP) Num() device.QPNum { return q.num }

// Inline grants nothing: it would only add a copy.
func (*QP) Inline() int { return 0 }

// PostSend implements [device.QP].
func (q *QP) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	c := q.conn.Load()
	if c == nil {
		return 0, ErrNotConnected
	}
	return (*c).PostSend(wrs, sges)
}

// PostBind implements [device.QP].
func (q *QP) PostBind(wr device.BindWR) (device.Key, error) {
	c := q.conn.Load()
	if c == nil {
		return 0, ErrNotConnected
	}
	return (*c).PostBind(wr)
}

// PostRecv implements [device.QP].
func (q *QP) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	if q.shared {
		return 0, Invalid("the queue pair takes its receives from a shared queue; post there")
	}
	return q.Inbox.queue.PostRecv(wrs, sges)
}

// Delivered implements [device.MeteredQP].
func (q *QP) Delivered() uint64 {
	if c := q.conn.Load(); c != nil {
		return (*c).Delivered()
	}
	return 0
}

// Unacknowledged implements [device.AcknowledgedQP]. It is unknown unless the Conn has that method too.
func (q *QP) Unacknowledged() (bytes int, known bool) {
	if c := q.conn.Load(); c != nil {
		if wire, ok := (*c).(device.AcknowledgedQP); ok {
			return wire.Unacknowledged()
		}
	}
	return 0, false
}

// SharedMemory implements [device.SharingQP]. It is false unless the Conn has that method too.
func (q *QP) SharedMemory() bool {
	if c := q.conn.Load(); c != nil {
		wire, ok := (*c).(device.SharingQP)
		return ok && wire.SharedMemory()
	}
	return false
}

// Counts implements [device.Counter], with the Conn's counts if it has that method too.
func (q *QP) Counts() (counts device.Counts) {
	if c := q.conn.Load(); c != nil {
		counts = device.CountsOf(*c)
	}
	counts.ReceiveWaits = device.Counted(q.Inbox.waits.Load())
	return counts
}

// SetError implements [device.QP].
func (q *QP) SetError() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	if c := q.conn.Load(); c != nil {
		(*c).Abandon()
	}
	return nil
}

// Destroy implements [device.QP].
func (q *QP) Destroy() error {
	if q.spansPollers() {
		q.poller.addSpanning(-1)
	}
	return q.SetError()
}
