//go:build linux && !udapl_portable

package emul

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

const (
	// lease is how long descriptors are left to a program that has just waited or spun,
	// in the hope that it comes back. Handing them over each time would double a round
	// trip. A lease lasts for up to twice this, so that few visits have to renew it.
	lease = time.Millisecond
	// leasesWithheld is how many leases a program goes without, once one has held up a
	// write on which it may have been spinning.
	leasesWithheld = 4096
)

// Poller watches descriptors for a wire.
//
// One goroutine at a time leads: it waits for all the descriptors, and serves them.
// That is a completion queue's waiter if there is one, so that a message wakes the
// goroutine that wants it and no other. Further waiters follow, on their channels.
// When no program has come by for a lease, the poller's own goroutine, the standby,
// leads. Spinners, which are callers of Progress, serve without leading.
type Poller struct {
	watches watchTable
	set     int          // the epoll set
	inSet   atomic.Int32 // how many watches it holds
	writes  writeWatch

	inMemory atomic.Int32 // how many watches are of memory
	polled   polledSet

	// parking is the leader's. While there is none, mu guards it, and spinners conceal
	// the set from the netpoller: each message would wake a thread for nothing.
	parking *park.Waiter
	direct  atomic.Pointer[Watch] // the one that spinners read without asking epoll

	// These belong to the leader.
	check             func(uintptr) bool
	ready             readyList
	looked            bool  // at the set, in this wait
	lastAlone, likely int32 // slots: likely was ready alone twice running

	standby waiter
	alarm   alarm // ends the standby's rest
	done    chan struct{}
	leading sync.WaitGroup

	postponed postponed

	mu        sync.Mutex
	leader    *waiter
	followers list[waiter]
	leaseEnds time.Duration // as Now counts
	leased    bool          // since the standby last came back
	dormant   bool          // the standby rests, with no alarm set
	spanning  int           // queue pairs whose waiters may be elsewhere: they allow no lease
	withheld  int           // leases that are yet to be refused
	closed    bool
}

// PollerCount is how many pollers suit a device with a socket for each connection.
func PollerCount() int { return min(max(runtime.GOMAXPROCS(0), 4), 16) }

// NewPoller starts a poller. Several devices may share it.
func NewPoller() (*Poller, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p := &Poller{set: set, lastAlone: noSlot, likely: noSlot, done: make(chan struct{})}
	p.check = p.mayBeReady
	if err := p.openDescriptors(); err != nil {
		p.closeDescriptors()
		return nil, err
	}
	go p.standBy()
	return p, nil
}

func (p *Poller) openDescriptors() (err error) {
	p.parking, err = park.NewWaiter(p.set)
	if err != nil {
		return err
	}
	if err := p.parking.AllowSleep(park.SleepLimit); err != nil {
		return err
	}
	return p.alarm.open()
}

// Close ends the poller, whose watches have been closed.
func (p *Poller) Close() {
	p.mu.Lock()
	if p.leader != nil {
		p.leader.wake()
	}
	p.wakeStandby(0)
	p.closed = true
	p.mu.Unlock()
	<-p.done
	p.leading.Wait()
	p.postponed.stop()
	p.closeDescriptors()
}

func (p *Poller) closeDescriptors() {
	_ = p.alarm.file.Close()
	if p.parking != nil {
		p.parking.Close()
	}
	_ = unix.Close(p.set)
}

// interrupt ends the leader's sleep, or else the next leader's.
func (p *Poller) interrupt() { p.parking.Interrupt() }

func (p *Poller) addSpanning(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spanning += n
	p.wakeStandby(0)
}

// grantLease reports whether the program that is here may keep the descriptors for a while.
func (p *Poller) grantLease() bool {
	if p.withheld > 0 {
		p.withheld--
		return false
	}
	if p.spanning > 0 {
		return false
	}
	p.leased = true
	// The program puts the alarm off itself. If the standby woke to do that, its thread
	// would take a core from a spinner, or drive a waiter away from its peer's core.
	if now := Now(); p.leaseEnds-now < lease || p.dormant {
		p.leaseEnds = now + 2*lease
		p.wakeStandby(2 * lease)
	}
	return true
}

func (p *Poller) wakeStandby(after time.Duration) {
	p.dormant = false
	if !p.closed {
		p.alarm.set(after)
	}
}

// standBy moves one-sided operations, and everything else, while no program does.
func (p *Poller) standBy() {
	defer close(p.done)
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		switch left := p.leaseEnds - Now(); {
		case left > 0 && p.spanning == 0:
			p.wakeStandby(left)
		case p.leader != nil || !p.followers.empty():
			p.dormant, p.leased = true, false
			p.alarm.clear()
		case p.leased && p.writes.watched.Load():
			p.leased = false
			p.reviewLease()
			continue
		default:
			p.alarm.clear()
			p.standby.woken.Store(false)
			p.lead(&p.standby)
			p.callFollower()
			continue
		}
		p.mu.Unlock()
		p.alarm.wait()
		p.mu.Lock()
	}
}

// reviewLease withholds further leases if the one that has run out held up a peer's write.
// It releases the lock meanwhile.
func (p *Poller) reviewLease() {
	p.mu.Unlock()
	p.endDirect()
	p.writes.seen.Store(false)
	var ready readyList
	ready.collect(p.set)
	p.serve(&ready, 0)
	p.pollMemory(&spinner{passes: 1})
	p.mu.Lock()
	if p.writes.seen.Load() {
		p.withheld = leasesWithheld
	}
}

// park serves the descriptors, or waits for its turn to, until w is woken.
func (p *Poller) park(w *waiter) {
	p.flush()
	if p.inMemory.Load() > 0 {
		p.spinFirst(w)
		if w.woken.Load() {
			return
		}
	}
	p.mu.Lock()
	for p.leader != nil && !w.woken.Load() {
		if p.leader == &p.standby {
			p.standby.wake()
		}
		p.followers.add(&w.following, w)
		p.mu.Unlock()
		<-w.signals
		p.mu.Lock()
		p.followers.remove(&w.following)
	}
	if !w.woken.Load() {
		p.lead(w)
	}
	if p.grantLease() && p.leader == &p.standby {
		p.standby.wake() // to attend to the alarm
	}
	if p.leader == nil {
		p.callFollower()
		if p.dormant {
			p.wakeStandby(0)
		}
	}
	p.mu.Unlock()
}

func (p *Poller) callFollower() {
	if !p.followers.empty() {
		p.followers.first.member.signal()
	}
}
