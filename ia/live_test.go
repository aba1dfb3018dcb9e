package ia_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
	"github.com/udapl/udapl/provider/openibcma"
)

func TestDataBeforeEstablishedIsHeld(t *testing.T) {
	for _, then := range []device.EventKind{device.Established, device.Disconnected} {
		onRig(t, func(t *testing.T, r *rig) {
			require.NoError(t, r.ep.PostRecv(1, r.memory))
			accepting(r)
			r.qp().CompleteRecv(device.StatusSuccess)
			r.quiet()
			r.quiet()
			assert.True(t, r.id().Record().Notified)

			r.raise(device.Event{Kind: then})
			r.next(dat.Established)
			assert.Equal(t, dat.StatusSuccess, r.next(dat.DTOCompletion).Status)
		})
	}
}

// separate gives the rig's endpoint an EVD for completions that nobody reads.
func (r *rig) separate() {
	unread, err := evd.New(r.adapter, evd.Config{})
	require.NoError(r.t, err)
	require.NoError(r.t, r.ep.Modify(r.zone, ep.Config{EVD: unread, ConnectionEVD: r.events}))
}

func TestFaultInAnUnreadCQIsFound(t *testing.T) {
	for _, flags := range []dat.CompletionFlags{dat.CompletionDefault, dat.CompletionSuppress} {
		onRig(t, func(t *testing.T, r *rig) {
			r.separate()
			connected(r)
			require.NoError(t, r.ep.PostSend(1, flags, r.memory))
			time.Sleep(4 * time.Second)
			r.qp().CompleteSend(device.StatusRetryExceeded)
			time.Sleep(time.Second)
			assert.ErrorIs(t, r.failure(dat.Broken), dat.StatusTransport)
		})
	}
}

func TestFlushIsAFaultOnlyIfNothingExplainsIt(t *testing.T) {
	flush := func(r *rig) {
		connected(r)
		require.NoError(r.t, r.ep.PostRecv(1, r.memory))
		r.qp().CompleteRecv(device.StatusFlushed)
		require.ErrorIs(r.t, r.next(dat.DTOCompletion).Err, dat.StatusFlushed)
		r.quiet()
	}
	onRig(t, func(t *testing.T, r *rig) {
		flush(r)
		r.raise(device.Event{Kind: device.Disconnected})
		assert.NoError(t, r.next(dat.Disconnected).Err)
	})
	onRig(t, func(_ *testing.T, r *rig) {
		flush(r)
		time.Sleep(3 * time.Second)
		r.next(dat.Broken)
	})
}

func TestGracefulDisconnectOrder(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.separate()
		connected(r)
		require.NoError(t, r.ep.PostSend(1, dat.CompletionSuppress, r.memory))
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		require.Len(t, r.qp().Sends(), 2, "an empty write follows the unsignalled send")
		for range 2 {
			assert.Zero(t, r.id().Record().Disconnects)
			r.qp().CompleteSend(device.StatusSuccess)
			synctest.Wait()
		}
		assert.Equal(t, 1, r.id().Record().Disconnects)
		assert.False(t, r.qp().Stopped())

		start := time.Now()
		event, err := r.events.Wait(t.Context())
		require.NoError(t, err)
		assert.Equal(t, dat.Disconnected, event.Number)
		require.NoError(t, event.Err, "an unanswered request ends as an answered one")
		assert.Equal(t, 5*time.Second, time.Since(start))
		assert.True(t, r.qp().Stopped())
	})
}

func TestGracefulDisconnectGivesUpOnlyWithoutProgress(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.separate()
		connected(r)
		for cookie := range dat.Cookie(3) {
			require.NoError(t, r.ep.PostSend(cookie, dat.CompletionDefault, r.memory))
		}
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		for range 2 {
			time.Sleep(29 * time.Second)
			r.qp().CompleteSend(device.StatusSuccess)
			r.quiet()
		}
		time.Sleep(30 * time.Second)
		r.next(dat.Broken)
	})
}

func TestTimewaitExitIsReported(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		r.raise(device.Event{Kind: device.Disconnected})
		r.next(dat.Disconnected)
		param, err := r.ep.Query()
		require.NoError(t, err)
		assert.Zero(t, param.TimewaitExit)

		want := time.Now().Add(time.Second)
		time.AfterFunc(time.Second, func() { r.id().Raise(device.Event{Kind: device.TimewaitExit}) })
		at, err := r.ep.WaitTimewait(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, at)
		param, err = r.ep.Query()
		require.NoError(t, err)
		assert.Equal(t, want, param.TimewaitExit)
		r.quiet()
	})
}

