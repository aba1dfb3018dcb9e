//go:build linux && !udapl_portable

package emul

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// writeSource takes each byte from a pipe for a peer's write.
type writeSource struct {
	sync.Mutex
	poller *Poller
	fd     int
	served chan struct{}
}

func (s *writeSource) Serve(Readiness) bool {
	n, _ := unix.Read(s.fd, make([]byte, 1))
	if n == 1 {
		s.poller.writes.note()
		s.served <- struct{}{}
	}
	return n == 1
}

func TestLeaseThatHoldsUpAWriteIsNotRenewed(t *testing.T) {
	for _, watched := range []bool{true, false} {
		p, err := NewPoller()
		require.NoError(t, err)
		p.writes.watched.Store(watched)
		var pipe [2]int
		require.NoError(t, unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
		source := &writeSource{poller: p, fd: pipe[0], served: make(chan struct{}, 1)}
		watch := p.Watch(pipe[0], source)
		require.NoError(t, watch.Want(Readable))

		// The write comes while a program has the lease, and the program makes no more calls.
		require.Eventually(t, func() bool {
			p.takeLease()
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.leader != nil || !p.leased {
				return false
			}
			_, err = unix.Write(pipe[1], []byte{0})
			return true
		}, time.Minute, lease/10)
		require.NoError(t, err)
		<-source.served
		require.Eventually(t, func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.leader == &p.standby
		}, time.Minute, lease)

		p.mu.Lock()
		assert.Equal(t, !watched, p.grantLease())
		p.mu.Unlock()
		watch.Close()
		p.Close()
		assert.NoError(t, unix.Close(pipe[0]))
		assert.NoError(t, unix.Close(pipe[1]))
	}
}
