package park

import (
	"cmp"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Waiter shows a descriptor to the netpoller, and can hide it again. The netpoller
// wakes a thread whenever a descriptor that it holds becomes ready, even with no
// goroutine waiting, which doubles the cost to one that waits elsewhere.
//
// The netpoller holds a duplicate at first. Hiding takes an epoll set in between,
// which slows every wake-up, so that replaces the duplicate only when first needed.
type Waiter struct {
	watched int
	entry   atomic.Pointer[entry]
	thread  *thread // nil unless it may Sleep

	epoll     int // or noEpoll
	concealed bool
}

const noEpoll = -1

// entry is what the netpoller holds.
type entry struct {
	*os.File
	raw syscall.RawConn
}

// newEntry takes fd over, even if it fails.
func newEntry(fd int) (*entry, error) {
	err := os.NewSyscallError("fcntl", unix.SetNonblock(fd, true))
	e := &entry{File: os.NewFile(uintptr(fd), "RDMA events")}
	e.raw, _ = e.SyscallConn()
	// A deadline is refused unless the netpoller took the descriptor.
	if err := cmp.Or(err, e.SetReadDeadline(time.Time{})); err != nil {
		_ = e.Close()
		return nil, err
	}
	return e, nil
}

// NewWaiter returns a waiter for fd, which stays the caller's and becomes non-blocking.
func NewWaiter(fd int) (*Waiter, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	e, err := newEntry(duplicate)
	if err != nil {
		return nil, err
	}
	w := &Waiter{watched: fd, epoll: noEpoll}
	w.entry.Store(e)
	return w, nil
}

// Wait calls done, and again each time the descriptor may be readable, until it
// says true. It fails with [os.ErrDeadlineExceeded] from Interrupt until Resume, and
// otherwise if the descriptor has failed or the waiter is closed.
func (w *Waiter) Wait(done func(uintptr) bool) error {
	w.Conceal(false)
	if w.thread != nil {
		w.thread.yieldDue = true
	}
	return w.entry.Load().raw.Read(done)
}

// Interrupt ends the current Sleep or Wait, or else the next Wait. Any goroutine may
// call it. The other methods take turns, but for the Close of a waiter that only waits.
func (w *Waiter) Interrupt() {
	if w.thread == nil || !w.thread.wake() {
		_ = w.entry.Load().SetReadDeadline(time.Unix(1, 0)) // It fails only once closed.
	}
}

// Resume undoes Interrupt. The caller then looks for what that was about.
func (w *Waiter) Resume() {
	_ = w.entry.Load().SetReadDeadline(time.Time{}) // It fails only once closed.
	if w.thread != nil {
		w.thread.state.Store(awake)
	}
}

// Conceal says whether to keep the descriptor from the netpoller until the next Wait,
// and may Interrupt. It must be an epoll set: other kinds wake even those who watch
// them for nothing. If the process has no descriptor to spare, Conceal does nothing,
// which costs only speed.
func (w *Waiter) Conceal(concealed bool) {
	if concealed == w.concealed || w.epoll == noEpoll && !w.interpose() {
		return
	}
	var event unix.EpollEvent
	w.concealed = concealed
	if !concealed {
		event.Events = unix.EPOLLIN
	}
	_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_MOD, w.watched, &event) // A change allocates nothing, so cannot fail.
}

func (w *Waiter) interpose() bool {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	e, err := newEntry(epoll)
	if err != nil {
		return false
	}
	if unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, w.watched, new(unix.EpollEvent)) != nil {
		_ = e.Close()
		return false
	}
	w.epoll = epoll
	_ = w.entry.Swap(e).Close()
	w.Interrupt() // in place of any that went to the duplicate
	return true
}

// Concealed reports whether the netpoller is kept from the descriptor.
func (w *Waiter) Concealed() bool { return w.concealed }

// Close ends the current Wait and all later ones, and returns once its caller has
// left. A second call does no harm.
func (w *Waiter) Close() {
	if w.entry.Load().Close() == nil && w.thread != nil {
		_ = unix.Close(w.thread.eventfd)
	}
}
