//go:build linux && !udapl_portable

package emul

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// monitorLimit is the longest that Go's monitor thread sleeps while an alarm is set.
const monitorLimit = 50 * time.Millisecond

// alarm is a kernel timer that also looks after Go's monitor thread (sysmon).
//
// That thread preempts goroutines, and polls the network when every processor
// is busy. When the process idles it sleeps until the next Go timer or the next
// system call that the scheduler knows of, and a wire's are raw. Left
// asleep, it would let a computing program starve the poller's goroutine. Woken each
// millisecond, as by a Go timer, it slows a round trip by a third. So a set alarm
// keeps one distant Go timer pending, and otherwise [alarm.alertMonitor] wakes it.
type alarm struct {
	fd      int
	file    *os.File
	raw     syscall.RawConn
	expired func(uintptr) bool
	running atomic.Bool
}

func (a *alarm) open() (err error) {
	a.fd, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("timerfd_create", err)
	}
	a.file = os.NewFile(uintptr(a.fd), "timerfd")
	a.raw, _ = a.file.SyscallConn()
	a.expired = func(fd uintptr) bool {
		var count uint64
		_, _, errno := syscall.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count))
		return errno == 0
	}
	return a.file.SetReadDeadline(time.Time{}) // fails unless the netpoller took it
}

// set replaces the time at which the alarm expires.
func (a *alarm) set(after time.Duration) {
	_ = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(max(int64(after), 1))}, nil)
	_ = a.file.SetReadDeadline(time.Now().Add(monitorLimit))
	a.alertMonitor()
	a.running.Store(true)
}

// clear withdraws the Go timer, after the alarm has expired.
func (a *alarm) clear() {
	a.running.Store(false)
	_ = a.file.SetReadDeadline(time.Time{})
}

// wait returns when the alarm expires, and perhaps earlier.
func (a *alarm) wait() { _ = a.raw.Read(a.expired) }

// alertMonitor is for a goroutine that the netpoller has just woken.
func (a *alarm) alertMonitor() {
	if !a.running.Load() {
		_, _, _ = syscall.Syscall(unix.SYS_GETPID, 0, 0, 0)
	}
}
