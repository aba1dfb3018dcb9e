package park

import (
	"cmp"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Gate shows a descriptor to the netpoller, and can hide it again. The netpoller
// wakes a thread whenever a descriptor that it holds becomes ready, even with no
// goroutine waiting, which doubles the cost to one that waits elsewhere.
//
// The netpoller holds a duplicate at first. Hiding takes an epoll set in between,
// which slows every wake-up, so that replaces the duplicate only when first needed.
type Gate struct {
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
	if err = cmp.Or(err, e.SetReadDeadline(time.Time{})); err != nil {
		_ = e.Close()
		return nil, err
	}
	return e, nil
}

// NewGate returns a gate for fd, which stays the caller's and becomes non-blocking.
func NewGate(fd int) (*Gate, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	e, err := newEntry(duplicate)
	if err != nil {
		return nil, err
	}
	g := &Gate{watched: fd, epoll: noEpoll}
	g.entry.Store(e)
	return g, nil
}

// Wait calls done, and again each time the descriptor may be readable, until it
// says true. It fails with [os.ErrDeadlineExceeded] from Interrupt until Resume, and
// otherwise if the descriptor has failed or the gate is closed.
func (g *Gate) Wait(done func(uintptr) bool) error {
	if g.Conceal(false); g.thread != nil {
		g.thread.yieldDue = true
	}
	return g.entry.Load().raw.Read(done)
}

// Interrupt ends the current Sleep or Wait, or else the next Wait. Any goroutine may
// call it. The other methods take turns, but for the Close of a gate that only waits.
func (g *Gate) Interrupt() {
	if g.thread == nil || !g.thread.wake() {
		_ = g.entry.Load().SetReadDeadline(time.Unix(1, 0)) // It fails only once closed.
	}
}

// Resume undoes Interrupt. The caller then looks for what that was about.
func (g *Gate) Resume() {
	_ = g.entry.Load().SetReadDeadline(time.Time{}) // It fails only once closed.
	if g.thread != nil {
		g.thread.state.Store(awake)
	}
}

// Conceal says whether to keep the descriptor from the netpoller until the next Wait,
// and may Interrupt. It must be an epoll set: other kinds wake even those who watch
// them for nothing. If the process has no descriptor to spare, Conceal does nothing,
// which costs only speed.
func (g *Gate) Conceal(concealed bool) {
	if concealed == g.concealed || g.epoll == noEpoll && !g.interpose() {
		return
	}
	var event unix.EpollEvent
	if g.concealed = concealed; !concealed {
		event.Events = unix.EPOLLIN
	}
	_ = unix.EpollCtl(g.epoll, unix.EPOLL_CTL_MOD, g.watched, &event) // A change allocates nothing, so cannot fail.
}

func (g *Gate) interpose() bool {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	e, err := newEntry(epoll)
	if err != nil {
		return false
	}
	if unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, g.watched, new(unix.EpollEvent)) != nil {
		_ = e.Close()
		return false
	}
	g.epoll = epoll
	_ = g.entry.Swap(e).Close()
	g.Interrupt() // in place of any that went to the duplicate
	return true
}

// Concealed reports whether the netpoller is kept from the descriptor.
func (g *Gate) Concealed() bool { return g.concealed }

// Close ends the current Wait and all later ones, and returns once the waiter has
// left. A second call does no harm.
func (g *Gate) Close() {
	if g.entry.Load().Close() == nil && g.thread != nil {
		_ = unix.Close(g.thread.bell)
	}
}
