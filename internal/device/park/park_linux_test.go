package park

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func readable(t *testing.T, fd int) bool {
	t.Helper()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR { //nolint:errorlint // A bare errno.
			require.NoError(t, err)
			return n == 1
		}
	}
}

func newThread(t *testing.T) *Thread {
	t.Helper()
	thread, err := NewThread()
	require.NoError(t, err)
	t.Cleanup(thread.Close)
	return thread
}

func TestWakeEndsASleepOrPreventsTheNext(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	thread := newThread(t)

	thread.Wake()
	assert.False(t, readable(t, thread.Bell()), "nobody sleeps")
	assert.False(t, thread.Begin())

	require.True(t, thread.Begin())
	thread.Wake()
	thread.Wake()
	assert.True(t, readable(t, thread.Bell()))
	assert.True(t, thread.End())
	assert.False(t, readable(t, thread.Bell()))

	require.True(t, thread.Begin())
	assert.False(t, thread.End())
}

func TestSleepersLeaveOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for processors := 1; processors <= 4; processors++ {
		runtime.GOMAXPROCS(processors)
		var admitted []*Thread
		for range 5 {
			if thread := newThread(t); thread.Begin() {
				admitted = append(admitted, thread)
			}
		}
		assert.Len(t, admitted, processors-1)
		for _, thread := range admitted {
			thread.End()
		}
	}
}

// newGate returns a gate, and a function that makes its descriptor readable.
func newGate(t *testing.T) (gate *Gate, signal func()) {
	t.Helper()
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	gate, err := NewGate(pipe[0])
	require.NoError(t, err)
	t.Cleanup(func() {
		gate.Close()
		assert.NoError(t, unix.Close(pipe[0]))
		assert.NoError(t, unix.Close(pipe[1]))
	})
	return gate, func() {
		_, err := unix.Write(pipe[1], []byte{0})
		require.NoError(t, err)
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
		require.True(t, gate.Resume())
	}
}

func TestInterruptOutlastsTheFirstConcealment(t *testing.T) {
	gate, _ := newGate(t)
	gate.Interrupt()
	gate.Conceal(true)
	gate.Conceal(false)
	require.ErrorIs(t, gate.Wait(func(uintptr) bool { return true }), os.ErrDeadlineExceeded)
	require.True(t, gate.Resume())
	require.NoError(t, gate.Wait(func(uintptr) bool { return true }))
	gate.Close()
	assert.False(t, gate.Resume())
}
