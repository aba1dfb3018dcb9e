package shm

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxLinks is a quarter of the mappings that Linux allows a process by default. The Go
// runtime dies if it can have no more, or no more addresses.
const maxLinks = min(16<<10, math.MaxInt/2/SegmentSize)

var links atomic.Int32

// Link is one side of a shared segment, and the unix socket that goes with it. A byte on
// the socket wakes the peer, and the socket's end tells that the peer has gone.
type Link struct {
	Reader Reader
	Writer Writer
	Socket int

	segment []byte
}

// attach maps memory, which stays the caller's. It takes socket over, unless it fails.
func attach(socket, memory int, side Side) (*Link, error) {
	segment, err := unix.Mmap(memory, 0, SegmentSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	// A child must not keep the pages, and a huge page would cost an idle link megabytes.
	_ = unix.Madvise(segment, unix.MADV_DONTFORK)
	_ = unix.Madvise(segment, unix.MADV_NOHUGEPAGE)
	links.Add(1)
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // It never fails.
	l := &Link{Socket: socket, segment: segment}
	l.Reader, l.Writer = Attach(segment, side, binary.LittleEndian.Uint64(salt[:]), l.notify)
	return l, nil
}

const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// newMemory makes a segment whose size nobody can change.
func newMemory() (int, error) {
	memory, err := unix.MemfdCreate("udapl", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	err = unix.Ftruncate(memory, SegmentSize)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(memory), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		_ = unix.Close(memory)
		return 0, fmt.Errorf("cannot size shared memory: %w", err)
	}
	return memory, nil
}

var errUnsafeMemory = fmt.Errorf("the peer offered memory that is not a sealed segment: %w", syscall.EPROTO)

// checkMemory refuses a descriptor whose pages could fault: one that is short, can
// shrink, or needs huge pages.
func checkMemory(memory int) error {
	sealed, err := unix.FcntlInt(uintptr(memory), unix.F_GET_SEALS, 0)
	if err != nil || sealed&seals != seals {
		return errUnsafeMemory
	}
	var file unix.Stat_t
	var system unix.Statfs_t
	err = cmp.Or(unix.Fstat(memory, &file), unix.Fstatfs(memory, &system))
	if err != nil || file.Size != SegmentSize || system.Type != unix.TMPFS_MAGIC {
		return errUnsafeMemory
	}
	return nil
}

// notify may fail: a full socket has woken the peer already, and Drain finds a closed one.
func (l *Link) notify() {
	var one byte
	_, _, _ = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(l.Socket), uintptr(unsafe.Pointer(&one)), 1,
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
}

// Drain takes notifications off the socket. It fails with [io.EOF] once the peer has closed
// its end, or with [ErrDescriptor].
func (l *Link) Drain() error {
	var notifications [64]byte
	_, err := receivePlain(l.Socket, notifications[:])
	return err
}

// Trim gives the pages of the outbound ring back to the system, if the peer has read
// all of it, and reports whether it had.
func (l *Link) Trim() bool {
	if !l.Writer.Drained() {
		return false
	}
	_ = unix.Madvise(l.Writer.data, unix.MADV_REMOVE) // Locked pages stay.
	return true
}

// Close ends this side's part. The peer can still read what was written.
func (l *Link) Close() {
	hangUp(l.Socket)
	_ = unix.Munmap(l.segment)
	links.Add(-1)
}