func TestKeepalive(t *testing.T) {
	options := ep.ConnectOptions{Transport: dat.TransportOptions{Keepalive: time.Second}}
	probe := func(r *rig, want device.Opcode) {
		time.Sleep(time.Second)
		r.quiet()
		require.Len(r.t, r.qp().Sends(), 1)
		assert.Equal(r.t, want, r.qp().Sends()[0].Opcode)
	}
	onRigWith(t, iWARP, openibcma.Config{}, func(_ *testing.T, r *rig) {
		r.establish(options)
		probe(r, device.OpRead)
		r.qp().CompleteSend(device.StatusSuccess)
		probe(r, device.OpRead)
		time.Sleep(time.Second)
		r.next(dat.Broken)
	})
	onRigWith(t, iWARP, openibcma.Config{}, func(t *testing.T, r *rig) {
		r.establish(options)
		time.Sleep(time.Millisecond)
		for range 10 {
			require.NoError(t, r.ep.PostRecv(1, r.memory))
			r.qp().CompleteRecv(device.StatusSuccess)
			r.next(dat.DTOCompletion)
			time.Sleep(time.Second / 2)
			r.quiet()
			require.Empty(t, r.qp().Sends(), "a peer that sends needs no probe")
		}
		time.Sleep(3 * time.Second / 2)
		r.next(dat.Broken)
	})
	onRig(t, func(_ *testing.T, r *rig) {
		r.establish(options)
		for range 5 {
			probe(r, device.OpWrite) // it may be waiting behind a send with no receive
		}
		r.qp().CompleteSend(device.StatusRetryExceeded)
		time.Sleep(time.Second)
		r.next(dat.Broken)
	})
}

func TestAsynchronousErrors(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		srq, err := ep.NewSRQ(r.zone, ep.SRQConfig{})
		require.NoError(t, err)
		connected(r)
		next := func(want dat.EventNumber, source dat.Handle) {
			synctest.Wait()
			event, err := r.adapter.AsyncEVD().Dequeue()
			require.NoError(t, err)
			assert.Equal(t, want, event.Number)
			assert.Equal(t, source, event.Source)
			assert.Error(t, event.Err)
		}
		r.dev.Raise(device.Event{Kind: device.SRQError, SRQ: r.dev.SRQ(0)})
		next(dat.AsyncProviderError, srq)
		r.dev.Raise(device.Event{Kind: device.CQError})
		next(dat.AsyncProviderError, r.adapter)
		r.dev.FailNext(scripted.Poll, syscall.EIO)
		r.quiet()
		next(dat.AsyncProviderError, r.events)
		r.raise(device.Event{Kind: device.QPError})
		next(dat.AsyncEPBroken, nil)
		r.dev.Raise(device.Event{Kind: device.DeviceRemoval})
		next(dat.AsyncIACatastrophic, r.adapter)
	})
}

func TestCrossingGracefulDisconnectsStillDeliver(t *testing.T) {
	for _, last := range []device.Status{device.StatusSuccess, device.StatusRetryExceeded} {
		onRig(t, func(t *testing.T, r *rig) {
			r.separate()
			connected(r)
			for cookie := range dat.Cookie(2) {
				require.NoError(t, r.ep.PostSend(cookie, dat.CompletionDefault, r.memory))
			}
			require.NoError(t, r.ep.Disconnect(dat.Graceful))
			r.raise(device.Event{Kind: device.Disconnected})
			for _, status := range []device.Status{device.StatusSuccess, last} {
				r.quiet()
				assert.Zero(t, r.id().Record().Disconnects)
				r.qp().CompleteSend(status)
			}
			assert.NoError(t, r.next(dat.Disconnected).Err)
		})
	}
}

func TestFaultAfterTheDisconnectRequestIsReported(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.separate()
		require.NoError(t, r.ep.PostRecv(1, r.memory))
		connected(r)
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		r.qp().CompleteRecv(device.StatusLocalLength)
		r.raise(device.Event{Kind: device.Disconnected})
		assert.ErrorIs(t, r.failure(dat.Broken), dat.StatusLocalLength)
	})
}

func TestMessagesAreSignsOfLife(t *testing.T) {
	onRigWith(t, iWARP, openibcma.Config{}, func(t *testing.T, r *rig) {
		r.separate()
		r.establish(ep.ConnectOptions{Transport: dat.TransportOptions{Keepalive: time.Second}})
		for range 5 {
			require.NoError(t, r.ep.PostRecv(1, r.memory))
			r.qp().CompleteRecv(device.StatusSuccess)
			time.Sleep(time.Second)
			r.quiet()
		}
	})
}

func TestDeviceThatWatchesThePeerNeedsNoKeepalive(t *testing.T) {
	options := ep.ConnectOptions{Transport: dat.TransportOptions{Keepalive: time.Second, TolerateStalls: true}}
	onRigWith(t, model{device.IWARP, device.CapWatchesPeer}, openibcma.Config{}, func(t *testing.T, r *rig) {
		r.establish(options)
		assert.True(t, r.id().Record().Param.TolerateStalls)
		time.Sleep(time.Minute)
		r.quiet()
		assert.Empty(t, r.qp().Sends())
	})
	onRigWith(t, iWARP, openibcma.Config{}, func(_ *testing.T, r *rig) {
		r.establish(options)
		time.Sleep(2 * time.Second)
		r.next(dat.Broken)
	})
}
