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

// newWaiter returns a waiter that sleeps for as long as it takes, and a function that makes
// its descriptor readable.
func newWaiter(t *testing.T) (waiter *Waiter, signal func()) {
	t.Helper()
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	require.NoError(t, err)
	require.NoError(t, unix.EpollCtl(set, unix.EPOLL_CTL_ADD, pipe[0], &unix.EpollEvent{Events: unix.EPOLLIN}))
	waiter, err = NewWaiter(set)
	require.NoError(t, err)
	require.NoError(t, waiter.AllowSleep(time.Minute))
	t.Cleanup(func() {
		waiter.Close()
		waiter.Close()
		for _, fd := range []int{set, pipe[0], pipe[1]} {
			assert.NoError(t, unix.Close(fd))
		}
	})
	return waiter, func() {
		_, err := unix.Write(pipe[1], []byte{0})
		require.NoError(t, err)
	}
}

type awakening struct {
	events      int
	interrupted bool
}

// sleep returns once a goroutine sleeps at waiter, or has been refused.
func sleep(waiter *Waiter) <-chan awakening {
	waiter.Conceal(true)
	waiter.Resume()
	result := make(chan awakening, 1)
	go func() {
		n, interrupted := waiter.Sleep(make([]unix.EpollEvent, 2))
		result <- awakening{n, interrupted}
	}()
	for waiter.thread.state.Load() != asleep && len(result) == 0 {
		runtime.Gosched()
	}
	return result
}

func TestSleepEndsWithAnInterruptOrAnEvent(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	waiter, signal := newWaiter(t)
	result := sleep(waiter)
	waiter.Interrupt()
	assert.Equal(t, awakening{1, true}, <-result)
	assert.False(t, readable(t, waiter.watched), "the eventfd is still set")

	result = sleep(waiter)
	signal()
	assert.Equal(t, awakening{1, false}, <-result)
}

func TestEarlyInterruptGoesToWaitAndIsThenForgotten(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	waiter, signal := newWaiter(t)
	signal()
	events := make([]unix.EpollEvent, 2)
	waiter.Interrupt()
	n, _ := waiter.Sleep(events)
	assert.Zero(t, n)
	require.ErrorIs(t, waiter.Wait(func(uintptr) bool { return true }), os.ErrDeadlineExceeded)
	assert.True(t, waiter.thread.yieldDue, "nobody would watch the netpoller during the next sleep")
	waiter.Resume()
	n, interrupted := waiter.Sleep(events)
	assert.Equal(t, awakening{1, false}, awakening{n, interrupted})
}

func TestSleepersLeaveOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for processors := 1; processors <= 4; processors++ {
		runtime.GOMAXPROCS(processors)
		results := map[*Waiter]<-chan awakening{}
		for range 5 {
			waiter, _ := newWaiter(t)
			results[waiter] = sleep(waiter)
		}
		slept := 0
		for waiter, result := range results {
			if waiter.Interrupt(); (<-result).interrupted {
				slept++
			}
		}
		assert.Equal(t, processors-1, slept)
	}
}

func TestWaiterWakesItsWaiterBeforeAndAfterItHides(t *testing.T) {
	waiter, signal := newWaiter(t)
	for range 2 {
		calls := 0
		require.NoError(t, waiter.Wait(func(uintptr) bool {
			if calls++; calls == 1 {
				signal()
			}
			return calls == 2
		}))
		waiter.Conceal(true)
		assert.True(t, waiter.Concealed())
		assert.False(t, readable(t, waiter.epoll))
		waiter.Conceal(false)
		assert.True(t, readable(t, waiter.epoll))
		waiter.Resume()
	}
}
