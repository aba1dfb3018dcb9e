//go:build linux && cgo

package verbs

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

// sourceSet is a set of the descriptors that an adapter's events come from.
type sourceSet uint8

const (
	fromCM sourceSet = 1 << iota
	fromAsync
	fromFile
	fromWake
)

// maxSources counts those, and the eventfd of a sleep.
const maxSources = 5

// The timeouts of eventSources.ready.
const (
	noWait  = 0
	forEver = -1
)

// eventSources gathers an adapter's descriptors in one epoll set, so that one
// goroutine can wait for them all in the netpoller.
type eventSources struct {
	epoll, wakes, inotify int
	parking               *park.Waiter

	path string // the watched file
	file os.FileInfo
}

func newEventSources(cm, async int) (*eventSources, error) {
	s := &eventSources{epoll: -1, wakes: -1, inotify: -1}
	if err := s.open(cm, async); err != nil {
		s.close()
		return nil, fmt.Errorf("watch for RDMA events: %w", err)
	}
	return s, nil
}

func (s *eventSources) open(cm, async int) (err error) {
	s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	s.wakes, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return err
	}
	for source, fd := range map[sourceSet]int{fromCM: cm, fromAsync: async, fromWake: s.wakes} {
		if err := s.add(source, fd); err != nil {
			return err
		}
	}
	s.parking, err = park.NewWaiter(s.epoll)
	if err != nil {
		return err
	}
	return s.parking.AllowSleep(park.SleepLimit)
}

func (s *eventSources) add(source sourceSet, fd int) error {
	if err := unix.SetNonblock(fd, true); err != nil {
		return err
	}
	return unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(source)})
}

// remove stops watching a descriptor that has failed, and so is always ready.
func (s *eventSources) remove(fd int) {
	_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, fd, nil) // It fails only if removed already.
}

// watchFile makes the set ready when path may have gone. It watches the folder,
// because a file that is open gets no event of its own.
func (s *eventSources) watchFile(path string) (err error) {
	s.path = path
	s.file, err = os.Stat(path)
	if err != nil {
		return err
	}
	s.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("inotify_init: %w", err)
	}
	if _, err := unix.InotifyAddWatch(s.inotify, filepath.Dir(path), unix.IN_DELETE); err != nil {
		return fmt.Errorf("inotify_add_watch: %w", err)
	}
	if err := s.add(fromFile, s.inotify); err != nil {
		return err
	}
	_, err = os.Stat(path) // It may have gone before the watch began.
	return err
}

// fileGone consumes the watch's events, and looks at the file.
func (s *eventSources) fileGone() bool {
	var events [4096]byte
	_, _ = unix.Read(s.inotify, events[:]) // What is left keeps the set ready.
	file, err := os.Stat(s.path)
	return err != nil || !os.SameFile(file, s.file)
}

// wake makes the set ready once.
func (s *eventSources) wake() {
	_, _ = unix.Write(s.wakes, binary.NativeEndian.AppendUint64(nil, 1)) // The counter cannot fill.
}

// ready returns the sources that have something to read.
func (s *eventSources) ready(milliseconds int) sourceSet {
	var events [maxSources]unix.EpollEvent
	n, err := unix.EpollWait(s.epoll, events[:], milliseconds)
	for err == syscall.EINTR { //nolint:errorlint // A bare errno.
		n, err = unix.EpollWait(s.epoll, events[:], milliseconds)
	}
	return s.collect(events[:max(n, 0)])
}

// await is ready, but waits: in the netpoller, after some milliseconds on the caller's
// thread if keepThread. It returns none after an Interrupt.
func (s *eventSources) await(keepThread bool) (ready sourceSet) {
	if keepThread {
		var events [maxSources]unix.EpollEvent
		n, interrupted := s.parking.Sleep(events[:])
		if n > 0 || interrupted {
			return s.collect(events[:n])
		}
	}
	err := s.parking.Wait(func(uintptr) bool {
		ready = s.ready(noWait)
		return ready != 0
	})
	if err != nil {
		s.parking.Resume()
	}
	return ready
}

func (s *eventSources) collect(events []unix.EpollEvent) (ready sourceSet) {
	for _, event := range events {
		if event.Fd != park.InterruptFD {
			ready |= sourceSet(event.Fd)
		}
	}
	if ready&fromWake != 0 {
		var count [8]byte
		_, _ = unix.Read(s.wakes, count[:]) // Only the reset matters.
	}
	return ready
}

func (s *eventSources) close() {
	if s.parking != nil {
		s.parking.Close()
	}
	for _, fd := range []int{s.epoll, s.wakes, s.inotify} {
		if fd >= 0 {
			_ = unix.Close(fd) // Nothing was buffered.
		}
	}
}
