//go:build linux && !udapl_portable

package emul

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// watchedPipe is a pipe whose reading end a poller serves.
type watchedPipe struct {
	writeSource
	watch *Watch
	input int
}

func watchPipe(t *testing.T, p *Poller) *watchedPipe {
	var ends [2]int
	require.NoError(t, unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	pipe := &watchedPipe{writeSource: writeSource{poller: p, fd: ends[0], served: make(chan struct{}, 1)}, input: ends[1]}
	pipe.watch = p.Watch(pipe.fd, pipe)
	pipe.want(t, Readable)
	t.Cleanup(func() {
		pipe.close()
		_ = unix.Close(pipe.input)
	})
	return pipe
}

func (p *watchedPipe) want(t *testing.T, wanted Readiness) {
	p.Lock()
	defer p.Unlock()
	require.NoError(t, p.watch.Want(wanted))
}

func (p *watchedPipe) close() {
	p.Lock()
	defer p.Unlock()
	if !p.watch.closed {
		p.watch.Close()
		_ = unix.Close(p.fd)
	}
}

// carries reports whether a byte is served.
func (p *watchedPipe) carries() bool {
	if _, err := unix.Write(p.input, []byte{0}); err != nil {
		return false
	}
	select {
	case <-p.served:
		return true
	case <-time.After(time.Minute):
		return false
	}
}

func TestSoloEnds(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *Poller, *watchedPipe){
		"when another descriptor joins": func(t *testing.T, p *Poller, first *watchedPipe) {
			assert.True(t, watchPipe(t, p).carries())
			assert.True(t, first.carries())
		},
		"when its source wants something else": func(t *testing.T, _ *Poller, pipe *watchedPipe) {
			pipe.want(t, 0)
		},
		"when a spinner has the lease": func(t *testing.T, p *Poller, _ *watchedPipe) {
			require.Eventually(t, func() bool { return p.takeLease() && p.solo.current.Load() == nil }, time.Minute, lease/10)
		},
		"with its watch, and keeps no copy of the descriptor": func(t *testing.T, _ *Poller, pipe *watchedPipe) {
			pipe.close()
			_, err := unix.Write(pipe.input, []byte{0})
			assert.ErrorIs(t, err, unix.EPIPE)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := NewPoller()
			require.NoError(t, err)
			t.Cleanup(p.Close)
			pipe := watchPipe(t, p)
			require.Eventually(t, func() bool { return pipe.carries() && p.solo.current.Load() != nil }, time.Minute, lease/10)
			require.True(t, pipe.carries())

			end(t, p, pipe)
			assert.Nil(t, p.solo.current.Load())
		})
	}
}
