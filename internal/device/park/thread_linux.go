package park

import (
	"encoding/binary"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// InterruptFD is the Fd of the event by which Interrupt ends a Sleep. Callers ignore it.
	InterruptFD = -1

	// SleepLimit is long enough for a wait to hardly feel the netpoller's cost.
	SleepLimit = 10 * time.Millisecond

	// yieldEvery is under the 10 ms after which Go's monitor thread takes a
	// processor from a goroutine that has not yielded. Having done that, the monitor
	// wakes every 20 µs for a while.
	yieldEvery = 8 * time.Millisecond
)

// sleepers counts the process's goroutines that are in Sleep.
var sleepers atomic.Int32

var epoch = time.Now()

// thread is the state of a waiter's Sleep.
type thread struct {
	eventfd int
	state   atomic.Uint32

	// These belong to the caller of Sleep.
	limit    time.Duration
	reviewAt time.Duration // since epoch
	room     int32         // for sleepers, as of the last review
	yieldDue bool
}

const (
	awake uint32 = iota
	asleep
	woken
)

// AllowSleep prepares a new waiter for sleeps of at most limit. Its descriptor must be an
// epoll set.
func (w *Waiter) AllowSleep(limit time.Duration) error {
	eventfd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	if err := unix.EpollCtl(w.watched, unix.EPOLL_CTL_ADD, eventfd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: InterruptFD}); err != nil {
		_ = unix.Close(eventfd)
		return os.NewSyscallError("epoll_ctl", err)
	}
	w.thread = &thread{eventfd: eventfd, limit: limit}
	return nil
}

// Sleep waits for the set's events in a system call, as C would. That spares the
// caller the scheduler: a process that goes idle in the netpoller must restart its
// monitor thread at the next cgo or system call. An interruption that Sleep reports
// needs no Resume. If it reports nothing, the caller goes on to Wait.
//
// A sleeper keeps its processor, so the one that would take the last is refused.
func (w *Waiter) Sleep(events []unix.EpollEvent) (n int, interrupted bool) {
	t := w.thread
	if now := time.Since(epoch); now >= t.reviewAt {
		t.reviewAt, t.room, t.yieldDue = now+yieldEvery, int32(runtime.GOMAXPROCS(0)-1), true
	}
	defer sleepers.Add(-1)
	if sleepers.Add(1) > t.room {
		return 0, false
	}
	w.Conceal(true)
	if t.yieldDue {
		t.yieldDue = false
		// This also has another thread watch the netpoller, if this one did.
		runtime.Gosched()
	}
	if !t.state.CompareAndSwap(awake, asleep) {
		return 0, false
	}
	n, _ = unix.EpollWait(w.watched, events, int(t.limit.Milliseconds()))
	return max(n, 0), t.endSleep()
}

// endSleep reports whether wake ended the sleep, and resets the eventfd.
func (t *thread) endSleep() bool {
	if t.state.Swap(awake) != woken {
		return false
	}
	// This waits for wake's write, which so can never follow Close.
	var count [8]byte
	for {
		if _, err := unix.Read(t.eventfd, count[:]); err != unix.EINTR {
			return true
		}
	}
}

// wake reports whether it ended a sleep. If not, none starts until Resume.
func (t *thread) wake() bool {
	if t.state.Swap(woken) != asleep {
		return false
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(t.eventfd, one[:]) // The counter cannot fill.
	return true
}
