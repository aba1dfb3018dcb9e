//go:build linux && !udapl_portable

package soft

import (
	"cmp"
	"io"
	"math"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawSocket is a descriptor that Go's netpoller does not know. Its calls never
// block, so they bypass the scheduler too, and never cost a thread.
type rawSocket struct {
	conn   *conn
	fd     int
	poller *poller
	slot   int32

	input, room bool   // what the conn waits for
	direct      bool   // a spinner reads it without asking epoll
	events      uint32 // what epoll watches; with none, the socket is not in the set
}

// prepareDial sets the options that must precede a connect.
func prepareDial(fd uintptr, tos uint8) {
	// Without this, binding the source address takes a port from all peers.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	(&rawSocket{fd: int(fd)}).setTOS(tos)
}

// newSocket takes tcp over, unless it fails.
func newSocket(c *conn, tcp *net.TCPConn) (socket, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &rawSocket{conn: c}
	var dupErr error
	c.dev.opening.Lock()
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	c.dev.opening.Unlock()
	if err = cmp.Or(err, os.NewSyscallError("fcntl", dupErr)); err != nil {
		return nil, err
	}
	_ = tcp.Close()
	// Keepalives cover only a connection with nothing to send.
	limit := min(max(c.dev.config.PeerTimeout.Milliseconds(), 1), math.MaxInt32)
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit))
	return s, nil
}

func (s *rawSocket) setTOS(tos uint8) {
	if tos != 0 {
		// Only one applies, and a socket of the other family refuses it.
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, unix.IP_TOS, int(tos))
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(tos))
	}
}

func (s *rawSocket) serveFrom(p *poller) { s.poller, s.slot = p, p.sockets.add(s) }

func (s *rawSocket) watch(input, room bool) error {
	s.input, s.room = input, room
	var events uint32
	if input && !s.direct {
		events = unix.EPOLLIN
	}
	if room {
		events |= unix.EPOLLOUT
	}
	if events == s.events || s.poller == nil {
		return nil
	}
	// A socket that waits for nothing leaves the set, where a hang-up would
	// still be reported again and again.
	op, change := unix.EPOLL_CTL_MOD, int32(0)
	if s.events == 0 {
		op, change = unix.EPOLL_CTL_ADD, 1
	} else if events == 0 {
		op, change = unix.EPOLL_CTL_DEL, -1
	}
	if err := unix.EpollCtl(s.poller.set, op, s.fd, &unix.EpollEvent{Events: events, Fd: s.slot}); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	s.events = events
	s.poller.watched.Add(change)
	return nil
}

// transfers tells the race detector that a read follows the write that it saw,
// as package syscall does for its own calls.
var transfers atomic.Uint32

func (s *rawSocket) read(first, second []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	if len(second) == 0 {
		n, _, errno = syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd),
			uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), 0, 0, 0)
	} else {
		vector := [...]unix.Iovec{iovec(first), iovec(second)}
		n, errno = s.message(unix.SYS_RECVMSG, vector[:], 0)
	}
	if errno != 0 {
		return 0, transferError("recv", errno)
	}
	if raceDetector {
		transfers.Add(1)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return int(n), nil
}

func (s *rawSocket) write(pieces [][]byte) (int, error) {
	if raceDetector {
		transfers.Add(1)
	}
	var n uintptr
	var errno syscall.Errno
	if len(pieces) == 1 {
		n, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
			uintptr(unsafe.Pointer(&pieces[0][0])), uintptr(len(pieces[0])), unix.MSG_NOSIGNAL, 0, 0)
	} else {
		var vector [maxPieces]unix.Iovec
		for i, piece := range pieces {
			vector[i] = iovec(piece)
		}
		n, errno = s.message(unix.SYS_SENDMSG, vector[:len(pieces)], unix.MSG_NOSIGNAL)
	}
	if errno != 0 {
		return 0, transferError("send", errno)
	}
	return int(n), nil
}

func iovec(b []byte) unix.Iovec {
	v := unix.Iovec{Base: &b[0]}
	v.SetLen(len(b))
	return v
}

func (s *rawSocket) message(call uintptr, vector []unix.Iovec, flags uintptr) (uintptr, syscall.Errno) {
	header := unix.Msghdr{Iov: &vector[0]}
	header.SetIovlen(len(vector))
	n, _, errno := syscall.RawSyscall(call, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), flags)
	return n, errno
}

func transferError(call string, errno syscall.Errno) error {
	if errno == unix.EAGAIN || errno == unix.EINTR {
		return nil
	}
	return os.NewSyscallError(call, errno)
}

func (*rawSocket) flushed() bool { return true }

func (s *rawSocket) undelivered() int {
	const fin = 1 // counts as a byte
	n, _ := unix.IoctlGetInt(s.fd, unix.SIOCOUTQ)
	return max(n-fin, 0)
}

func (s *rawSocket) hungUp() bool {
	state := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(state, 0); err != unix.EINTR {
			return state[0].Revents == unix.POLLRDHUP
		}
	}
}

func (s *rawSocket) closeWrite() { _ = unix.Shutdown(s.fd, unix.SHUT_WR) }

func (s *rawSocket) close() {
	if s.poller != nil {
		// Closing would not leave the set while a child that has yet to exec holds a copy.
		_ = s.watch(false, false)
		s.poller.direct.CompareAndSwap(s, nil)
		s.poller.sockets.remove(s.slot)
	}
	_ = unix.Close(s.fd)
}
