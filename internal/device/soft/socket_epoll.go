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
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/emul"
)

// rawSocket is a descriptor that Go's netpoller does not know. Its calls never
// block, so they bypass the scheduler too, and never cost a thread.
type rawSocket struct {
	source  emul.Source
	fd      int
	watch   *emul.Watch // nil until serveFrom
	finSent bool
}

// prepareDial sets the options that must precede a connect.
func prepareDial(fd uintptr, tos uint8) {
	// Without this, binding the source address takes a port from all peers.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	(&rawSocket{fd: int(fd)}).setTOS(tos)
}

// newSocket takes tcp over, unless it fails.
func newSocket(d *adapter, source emul.Source, tcp *net.TCPConn) (transport, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &rawSocket{source: source}
	var dupErr error
	d.opening.Lock()
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	d.opening.Unlock()
	if err := cmp.Or(err, os.NewSyscallError("fcntl", dupErr)); err != nil {
		return nil, err
	}
	_ = tcp.Close()
	return s, nil
}

// limitStalls also finds a vanished peer, as keepalives do only with nothing to send.
func (s *rawSocket) limitStalls(limit time.Duration) {
	milliseconds := min(max(limit.Milliseconds(), 1), math.MaxInt32)
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(milliseconds))
}

func (s *rawSocket) silence() time.Duration {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	// The answer to the latest retransmission or window probe may be on its way.
	if err != nil || info.Retransmits <= 1 && info.Probes <= 1 {
		return 0
	}
	return time.Duration(info.Last_ack_recv) * time.Millisecond
}

func (s *rawSocket) setTOS(tos uint8) {
	if tos != 0 {
		// Only one applies, and a socket of the other family refuses it.
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, unix.IP_TOS, int(tos))
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(tos))
	}
}

func (s *rawSocket) serveFrom(p *emul.Poller) { s.watch = p.Watch(s.fd, s.source) }

func (s *rawSocket) want(wanted emul.Readiness) error {
	if s.watch == nil {
		return nil
	}
	return s.watch.Want(wanted)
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
	if emul.RaceDetector {
		transfers.Add(1)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return int(n), nil
}

func (s *rawSocket) write(pieces [][]byte) (int, error) {
	if emul.RaceDetector {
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
	if errno == unix.EFAULT {
		return 0, nil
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

func (s *rawSocket) segmentSize() int {
	// Only loopback has larger segments than this, and it tells of half its own at first.
	const largestJumbo = 10_000
	size, _ := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if size > largestJumbo {
		return 0
	}
	return size
}

func (*rawSocket) ready(reported emul.Readiness) emul.Readiness { return reported }
func (*rawSocket) room() int                                    { return largeSize }
func (*rawSocket) flushed() bool                                { return true }

func (s *rawSocket) undelivered() (int, bool) {
	n, _ := unix.IoctlGetInt(s.fd, unix.SIOCOUTQ)
	if s.finSent {
		n-- // It counts as a byte.
	}
	return max(n, 0), true
}

func (s *rawSocket) hungUp() bool {
	state := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(state, 0); err != unix.EINTR {
			return state[0].Revents == unix.POLLRDHUP
		}
	}
}

func (s *rawSocket) closeWrite() { s.finSent = unix.Shutdown(s.fd, unix.SHUT_WR) == nil }

func (s *rawSocket) close() {
	if s.watch != nil {
		s.watch.Close()
	}
	_ = unix.Close(s.fd)
}
