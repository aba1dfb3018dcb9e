//go:build linux && !udapl_portable

package soft

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

// lease is how long sockets are left to a program that has just waited or spun,
// in the hope that it comes back. Handing them over each time would double a
// round trip. The keeper looks once a lease, so it returns within two.
const lease = time.Millisecond

// poller watches a share of the device's sockets.
//
// One goroutine at a time leads: it waits at the gate and serves all the
// sockets. That is a completion queue's waiter if there is one, so that a
// message wakes the goroutine that wants it and no other. Further waiters
// follow, on their bells. When no program has come by for a lease, the poller's
// own goroutine, the keeper, leads. Spinners serve sockets without leading.
type poller struct {
	spares  spares
	sockets socketTable
	set     int          // the epoll set of the sockets
	watched atomic.Int32 // how many it holds

	// gate is the leader's. While there is none, mu guards it, and spinners conceal
	// the set from the netpoller: each message would wake a thread for nothing.
	gate   *park.Gate
	direct atomic.Pointer[rawSocket] // the socket that spinners read directly

	// These belong to the leader.
	check             func(uintptr) bool
	ready             readyList
	looked            bool  // at the set, in this wait
	lastAlone, likely int32 // slots: likely was ready alone twice running

	keeper  sleeper
	alarm   alarm // ends the keeper's rest
	done    chan struct{}
	leading sync.WaitGroup

	postponed postponed

	mu         sync.Mutex
	leader     *sleeper
	followers  []*sleeper
	visited    bool // by a waiter or a spinner, since the keeper last looked
	dormant    bool // the keeper rests, with no alarm set
	straddlers int  // queue pairs whose waiters may be elsewhere: they allow no lease
	closed     bool
}

func pollerCount() int { return min(max(runtime.GOMAXPROCS(0), 4), 16) }

func newPoller() (*poller, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p := &poller{set: set, lastAlone: noSlot, likely: noSlot, done: make(chan struct{})}
	p.check = p.mayBeReady
	if err := p.openDescriptors(); err != nil {
		p.closeDescriptors()
		return nil, err
	}
	go p.keep()
	return p, nil
}

func (p *poller) openDescriptors() (err error) {
	if p.gate, err = park.NewGate(p.set); err != nil {
		return err
	}
	if err := p.gate.AllowSleep(); err != nil {
		return err
	}
	return p.alarm.open()
}

func (p *poller) close() {
	p.mu.Lock()
	if p.leader != nil {
		p.leader.wake()
	}
	p.rouseKeeper(0)
	p.closed = true
	p.mu.Unlock()
	<-p.done
	p.leading.Wait()
	p.postponed.stop()
	p.closeDescriptors()
}

func (p *poller) closeDescriptors() {
	_ = p.alarm.file.Close()
	if p.gate != nil {
		p.gate.Close()
	}
	_ = unix.Close(p.set)
}

// interrupt ends the leader's sleep, or else the next leader's.
func (p *poller) interrupt() { p.gate.Interrupt() }

func (p *poller) addStraddlers(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.straddlers += n
	p.rouseKeeper(0)
}

func (p *poller) rouseKeeper(after time.Duration) {
	if p.straddlers > 0 {
		after = 0
	}
	if p.dormant = false; !p.closed {
		p.alarm.set(after)
	}
}

// keep moves one-sided operations, and everything else, while no program does.
func (p *poller) keep() {
	defer close(p.done)
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		switch {
		case p.visited && p.straddlers == 0:
			p.visited = false
			p.rouseKeeper(lease)
		case p.leader != nil || len(p.followers) > 0:
			p.dormant = true
			p.alarm.clear()
		default:
			p.alarm.clear()
			p.keeper.woken.Store(false)
			p.lead(&p.keeper)
			p.callFollower()
			continue
		}
		p.mu.Unlock()
		p.alarm.wait()
		p.mu.Lock()
	}
}

// park serves the sockets, or waits for its turn to, until s is woken.
func (p *poller) park(s *sleeper) {
	p.flush()
	p.mu.Lock()
	for p.leader != nil && !s.woken.Load() {
		if p.leader == &p.keeper {
			p.keeper.wake()
		}
		p.followers = append(p.followers, s)
		p.mu.Unlock()
		<-s.bell
		p.mu.Lock()
		i := slices.Index(p.followers, s)
		p.followers = slices.Delete(p.followers, i, i+1)
	}
	if !s.woken.Load() {
		p.lead(s)
	}
	if p.visited = true; p.leader == nil {
		p.callFollower()
		if p.dormant {
			p.rouseKeeper(lease)
		}
	}
	p.mu.Unlock()
}

func (p *poller) callFollower() {
	if len(p.followers) > 0 {
		p.followers[0].ring()
	}
}

// readyList is the result of one look at the epoll set.
type readyList struct {
	events [32]unix.EpollEvent
	n      int
}

func (l *readyList) collect(set int) bool {
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(set),
			uintptr(unsafe.Pointer(&l.events[0])), uintptr(len(l.events)), 0, 0, 0)
		if errno != unix.EINTR {
			l.n = max(int(n), 0)
			return l.n > 0
		}
	}
}

// serve runs the engines of the ready sockets. A spinner passes over one that is
// busy. An event may be stale, and then costs one system call in vain.
func (p *poller) serve(ready *readyList, spinning bool) {
	for _, event := range ready.events[:ready.n] {
		s := p.sockets.get(event.Fd)
		if s == nil {
			continue
		}
		if !spinning {
			s.conn.mu.Lock()
		} else if !s.conn.mu.TryLock() {
			continue
		}
		s.conn.serve(event.Events != unix.EPOLLOUT, event.Events != unix.EPOLLIN)
	}
}

// socketTable finds the socket of an epoll event, without a lock.
type socketTable struct {
	slots atomic.Pointer[[]atomic.Pointer[rawSocket]]

	mu   sync.Mutex
	free []int32
}

// noSlot marks the event of something that is no socket.
const noSlot = park.Bell

func (t *socketTable) get(slot int32) *rawSocket {
	if slot == noSlot {
		return nil
	}
	return (*t.slots.Load())[slot].Load()
}

func (t *socketTable) add(s *rawSocket) int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.free) == 0 {
		var old []atomic.Pointer[rawSocket]
		if slots := t.slots.Load(); slots != nil {
			old = *slots
		}
		grown := make([]atomic.Pointer[rawSocket], max(2*len(old), 16))
		for i := range grown {
			if i < len(old) {
				grown[i].Store(old[i].Load())
			} else {
				t.free = append(t.free, int32(i))
			}
		}
		t.slots.Store(&grown)
	}
	slot := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	(*t.slots.Load())[slot].Store(s)
	return slot
}

func (t *socketTable) remove(slot int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	(*t.slots.Load())[slot].Store(nil)
	t.free = append(t.free, slot)
}
