package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// feed is an EVD that gets one completion from the device for each call of arrive.
type feed struct {
	rig.Queue
	end, peer *rig.End
}

func newFeed(h *rig.Host, config evd.Config) feed {
	f := feed{Queue: h.NewQueue(config)}
	f.end, f.peer = h.PairWith(ep.Config{RecvEVD: f.EVD}, ep.Config{})
	return f
}

func (f feed) arrive(cookies ...dat.Cookie) {
	for _, cookie := range cookies {
		f.end.Recv(cookie)
		f.peer.Do(dat.Request{Op: dat.OpSend})
	}
}

func TestEVDSettings(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		assert.Equal(t, evd.Param{Config: evd.Config{Length: 1024, Streams: dat.AllStreams}, Enabled: true, Waitable: true},
			rig.Get(t, h.NewQueue(evd.Config{}).EVD.Query))
		for _, config := range []evd.Config{{Length: -1}, {Length: evd.MaxLength + 1}, {Streams: 0x8000}, {Spin: -1}} {
			refused(t, dat.ErrInvalidParameter, rig.Err(evd.New(h.IA, config)), config)
		}
		longest := newFeed(h, evd.Config{Length: evd.MaxLength})
		longest.arrive(1)
		longest.Done(dat.OpRecv, 1)
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{})
		spinning := newFeed(h, evd.Config{Spin: time.Hour})
		for _, q := range []rig.Queue{h.NewQueue(evd.Config{}), f.Queue, spinning.Queue} {
			_, err := q.EVD.Wait(briefly(t))
			refused(t, dat.ErrTimeoutExpired, err)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		spinning.arrive(1)
		spinning.Done(dat.OpRecv, 1)

		ctx, cancel := context.WithCancel(t.Context())
		waiter := f.Park(ctx, 1)
		cancel()
		err := rig.Await(t, waiter).Err
		refused(t, dat.ErrInterruptedCall, err)
		require.ErrorIs(t, err, context.Canceled)

		f.arrive(1)
		f.Holds(1)
		refused(t, dat.ErrInterruptedCall, rig.Err(f.EVD.Wait(ctx)))
		f.Done(dat.OpRecv, 1) // the failed wait cost no event
	})
}

func TestWaitHoldsOutForItsThreshold(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{Length: 4})
		one := make([]dat.Event, 1)
		refused(t, dat.ErrInvalidParameter, rig.Err(f.EVD.WaitBatch(t.Context(), one, 0)))
		refused(t, dat.ErrInvalidParameter, rig.Err(f.EVD.WaitBatch(t.Context(), one, 5)))
		refused(t, dat.ErrInvalidParameter, rig.Err(f.EVD.WaitBatch(t.Context(), nil, 1)))

		waiter := f.Park(t.Context(), 3)
		refused(t, dat.ErrInvalidState, rig.Err(f.EVD.Wait(t.Context())), "a second waiter")
		refused(t, dat.ErrInvalidState, f.EVD.Resize(2))
		f.arrive(1, 2)
		silent(t, waiter, "the waiter woke")
		f.arrive(3)
		assert.Equal(t, []dat.Cookie{1, 2, 3}, cookies(rig.Await(t, waiter).Events))
	})
}

func TestDequeuePollsWithoutAWaiter(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{})
		_, err := f.EVD.Dequeue()
		assert.Equal(t, dat.ErrQueueEmpty, err, "it is returned bare")
		refused(t, dat.ErrInvalidParameter, rig.Err(f.EVD.DequeueBatch(nil)))

		f.arrive(1, 2, 3)
		f.Holds(3)
		batch := make([]dat.Event, 2)
		for _, want := range [][]dat.Cookie{{1, 2}, {3}} {
			n, err := f.EVD.DequeueBatch(batch)
			require.NoError(t, err)
			assert.Equal(t, want, cookies(batch[:n]))
		}
		assert.Equal(t, evd.Counters{Dequeues: 3, EmptyDequeues: 1, Events: 3, Peak: 3}, rig.Get(t, f.EVD.Query).Counters)

		f.arrive(4)
		rig.Until(t, "Dequeue finds the event", func() bool { return rig.Err(f.EVD.Dequeue()) == nil })
	})
}

