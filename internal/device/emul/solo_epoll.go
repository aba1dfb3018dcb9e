//go:build linux && !udapl_portable

package emul

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/park"
)

// A socket's wake-up tells the kernel that the sender is about to sleep, and so two
// processes that take turns share a core. That hint is lost on its way through a nested
// epoll set, and each message must then wake an idle core. So while a poller has just one
// busy socket, the netpoller holds that socket itself.

const (
	// A socket goes solo after this many wake-ups, and after twice as many each time
	// since, because the change costs several system calls.
	minSoloAfter, maxSoloAfter = 32, 1 << 14
)

// solo is a direct watch that the leader waits for in place of the set, which is empty.
type solo struct {
	watch   *Watch
	parking *park.Waiter
}

// soloState is a poller's. All but current belongs to the leader.
type soloState struct {
	current      atomic.Pointer[solo]
	wakes, after int
	check        func(uintptr) bool
}

// considerSolo follows a wake-up that was for w alone.
func (p *Poller) considerSolo(w *Watch) {
	s := &p.solo
	s.wakes++
	if s.wakes < s.after || p.inSet.Load() != 1 || w.inMemory {
		return
	}
	s.wakes, s.after = 0, min(2*s.after, maxSoloAfter)
	w.source.Lock()
	defer w.source.Unlock()
	if w.asked != Readable {
		return
	}
	parking, err := park.NewWaiter(w.fd)
	if err != nil {
		return // which costs only speed
	}
	if !p.direct.CompareAndSwap(nil, w) {
		parking.Close()
		return
	}
	w.direct = true
	_ = w.Want(w.wanted) // The source's own next call meets any failure again.
	s.current.Store(&solo{w, parking})
	// Another watch joins the set before it looks for a solo, so one of us sees the other.
	if p.inSet.Load() > 0 {
		p.endSolo()
	}
}

// endSolo sends the leader back to the set. Any goroutine may call it.
func (p *Poller) endSolo() {
	if p.solo.current.Load() == nil {
		return
	}
	if s := p.solo.current.Swap(nil); s != nil {
		s.parking.Close()
	}
}

func (p *Poller) serveSolo(w *waiter, s *solo) {
	p.looked = false
	err := s.parking.Wait(p.solo.check)
	w.sleepsIn.Store(nil)
	if err != nil {
		s.parking.Resume()
		return
	}
	p.alarm.alertMonitor()
	s.watch.source.Serve(Readable)
}

// mayBeReadable is [Poller.mayBeReady] for a solo's descriptor.
func (p *Poller) mayBeReadable(fd uintptr) bool {
	if p.looked {
		return true
	}
	p.looked = true
	asked, noWait := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&asked)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return n != 0 // A failure, such as EINTR, costs a read in vain.
}
