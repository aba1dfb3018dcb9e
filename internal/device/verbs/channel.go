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
	gate     *park.Gate
	notified func(uintptr) bool
	wakes    chan struct{}  // for the channel of a removed device, which cannot be polled
	thread   *park.Thread   // nil unless the waiter may keep its thread
	watched  [2]unix.PollFd // the channel, and the thread's bell

	// These belong to whoever parks.
	looked bool // in this park
	unread bool
}

func newChannelWaiter(channel *C.struct_ibv_comp_channel, keepThread bool) (*channelWaiter, error) {
	gate, err := park.NewGate(int(channel.fd))
	if err != nil {
		return nil, err
	}
	w := &channelWaiter{channel: handleOf(channel), gate: gate, wakes: make(chan struct{}, 1)}
	w.notified = w.check
	if keepThread {
		if w.thread, err = park.NewThread(); err != nil {
			gate.Close()
			return nil, err
		}
		w.watched = [...]unix.PollFd{{Fd: int32(channel.fd), Events: unix.POLLIN}, {Fd: int32(w.thread.Bell()), Events: unix.POLLIN}}
	}
	return w, nil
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
	if w.unread = w.looked; w.looked {
		return true
	}
	w.looked = true
	return C.udapl_take_notification(w.channel) == 0
}

// park loses no wake that lands just before the gate resumes: this call is still
// the current one.
func (w *channelWaiter) park() {
	if w.thread != nil && w.sleepOnThread() {
		return
	}
	w.gate.Conceal(false)
	w.looked = false
	err := w.gate.Wait(w.notified)
	if err == nil {
		return
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		<-w.wakes
	}
	w.gate.Resume()
}

// sleepOnThread reports whether the wait is over.
func (w *channelWaiter) sleepOnThread() bool {
	if !w.thread.Begin() {
		return false
	}
	w.gate.Conceal(true)
	var found int16
	if n, _ := unix.Poll(w.watched[:], park.SleepMillis); n > 0 {
		found = w.watched[0].Revents
	}
	w.unread = found == unix.POLLIN
	switch {
	case w.thread.End():
	case found == 0 || w.unread:
		return w.unread
	default:
		<-w.wakes
	}
	w.gate.Resume()
	return true
}

func (w *channelWaiter) wake() {
	w.gate.Interrupt()
	if w.thread != nil {
		w.thread.Wake()
	}
	select {
	case w.wakes <- struct{}{}:
	default:
	}
}

func (w *channelWaiter) close() {
	w.gate.Close()
	if w.thread != nil {
		w.thread.Close()
	}
}
