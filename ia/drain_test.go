package ia_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/provider/openibcma"
)

// drainLimit and answerLimit are the provider's defaults.
const drainLimit, answerLimit = 30 * time.Second, 5 * time.Second

// drainAfter posts sends on a new connection, and disconnects it gracefully.
func (r *rig) drainAfter(sends int, flags dat.CompletionFlags) {
	r.separate()
	connected(r)
	for range sends {
		require.NoError(r.t, r.ep.PostSend(1, flags, r.memory))
	}
	require.NoError(r.t, r.ep.Disconnect(dat.Graceful))
}

// endsAfter checks that the final event comes exactly when wait has passed.
func (r *rig) endsAfter(wait time.Duration, want dat.EventNumber) {
	r.t.Helper()
	time.Sleep(wait - time.Millisecond)
	r.quiet()
	time.Sleep(time.Millisecond)
	r.next(want)
}

func TestDrainWaitsForEachSuppressedSend(t *testing.T) {
	const sends = 10
	onRig(t, func(t *testing.T, r *rig) {
		r.drainAfter(sends, dat.CompletionSuppress)
		for range sends {
			time.Sleep(drainLimit - time.Second)
			r.quiet()
			r.qp().CompleteSend(device.StatusSuccess)
		}
		r.qp().CompleteSend(device.StatusSuccess) // the probe
		r.quiet()
		assert.Equal(t, 1, r.id().Record().Disconnects)
		r.raise(device.Event{Kind: device.Disconnected})
		r.next(dat.Disconnected)
	})
	onRig(t, func(_ *testing.T, r *rig) {
		r.drainAfter(sends, dat.CompletionSuppress)
		r.endsAfter((sends+1)*drainLimit, dat.Broken)
	})
}

func TestDrainGoesOnWhileTheDeviceSeesProgress(t *testing.T) {
	for _, flags := range []dat.CompletionFlags{dat.CompletionDefault, dat.CompletionSuppress} {
		onRig(t, func(_ *testing.T, r *rig) {
			r.dev.Meter()
			r.drainAfter(3, flags)
			for range 10 {
				r.qp().Deliver()
				time.Sleep(drainLimit)
				r.quiet()
			}
			r.endsAfter(drainLimit, dat.Broken)
		})
	}
}

func TestKeepaliveBoundsADrainOnIWARP(t *testing.T) {
	onRigWith(t, iWARP, openibcma.Config{}, func(t *testing.T, r *rig) {
		r.separate()
		r.establish(ep.ConnectOptions{Transport: dat.TransportOptions{Keepalive: time.Second}})
		require.NoError(t, r.ep.PostSend(1, dat.CompletionDefault, r.memory))
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		r.endsAfter(2*time.Second, dat.Broken)
	})
}

func TestDisconnectWaitsForAPeerThatIsStillDelivering(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.drainAfter(0, dat.CompletionDefault)
		for range 5 {
			require.NoError(t, r.ep.PostRecv(1, r.memory))
			require.True(t, r.qp().CompleteRecv(device.StatusSuccess))
			time.Sleep(answerLimit)
			r.quiet()
		}
		r.endsAfter(answerLimit, dat.Disconnected)
	})
}

// flushedAmongOthers makes connections, flushes a receive on the first, and has the peer of
// another disconnect each second. It returns after the last of those.
func (r *rig) flushedAmongOthers(others int) {
	r.separate()
	connected(r)
	require.NoError(r.t, r.ep.PostRecv(1, r.memory))
	flushed, qp := r.ep, r.qp()
	for range others {
		r.another()
		connected(r)
	}
	qp.CompleteRecv(device.StatusFlushed)
	_, err := flushed.Query() // which polls
	require.NoError(r.t, err)
	time.Sleep(time.Second / 2)
	for _, id := range r.dev.IDs()[1:] {
		id.Raise(device.Event{Kind: device.Disconnected})
		r.next(dat.Disconnected)
		time.Sleep(time.Second)
	}
}

func TestDisconnectThatLagsBehindOthersIsNotBroken(t *testing.T) {
	onRigWith(t, iWARP, openibcma.Config{}, func(t *testing.T, r *rig) {
		r.flushedAmongOthers(10)
		r.dev.IDs()[0].Raise(device.Event{Kind: device.Disconnected})
		assert.NoError(t, r.next(dat.Disconnected).Err)
	})
	onRigWith(t, iWARP, openibcma.Config{}, func(_ *testing.T, r *rig) {
		r.flushedAmongOthers(30) // the wait has a bound all the same
		r.next(dat.Broken)
	})
}

func TestSlowEndingDelaysNoOtherConnection(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		slow := r.ep
		resume := r.qp().Stall()
		defer func() {
			resume()
			assert.Equal(t, dat.EP(slow), r.next(dat.Disconnected).EP)
		}()
		r.raise(device.Event{Kind: device.Disconnected})
		r.raise(device.Event{Kind: device.Established}) // a repeat, which waits its turn

		r.another()
		connected(r)
		r.raise(device.Event{Kind: device.Disconnected})
		assert.Equal(t, dat.EP(r.ep), r.next(dat.Disconnected).EP)
	})
}

func TestProbesNameAKeyThatIsNotZero(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.drainAfter(1, dat.CompletionSuppress)
		probe := r.qp().Sends()[1]
		assert.NotZero(t, probe.RKey)
		assert.NotZero(t, probe.RemoteAddr)
	})
}
