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
	// SleepMillis is the timeout for a sleep on a Thread. A wait that lasts longer
	// hardly feels the netpoller's cost, and moves there.
	SleepMillis = 10

	// yieldEvery is under the 10 ms after which Go's monitor thread takes a
	// processor from a goroutine that has not yielded. Having done that, the monitor
	// wakes every 20 µs for a while.
	yieldEvery = 8 * time.Millisecond
)

// sleepers counts the process's goroutines that are between Begin and End.
var sleepers atomic.Int32

var epoch = time.Now()

// Thread lets a goroutine sleep in a system call, as C would, and lets others
// wake it. That spares it the scheduler: a process that goes idle in the netpoller
// must restart its monitor thread at the next cgo or system call.
//
// The sleeper keeps its processor, so at least one is always left to the rest of
// the program.
type Thread struct {
	bell  int
	state atomic.Uint32

	// These belong to the sleeper.
	yieldAt time.Duration // since epoch
	room    int32         // for sleepers, as of the last yield
}

const (
	awake uint32 = iota
	asleep
	woken
)

// NewThread returns a Thread that the caller must close.
func NewThread() (*Thread, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Thread{bell: bell}, nil
}

// Bell is the descriptor that Wake makes readable, for the sleeper to watch.
func (t *Thread) Bell() int { return t.bell }

// Begin reports whether the caller may sleep, after which it must call End. If
// not, it must wait in the netpoller, where a Wake that came first has to reach it too.
func (t *Thread) Begin() bool {
	if now := time.Since(epoch); now >= t.yieldAt {
		t.yieldAt, t.room = now+yieldEvery, int32(runtime.GOMAXPROCS(0)-1)
		// This also has a thread watch the netpoller, if the one that did is this.
		runtime.Gosched()
	}
	if sleepers.Add(1) <= t.room {
		if t.state.CompareAndSwap(awake, asleep) {
			return true
		}
		t.state.Store(awake)
	}
	sleepers.Add(-1)
	return false
}

// End follows a sleep, and reports whether Wake was called during it.
func (t *Thread) End() bool {
	sleepers.Add(-1)
	if t.state.Swap(awake) != woken {
		return false
	}
	// This waits for Wake's write, which so can never follow Close.
	var count [8]byte
	for {
		if _, err := unix.Read(t.bell, count[:]); err != unix.EINTR { //nolint:errorlint // A bare errno.
			return true
		}
	}
}

// Wake ends the current sleep, or else makes the next Begin refuse.
func (t *Thread) Wake() {
	if t.state.Swap(woken) == asleep {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(t.bell, one[:]) // The counter cannot fill.
	}
}

// Close frees the bell. Nobody may be asleep.
func (t *Thread) Close() { _ = unix.Close(t.bell) }
