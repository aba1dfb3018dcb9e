package soft

import (
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// sleeper is one goroutine's way to wait, on its bell or in a poller.
type sleeper struct {
	keepThread bool
	woken      atomic.Bool
	bell       chan struct{}          // means only "look again"
	in         atomic.Pointer[poller] // set while it sleeps there
}

// wake sets the flag before it looks where the sleeper is, and the sleeper says
// where it is before it looks at the flag, so one of them sees the other.
func (s *sleeper) wake() {
	if s.woken.Swap(true) {
		return
	}
	if p := s.in.Load(); p != nil {
		p.interrupt()
	} else {
		s.ring()
	}
}

func (s *sleeper) ring() {
	select {
	case s.bell <- struct{}{}:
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
	dev    *adapter
	poller atomic.Pointer[poller] // set once, by the first queue pair
	waiter sleeper
	spin   spinner     // belongs to the caller of Progress
	filled atomic.Bool // spares an empty Poll the lock

	mu      sync.Mutex
	entries ring[device.Completion]
	armed   arming
}

func newCQ(d *adapter, config device.CQConfig) *cq {
	return &cq{dev: d, waiter: sleeper{keepThread: config.KeepThread, bell: make(chan struct{}, 1)}}
}

// push adds completions. They are urgent if one is solicited or a failure.
func (q *cq) push(urgent bool, completions ...device.Completion) {
	q.mu.Lock()
	if q.entries.len() == 0 {
		q.filled.Store(true)
	}
	for i := range completions {
		*q.entries.push(nil) = completions[i]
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
	n := min(len(into), q.entries.len())
	for i := range n {
		into[i] = *q.entries.at(q.entries.head)
		q.entries.head++
	}
	if q.entries.len() == 0 {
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
		p.flush() // the caller is about to wait, perhaps for these very posts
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
			<-q.waiter.bell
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
