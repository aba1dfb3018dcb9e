package park

import (
	"cmp"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Gate shows a descriptor to the netpoller, and can hide it again. The netpoller
// wakes a thread whenever a descriptor that it holds becomes ready, even with no
// goroutine waiting, which doubles the cost to one that waits elsewhere.
type Gate struct {
	file      *os.File // an epoll set of watched alone
	raw       syscall.RawConn
	epoll     int
	watched   int
	concealed bool
}

// NewGate returns an open gate for fd, which stays the caller's.
func NewGate(fd int) (*Gate, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(epoll, true) // If this fails, so does the deadline below.
	g := &Gate{file: os.NewFile(uintptr(epoll), "epoll"), epoll: epoll, watched: fd}
	g.raw, _ = g.file.SyscallConn()
	err = os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	if err = cmp.Or(err, g.file.SetReadDeadline(time.Time{})); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Wait calls done, and again each time the descriptor may be readable, until it
// says true. It fails with [os.ErrDeadlineExceeded] from Interrupt until Resume.
func (g *Gate) Wait(done func(uintptr) bool) error { return g.raw.Read(done) }

// Interrupt ends the current Wait, or else the next.
func (g *Gate) Interrupt() { _ = g.file.SetReadDeadline(time.Unix(1, 0)) }

// Resume undoes Interrupt. It reports false once the gate is closed.
func (g *Gate) Resume() bool { return g.file.SetReadDeadline(time.Time{}) == nil }

// Conceal says whether the netpoller is kept from the descriptor. Its callers must
// take turns, with each other and with Concealed and Close.
func (g *Gate) Conceal(concealed bool) {
	if concealed == g.concealed {
		return
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN}
	if g.concealed = concealed; concealed {
		event.Events = 0
	}
	_ = unix.EpollCtl(g.epoll, unix.EPOLL_CTL_MOD, g.watched, &event) // A change allocates nothing, so cannot fail.
}

// Concealed returns what Conceal was last told.
func (g *Gate) Concealed() bool { return g.concealed }

// Close ends the current Wait and all later ones, and returns once the waiter has
// left. A second call does no harm.
func (g *Gate) Close() { _ = g.file.Close() }
