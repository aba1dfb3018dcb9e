//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

// channelWaiter waits for the notifications of a completion channel. It leaves the
// one that woke it unread until the next arming, so that the program acts on the
// completion a system call sooner.
type channelWaiter struct {
	channel  C.uintptr_t
	parking  *park.Waiter
	notified func(uintptr) bool
	wakes    chan struct{} // for the channel of a removed device, which cannot be polled
	set      int           // an epoll set of the channel, or noSet unless the waiter may keep its thread

	// These belong to whoever parks.
	looked bool // in this park
	unread bool
}

const noSet = -1

func newChannelWaiter(channel *C.struct_ibv_comp_channel, keepThread bool) (*channelWaiter, error) {
	w := &channelWaiter{channel: handleOf(channel), wakes: make(chan struct{}, 1), set: noSet}
	w.notified = w.check
	if err := w.open(int(channel.fd), keepThread); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *channelWaiter) open(fd int, keepThread bool) (err error) {
	if !keepThread {
		w.parking, err = park.NewWaiter(fd)
		return err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return err
	}
	w.set, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	if err := unix.EpollCtl(w.set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		return err
	}
	w.parking, err = park.NewWaiter(w.set)
	if err != nil {
		return err
	}
	return w.parking.AllowSleep(park.SleepLimit)
}

// catchUp must come before an arming: a notification that it discards is then for a
// completion that the poll after the arming finds.
func (w *channelWaiter) catchUp() {
	if w.unread {
		w.unread = false
		C.udapl_take_notification(w.channel)
	}
}

// check reads only at first, since the netpoller tells only of what comes later.
func (w *channelWaiter) check(uintptr) bool {
	w.unread = w.looked
	if w.looked {
		return true
	}
	w.looked = true
	return C.udapl_take_notification(w.channel) == 0
}

// park loses no wake that lands just before Resume: this call is still
// the current one.
func (w *channelWaiter) park() {
	if w.set != noSet && w.sleepOnThread() {
		return
	}
	w.looked = false
	err := w.parking.Wait(w.notified)
	if err == nil {
		return
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		<-w.wakes
	}
	w.parking.Resume()
}

// sleepOnThread reports whether the wait is over.
func (w *channelWaiter) sleepOnThread() bool {
	var events [1]unix.EpollEvent
	n, interrupted := w.parking.Sleep(events[:])
	if n == 0 || interrupted {
		return interrupted
	}
	w.unread = events[0].Events == unix.EPOLLIN
	if !w.unread {
		<-w.wakes
		w.parking.Resume()
	}
	return true
}

func (w *channelWaiter) wake() {
	w.parking.Interrupt()
	select {
	case w.wakes <- struct{}{}:
	default:
	}
}

func (w *channelWaiter) close() {
	if w.parking != nil {
		w.parking.Close()
	}
	if w.set != noSet {
		_ = unix.Close(w.set) // Nothing was buffered.
	}
}
