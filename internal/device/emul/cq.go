package emul

import (
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// waiter is one goroutine's way to wait: on a channel, or as a poller's leader.
type waiter struct {
	keepThread bool
	woken      atomic.Bool
	signals    chan struct{}          // means only "look again"
	sleepsIn   atomic.Pointer[Poller] // set while it sleeps as the leader
	following  link[waiter]           // guarded by its poller's lock

	// These belong to the caller of Park, which may spin first.
	spin                      spinner
	spinsSkipped, spinsToSkip int // after the last spin in vain, and how many of those are left
}

// wake sets the flag before it looks where the waiter is, and the waiter says
// where it is before it looks at the flag, so one of them sees the other.
func (w *waiter) wake() {
	if w.woken.Swap(true) {
		return
	}
	if p := w.sleepsIn.Load(); p != nil {
		p.interrupt()
	} else {
		w.signal()
	}
}

func (w *waiter) signal() {
	select {
	case w.signals <- struct{}{}:
	default:
	}
}

// arming is which completions end a Park.
type arming uint8

const (
	armedForNone arming = iota
	armedForSolicited
	armedForAll
)

// cq is a completion queue.
type cq struct {
	dev    *Device
	poller atomic.Pointer[Poller] // set once, by the first queue pair
	waiter waiter
	spin   spinner     // belongs to the caller of Progress
	filled atomic.Bool // saves an empty Poll the lock

	mu      sync.Mutex
	entries FIFO[device.Completion]
	armed   arming
}

// CreateCQ implements [device.Device].
func (d *Device) CreateCQ(config device.CQConfig) (device.CQ, error) {
	return &cq{dev: d, waiter: waiter{keepThread: config.KeepThread, signals: make(chan struct{}, 1)}}, nil
}

// push adds completions. They are urgent if one is solicited or a failure.
func (q *cq) push(urgent bool, completions ...device.Completion) {
	q.mu.Lock()
	if q.entries.Len() == 0 {
		q.filled.Store(true)
	}
	for i := range completions {
		*q.entries.Push() = completions[i]
	}
	notify := q.armed == armedForAll || q.armed == armedForSolicited && urgent
	if notify {
		q.armed = armedForNone
	}
	q.mu.Unlock()
	if notify {
		q.waiter.wake()
	}
}

func (q *cq) Poll(into []device.Completion) (int, error) {
	if !q.filled.Load() {
		return 0, nil
	}
	q.mu.Lock()
	n := min(len(into), q.entries.Len())
	for i := range n {
		into[i] = *q.entries.First()
		q.entries.Pop()
	}
	if q.entries.Len() == 0 {
		q.filled.Store(false)
	}
	q.mu.Unlock()
	return n, nil
}

func (q *cq) Progress() bool {
	if p := q.poller.Load(); p != nil {
		p.progress(&q.spin)
	}
	return q.filled.Load()
}

func (q *cq) Arm(solicitedOnly bool) error {
	q.spin = spinner{}
	if p := q.poller.Load(); p != nil {
		p.flush() // The caller is about to wait, perhaps for these very posts.
	}
	want := armedForAll
	if solicitedOnly {
		want = armedForSolicited
	}
	q.mu.Lock()
	q.armed = max(q.armed, want)
	q.mu.Unlock()
	return nil
}

func (q *cq) Park() {
	for !q.waiter.woken.Load() {
		if p := q.poller.Load(); p != nil {
			p.park(&q.waiter)
		} else {
			<-q.waiter.signals
		}
	}
	q.waiter.woken.Store(false)
}

func (q *cq) Wake() { q.waiter.wake() }

func (q *cq) Destroy() error {
	q.dev.mu.Lock()
	defer q.dev.mu.Unlock()
	if p := q.poller.Load(); p != nil {
		q.dev.load[p]--
	}
	return nil
}
