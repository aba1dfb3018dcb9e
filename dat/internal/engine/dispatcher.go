package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// gracePeriod is how long the events are left to a program that has just waited for
// them, in the hope that it comes back. The background goroutine looks once a period.
// Each look disturbs a program that does keep coming, so the period then grows.
const gracePeriod, longestGracePeriod = 2 * time.Millisecond, 16 * time.Millisecond

// dispatcher hands the events of one EVD to their connections.
//
// One goroutine at a time leads: it waits on the EVD, and handles every connection's
// events. A blocked call leads if it can, since a hand-over between goroutines costs
// as much as a message. Other calls follow, asleep. The background goroutine leads
// while there are followers and no leader, and when no call has come by for a grace
// period: peers need their credits whatever the program is doing.
type dispatcher struct {
	events  *evd.EVD
	batch   [64]dat.Event // the leader's
	blocked atomic.Bool   // the leader is on the EVD, and a software event must wake it
	bell    chan struct{} // has the background goroutine look again
	done    chan struct{} // closed when it has returned

	mu         sync.Mutex
	conns      map[*Conn]struct{}
	leader     *waiter
	background waiter
	starter    *time.Timer // starts that goroutine, which a brief connection never needs; then nil
	followers  int
	visited    bool // by a call, since the background goroutine last looked
	dormant    bool // that goroutine waits for its bell alone
	stopped    bool // the EVD is closed
}

// waiter is one blocked call. Its dispatcher's lock guards it.
type waiter struct {
	woken     bool
	following bool
	wakeUp    chan struct{}
}

func newDispatcher(adapter *ia.IA) (*dispatcher, error) {
	events, err := evd.New(adapter, evd.Config{Length: 1 << 20, Streams: dat.StreamDTO | dat.StreamConnection | dat.StreamSoftware})
	if err != nil {
		return nil, err
	}
	d := &dispatcher{
		events: events, bell: make(chan struct{}, 1), done: make(chan struct{}),
		conns: map[*Conn]struct{}{},
	}
	d.starter = time.AfterFunc(gracePeriod, d.run)
	return d, nil
}

func (d *dispatcher) close() {
	d.mu.Lock()
	d.stopped = true
	started := !d.cancelStarter()
	d.ringBell()
	d.mu.Unlock()
	d.events.Close()
	if started {
		<-d.done
	}
}

// cancelStarter reports whether that kept the background goroutine from starting.
func (d *dispatcher) cancelStarter() bool {
	starter := d.starter
	d.starter = nil
	return starter != nil && starter.Stop()
}

func (d *dispatcher) add(c *Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns[c] = struct{}{}
}

func (d *dispatcher) remove(c *Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.conns, c)
}

func (d *dispatcher) load() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.conns)
}

// wait blocks until w is woken or ctx ends.
func (d *dispatcher) wait(ctx context.Context, w *waiter) {
	d.mu.Lock()
	for !w.woken && ctx.Err() == nil {
		if d.leader != nil || d.stopped {
			d.follow(ctx, w)
			return
		}
		d.lead(ctx, w)
	}
	d.leave()
	d.mu.Unlock()
}

// follow is entered with the lock, and returns without it.
func (d *dispatcher) follow(ctx context.Context, w *waiter) {
	w.following = true
	d.followers++
	d.mu.Unlock()
	done := ctx.Done()
	if done == nil {
		<-w.wakeUp
		return
	}
	select {
	case <-w.wakeUp:
	case <-done:
		d.wake(w)
		<-w.wakeUp
	}
}

// lead handles one batch of events. It lets go of the lock meanwhile.
func (d *dispatcher) lead(ctx context.Context, w *waiter) {
	d.leader = w
	d.blocked.Store(true)
	d.mu.Unlock()
	n, err := d.events.WaitBatch(ctx, d.batch[:], 1)
	d.blocked.Store(false)
	d.dispatch(d.batch[:n])
	if err != nil && ctx.Err() == nil {
		d.fail(err)
	}
	d.mu.Lock()
	d.leader = nil
}

// poll handles the events that are ready, unless another goroutine is doing so.
func (d *dispatcher) poll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.leader != nil {
		return
	}
	d.leader = &d.background
	d.mu.Unlock()
	n, _ := d.events.DequeueBatch(d.batch[:]) // the next wait reports a closed EVD
	d.dispatch(d.batch[:n])
	d.mu.Lock()
	d.leader = nil
	d.leave()
}

// leave is for a call that goes back to the program.
func (d *dispatcher) leave() {
	d.visited = true
	if d.leader == nil && (d.followers > 0 || d.dormant) {
		d.ringBell()
	}
}

// dispatch gives each connection its events a run at a time, so that one message
// can answer them all.
func (d *dispatcher) dispatch(events []dat.Event) {
	for rest := events; len(rest) > 0; {
		endpoint, n := rest[0].EP, 1
		for n < len(rest) && rest[n].EP == endpoint {
			n++
		}
		if endpoint != nil {
			endpoint.ConsumerContext().(*Conn).handle(rest[:n])
		}
		rest = rest[n:]
	}
	clear(events)
}

// fail ends every connection, once the adapter has closed the EVD.
func (d *dispatcher) fail(cause error) {
	d.mu.Lock()
	d.stopped = true
	conns := slices.Collect(maps.Keys(d.conns))
	d.mu.Unlock()
	for _, c := range conns {
		c.Lock()
		c.End(&Error{syscall.ECONNABORTED, cause})
		c.Unlock()
	}
}

func (d *dispatcher) wake(w *waiter) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w.woken = true
	switch {
	case w.following:
		w.following, d.visited = false, true
		d.followers--
		w.wakeUp <- struct{}{}
	case d.leader == w && d.blocked.Load():
		// This fails only if the EVD is full or closed, and then the wait ends anyway.
		_ = d.events.PostSoftware(0)
	}
}

// urge ends the grace period, for when the events matter and no call may come.
func (d *dispatcher) urge() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.visited = false
	if d.leader == nil {
		d.ringBell()
	}
}

func (d *dispatcher) ringBell() {
	d.dormant = false
	if d.cancelStarter() {
		go d.run()
		return
	}
	select {
	case d.bell <- struct{}{}:
	default:
	}
}

// run is the background goroutine.
func (d *dispatcher) run() {
	defer close(d.done)
	timer := time.NewTimer(gracePeriod)
	defer timer.Stop()
	d.mu.Lock()
	defer d.mu.Unlock()
	for period := gracePeriod; !d.stopped; {
		switch {
		case d.leader == nil && (d.followers > 0 || !d.visited):
			d.visited, period = false, gracePeriod
			d.lead(context.Background(), &d.background)
			continue
		case d.visited:
			d.visited = false
			timer.Reset(period)
			period = min(2*period, longestGracePeriod)
		default:
			d.dormant, period = true, gracePeriod
			timer.Stop()
		}
		d.mu.Unlock()
		select {
		case <-timer.C:
		case <-d.bell:
		}
		d.mu.Lock()
	}
}
