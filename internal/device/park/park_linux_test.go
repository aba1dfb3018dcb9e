package park

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func readable(t *testing.T, fd int) bool {
	t.Helper()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR {
			require.NoError(t, err)
			return n == 1
		}
	}
}

// newGate returns a gate that sleeps for as long as it takes, and a function that makes
// its descriptor readable.
func newGate(t *testing.T) (gate *Gate, signal func()) {
	t.Helper()
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	require.NoError(t, err)
	require.NoError(t, unix.EpollCtl(set, unix.EPOLL_CTL_ADD, pipe[0], &unix.EpollEvent{Events: unix.EPOLLIN}))
	gate, err = NewGate(set)
	require.NoError(t, err)
	require.NoError(t, gate.AllowSleep())
	gate.thread.limit = time.Minute
	t.Cleanup(func() {
		gate.Close()
		gate.Close()
		for _, fd := range []int{set, pipe[0], pipe[1]} {
			assert.NoError(t, unix.Close(fd))
		}
	})
	return gate, func() {
		_, err := unix.Write(pipe[1], []byte{0})
		require.NoError(t, err)
	}
}

type awakening struct {
	events      int
	interrupted bool
}

// sleep returns once a goroutine sleeps at gate, or has been refused.
func sleep(gate *Gate) <-chan awakening {
	gate.Conceal(true)
	gate.Resume()
	result := make(chan awakening, 1)
	go func() {
		n, interrupted := gate.Sleep(make([]unix.EpollEvent, 2))
		result <- awakening{n, interrupted}
	}()
	for gate.thread.state.Load() != asleep && len(result) == 0 {
		runtime.Gosched()
	}
	return result
}

func TestSleepEndsWithAnInterruptOrAnEvent(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	gate, signal := newGate(t)
	result := sleep(gate)
	gate.Interrupt()
	assert.Equal(t, awakening{1, true}, <-result)
	assert.False(t, readable(t, gate.watched), "the bell still rings")

	result = sleep(gate)
	signal()
	assert.Equal(t, awakening{1, false}, <-result)
}

func TestEarlyInterruptGoesToWaitAndIsThenForgotten(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	gate, signal := newGate(t)
	signal()
	events := make([]unix.EpollEvent, 2)
	gate.Interrupt()
	n, _ := gate.Sleep(events)
	assert.Zero(t, n)
	require.ErrorIs(t, gate.Wait(func(uintptr) bool { return true }), os.ErrDeadlineExceeded)
	assert.True(t, gate.thread.yieldDue, "nobody would watch the netpoller during the next sleep")
	gate.Resume()
	n, interrupted := gate.Sleep(events)
	assert.Equal(t, awakening{1, false}, awakening{n, interrupted})
}

func TestSleepersLeaveOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for processors := 1; processors <= 4; processors++ {
		runtime.GOMAXPROCS(processors)
		results := map[*Gate]<-chan awakening{}
		for range 5 {
			gate, _ := newGate(t)
			results[gate] = sleep(gate)
		}
		slept := 0
		for gate, result := range results {
			if gate.Interrupt(); (<-result).interrupted {
				slept++
			}
		}
		assert.Equal(t, processors-1, slept)
	}
}

func TestGateWakesItsWaiterBeforeAndAfterItHides(t *testing.T) {
	gate, signal := newGate(t)
	for range 2 {
		calls := 0
		require.NoError(t, gate.Wait(func(uintptr) bool {
			if calls++; calls == 1 {
				signal()
			}
			return calls == 2
		}))
		gate.Conceal(true)
		assert.True(t, gate.Concealed())
		assert.False(t, readable(t, gate.epoll))
		gate.Conceal(false)
		assert.True(t, readable(t, gate.epoll))
		gate.Resume()
	}
}
