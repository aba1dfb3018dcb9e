package shm

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Whoever can write to a unix socket can attach descriptors. Reading past them, or closing
// the socket, releases them, and that can block for as long as the sender likes: one may be
// a TCP socket that lingers. So this file is how sockets are read and closed.

// ErrDescriptor reports a descriptor where the protocol has none.
var ErrDescriptor = fmt.Errorf("the peer passed a descriptor: %w", syscall.EPROTO)

// receivePlain reads what has arrived, which may be nothing. It fails with [io.EOF] at the
// end, and with [ErrDescriptor], having read nothing, if a descriptor comes with the bytes.
func receivePlain(socket int, into []byte) (int, error) {
	vector := unix.Iovec{Base: &into[0]}
	vector.SetLen(len(into))
	message := unix.Msghdr{Iov: &vector, Iovlen: 1}
	n, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(socket), uintptr(unsafe.Pointer(&message)),
		unix.MSG_PEEK|unix.MSG_DONTWAIT)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0 || n == 0:
		return 0, io.EOF
	case message.Flags&unix.MSG_CTRUNC != 0:
		return 0, ErrDescriptor
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(socket), uintptr(unsafe.Pointer(&into[0])), n,
		unix.MSG_DONTWAIT, 0, 0) // The bytes are there.
	return int(n), nil
}

// keepInOrder stops the kernel from dropping a byte that is sent out of band, and with it
// a descriptor, unseen.
func keepInOrder(socket int) { _ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_OOBINLINE, 1) }

// hangUp closes a socket without blocking.
func hangUp(socket int) {
	// Nothing more can arrive. And closing alone would not tell the peer while a forked
	// child holds a copy.
	_ = unix.Shutdown(socket, unix.SHUT_RDWR)
	var unread [1 << 10]byte
	_, err := receivePlain(socket, unread[:])
	if err == nil {
		_, err = receivePlain(socket, unread[:])
	}
	if errors.Is(err, io.EOF) {
		_ = unix.Close(socket)
	} else {
		closeAside(socket)
	}
}

// closeListener hangs up on those who wait to be accepted, too.
func closeListener(listener int) {
	_ = unix.Shutdown(listener, unix.SHUT_RDWR)
	for socket, ok := accept(listener); ok; socket, ok = accept(listener) {
		hangUp(socket)
	}
	_ = unix.Close(listener)
}

func accept(listener int) (int, bool) {
	socket, _, err := unix.Accept4(listener, socketFlags)
	if err != nil {
		return 0, false
	}
	keepInOrder(socket)
	return socket, true
}

// closingAside lets the closes that may block hold one thread between them.
var closingAside sync.Mutex

// setAside counts those closes. From maxSetAside on, new connections stay on TCP, so that
// a peer cannot fill the table of descriptors.
var setAside atomic.Int32

const maxSetAside = 64

// closeAside hands fd to a goroutine, which ends when the close does.
func closeAside(fd int) {
	setAside.Add(1)
	go func() {
		defer setAside.Add(-1)
		closingAside.Lock()
		defer closingAside.Unlock()
		_ = unix.Close(fd)
	}()
}