func TestOneEVDMergesEveryStreamInOrder(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		all := h.Async // which takes every stream
		point, err := h.IA.Listen(dat.AnyQualifier, all.EVD, ia.ListenOptions{})
		require.NoError(t, err)
		client, server := h.Peer().NewEnd(ep.Config{}), h.NewEnd(ep.Config{EVD: all.EVD})
		server.Recv(1)
		server.Recv(2)
		require.NoError(t, all.EVD.PostSoftware(7))
		require.NoError(t, client.Connect(h.Addr, point.Qualifier(), ep.ConnectOptions{}))
		assert.EqualValues(t, 7, all.Expect(dat.SoftwareEvent).Cookie)
		require.NoError(t, server.Accept(all.Expect(dat.ConnectionRequest).CR, ep.AcceptOptions{}))
		client.Expect(dat.Established)
		client.Send(1)
		require.NoError(t, client.Disconnect(dat.Graceful))

		all.Holds(4)
		all.Expect(dat.Established)
		all.Done(dat.OpRecv, 1)
		all.Completed(dat.OpRecv, 2, dat.StatusFlushed)
		all.Disconnected()
	})
}

func TestSoftwareEvents(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		refused(t, dat.ErrInvalidParameter, h.NewQueue(evd.Config{Streams: dat.StreamDTO}).EVD.PostSoftware(1))
		f := newFeed(h, evd.Config{Length: 2})
		waiter := f.Park(t.Context(), 2)
		f.arrive(1)
		f.Holds(1)
		require.NoError(t, f.EVD.PostSoftware(2))
		assert.Equal(t, []dat.Cookie{1, 2}, cookies(rig.Await(t, waiter).Events))

		require.NoError(t, errors.Join(f.EVD.PostSoftware(3), f.EVD.PostSoftware(4)))
		assert.Equal(t, dat.ErrQueueFull, f.EVD.PostSoftware(5), "it is returned bare")
		h.Async.Empty()
	})
}

func TestOverflowIsReportedAndLosesNothing(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{Length: 2})
		for range 2 {
			f.arrive(0, 1, 2, 3, 4)
			f.Holds(5)
			assert.Same(t, f.EVD, h.Async.Expect(dat.AsyncEVDOverflow).Source)
			for cookie := range dat.Cookie(5) {
				f.Done(dat.OpRecv, cookie)
			}
			h.Async.Empty()
		}
	})
}

func TestResizeKeepsTheEvents(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{Length: 2})
		f.arrive(0, 1)
		f.Holds(2)
		refused(t, dat.ErrInvalidState, f.EVD.Resize(1))
		refused(t, dat.ErrInvalidParameter, f.EVD.Resize(0))
		require.NoError(t, f.EVD.Resize(4))
		assert.Equal(t, 4, rig.Get(t, f.EVD.Query).Length)
		f.arrive(2, 3)
		f.Holds(4)
		for cookie := range dat.Cookie(4) {
			f.Done(dat.OpRecv, cookie)
		}
		h.Async.Empty()
	})
}

func TestUnwaitableEVDStillQueues(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{})
		waiter := f.Park(t.Context(), 1)
		require.NoError(t, f.EVD.SetWaitable(false))
		refused(t, dat.ErrInvalidState, rig.Await(t, waiter).Err)
		assert.False(t, rig.Get(t, f.EVD.Query).Waitable)

		f.arrive(1, 2)
		f.Holds(2)
		refused(t, dat.ErrInvalidState, rig.Err(f.EVD.Wait(t.Context())))
		assert.EqualValues(t, 1, rig.Get(t, f.EVD.Dequeue).Cookie)
		require.NoError(t, f.EVD.SetWaitable(true))
		f.Done(dat.OpRecv, 2)
	})
}

func TestClosingAnEVDAbortsItsWaiter(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		f := newFeed(h, evd.Config{})
		waiter := f.Park(t.Context(), 1)
		require.NoError(t, f.end.Close())
		require.NoError(t, f.EVD.Close())
		refused(t, dat.ErrAbort, rig.Await(t, waiter).Err)
	})
}

func TestShortEVDServesManyEndpoints(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const endpoints, each = 24, 64
		shared, peers := h.NewQueue(evd.Config{Length: 1}), h.Peer().NewQueue(evd.Config{})
		var senders []*rig.End
		for range endpoints {
			end, peer := h.PairWith(ep.Config{RecvEVD: shared.EVD}, ep.Config{RequestEVD: peers.EVD})
			for cookie := range dat.Cookie(each) {
				end.Recv(cookie)
			}
			senders = append(senders, peer)
		}
		for _, peer := range senders {
			peer.Start(make([]dat.Request, each)...)
		}
		for range endpoints * each {
			peers.Done(dat.OpSend, 0)
		}
		next := map[dat.EP]dat.Cookie{}
		for range endpoints * each {
			event := shared.Expect(dat.DTOCompletion)
			require.NoError(t, event.Err)
			require.Equal(t, next[event.EP], event.Cookie)
			next[event.EP]++
		}
	})
}
