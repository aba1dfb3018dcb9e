//go:build linux && !udapl_portable

package emul

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

// Watch is a poller's interest in one descriptor. Its source's lock guards it.
type Watch struct {
	poller *Poller
	source Source
	fd     int
	slot   int32

	wanted Readiness
	direct bool      // a spinner reads it without asking epoll
	asked  Readiness // of epoll; with nothing, the descriptor is not in the set
	closed bool

	inMemory bool
	polled   bool
	busy     atomic.Bool // since a spinner last looked for idle watches
}

// Watch has source served whenever fd is ready for what [Watch.Want] names. The descriptor
// must not block, and stays the caller's.
func (p *Poller) Watch(fd int, source Source) *Watch {
	w := &Watch{poller: p, source: source, fd: fd}
	w.slot = p.watches.add(w)
	return w
}

// Want says what the source waits for. It costs nothing unless that changes.
func (w *Watch) Want(wanted Readiness) error {
	w.wanted = wanted
	if w.direct {
		wanted &^= Readable
	}
	if wanted == w.asked {
		return nil
	}
	return w.ask(wanted)
}

func (w *Watch) ask(wanted Readiness) error {
	event := unix.EpollEvent{Fd: w.slot}
	if wanted&Readable != 0 {
		event.Events = unix.EPOLLIN
	}
	if wanted&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	// A descriptor that waits for nothing leaves the set, where a hang-up would
	// still be reported again and again.
	op, change := unix.EPOLL_CTL_MOD, int32(0)
	if w.asked == 0 {
		op, change = unix.EPOLL_CTL_ADD, 1
	} else if wanted == 0 {
		op, change = unix.EPOLL_CTL_DEL, -1
	}
	if err := unix.EpollCtl(w.poller.set, op, w.fd, &event); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	w.asked = wanted
	w.poller.inSet.Add(change)
	return nil
}

// Close comes before the descriptor's own, which would not leave the set while a child
// that has yet to exec holds a copy.
func (w *Watch) Close() {
	_ = w.Want(0)
	w.closed = true
	if w.inMemory {
		w.leavePolled()
		w.poller.inMemory.Add(-1)
	}
	w.poller.direct.CompareAndSwap(w, nil)
	w.poller.watches.remove(w.slot)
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

// serve serves the sources that are ready. manner is [IfIdle] or 0.
func (p *Poller) serve(ready *readyList, manner Readiness) {
	for _, event := range ready.events[:ready.n] {
		w := p.watches.get(event.Fd)
		if w == nil {
			continue
		}
		// An error or a hang-up is for both directions.
		readiness := manner
		if event.Events != unix.EPOLLOUT {
			readiness |= Readable
		}
		if event.Events != unix.EPOLLIN {
			readiness |= Writable
		}
		w.source.Serve(readiness)
	}
}

// watchTable finds the watch of an epoll event, without a lock.
type watchTable struct {
	slots atomic.Pointer[[]atomic.Pointer[Watch]]

	mu   sync.Mutex
	free []int32
}

// noSlot marks the event of something that has no watch.
const noSlot = park.InterruptFD

func (t *watchTable) get(slot int32) *Watch {
	if slot == noSlot {
		return nil
	}
	return (*t.slots.Load())[slot].Load()
}

func (t *watchTable) add(w *Watch) int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.free) == 0 {
		t.grow()
	}
	slot := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	(*t.slots.Load())[slot].Store(w)
	return slot
}

func (t *watchTable) grow() {
	var old []atomic.Pointer[Watch]
	if slots := t.slots.Load(); slots != nil {
		old = *slots
	}
	grown := make([]atomic.Pointer[Watch], max(2*len(old), 16))
	for i := range grown {
		if i < len(old) {
			grown[i].Store(old[i].Load())
		} else {
			t.free = append(t.free, int32(i))
		}
	}
	t.slots.Store(&grown)
}

func (t *watchTable) remove(slot int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	(*t.slots.Load())[slot].Store(nil)
	t.free = append(t.free, slot)
}
