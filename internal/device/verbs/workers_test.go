//go:build linux && cgo

package verbs

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func peerNumber(n int) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(n)) }

func TestWorkersAreBoundedAndSkipCancelledJobs(t *testing.T) {
	for limit, peerOf := range map[int]func(int) netip.AddrPort{
		maxWorkers:     peerNumber,
		maxPeerWorkers: func(int) netip.AddrPort { return peerNumber(0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var w workers
			var started atomic.Int32
			release := make(chan struct{})
			var jobs []*job
			for n := range limit + 3 {
				jobs = append(jobs, w.submit(peerOf(n), func() {
					started.Add(1)
					<-release
				}))
			}
			synctest.Wait()
			assert.EqualValues(t, limit, started.Load())
			assert.False(t, w.cancel(jobs[0]))
			assert.True(t, w.cancel(jobs[limit+1]))

			close(release)
			synctest.Wait()
			assert.EqualValues(t, limit+2, started.Load())
			assert.False(t, w.cancel(jobs[limit]))
			assert.Zero(t, w.running)
			assert.Empty(t, w.peers)
		})
	}
}

func TestSilentPeerHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w workers
		release := make(chan struct{})
		defer close(release)
		for range 2 * maxWorkers {
			w.submit(peerNumber(1), func() { <-release })
		}
		var served atomic.Bool
		w.submit(peerNumber(2), func() { served.Store(true) })
		synctest.Wait()
		assert.True(t, served.Load())
	})
}
