package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestEndpointDefaultsFitTheDevice(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		end := h.NewEnd(ep.Config{})
		assert.Equal(t, ep.Param{Zone: h.Zone, Config: ep.Config{
			EVD: end.EVD, MaxRecvs: 64, MaxRequests: 64, MaxReadsIn: 16, MaxReadsOut: 16,
			MaxRecvSegments: min(4, h.Attr.MaxRecvSegments), MaxRequestSegments: min(4, h.Attr.MaxRequestSegments),
		}}, rig.Get(t, end.Query))
	})
}

func TestEndpointLimitsAreTheAttributes(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		a := h.Attr
		for field, config := range map[string]ep.Config{
			"MaxRecvs":           {MaxRecvs: a.MaxRecvs + 1},
			"MaxRequests":        {MaxRequests: a.MaxRequests + 1},
			"MaxRecvSegments":    {MaxRecvSegments: a.MaxRecvSegments + 1},
			"MaxRequestSegments": {MaxRequestSegments: a.MaxRequestSegments + 1},
			"MaxReadsIn":         {MaxReadsIn: a.MaxReadsIn + 1},
			"MaxReadsOut":        {MaxReadsOut: -2},
			"watermark":          {SoftWatermark: -1},
		} {
			_, err := ep.New(h.Zone, config)
			refused(t, dat.ErrInvalidParameter, err, field)
			require.ErrorContains(t, err, field)
		}
		for _, most := range []ep.Config{
			{MaxRecvSegments: a.MaxRecvSegments, MaxRequestSegments: a.MaxRequestSegments, MaxReadsIn: a.MaxReadsIn, MaxReadsOut: a.MaxReadsOut},
			{MaxRecvs: a.MaxRecvs},
			{MaxRequests: a.MaxRequests},
			{MaxRecvs: 1, MaxRequests: 1, MaxRecvSegments: 1, MaxRequestSegments: 1, MaxReadsIn: dat.None, MaxReadsOut: dat.None},
		} {
			client, server := h.PairWith(most, ep.Config{})
			client.Tell(server)
			server.Tell(client)
			require.NoError(t, client.Close())
		}
	})
}

func TestEachStreamHasItsOwnEVD(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		completions := evd.Config{Streams: dat.StreamDTO}
		recvs, requests, connection := h.NewQueue(completions), h.NewQueue(completions), h.NewQueue(evd.Config{Streams: dat.StreamConnection})
		refused(t, dat.ErrInvalidHandle, rig.Err(ep.New(h.Zone, ep.Config{EVD: recvs.EVD})))
		refused(t, dat.ErrInvalidHandle, rig.Err(ep.New(h.Zone, ep.Config{RecvEVD: connection.EVD})))

		client, server := h.PairWith(ep.Config{RecvEVD: recvs.EVD, RequestEVD: requests.EVD, ConnectionEVD: connection.EVD}, ep.Config{})
		client.Recv(1)
		client.Recv(2)
		server.Recv(3)
		client.Send(4)
		server.Done(dat.OpRecv, 3)
		server.Do(dat.Request{Op: dat.OpSend})
		recvs.Done(dat.OpRecv, 1)
		requests.Done(dat.OpSend, 4)

		require.NoError(t, server.Disconnect(dat.Graceful))
		connection.Disconnected()
		assert.Equal(t, 1, rig.Get(t, recvs.EVD.Query).Queued, "the flush precedes the final event")
		recvs.Completed(dat.OpRecv, 2, dat.StatusFlushed)
		requests.Empty()
	})
}

func TestQueueWithoutAnEVDTakesNoWork(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.PairWith(ep.Config{ConnectionEVD: h.NewQueue(evd.Config{}).EVD}, ep.Config{})
		refused(t, dat.ErrInvalidState, client.PostSend(1, 0))
		refused(t, dat.ErrInvalidState, client.PostRecv(1))

		source, sink := h.Data(100), h.Peer().Register(100, dat.ReadTarget)
		server.Do(rig.Transfer(dat.OpRead, 1, source.Remote(), sink.All()))
		same(t, source.Bytes(), sink.Bytes(), "it still serves its peer")
	})
}

func TestModifyKeepsPostedReceives(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.MaxRecvSegments >= 2, "MaxRecvSegments of 2")
		end, inbox := h.NewEnd(ep.Config{}), h.Zeros(16)
		end.Recv(1, inbox.Segment(0, 4), inbox.Segment(4, 4))
		end.Recv(2, inbox.Segment(8, 8))
		before := rig.Get(t, end.Query)
		refused(t, dat.ErrInvalidState, end.Modify(h.Zone, ep.Config{EVD: end.EVD, MaxRecvs: 1}))
		refused(t, dat.ErrInvalidState, end.Modify(h.Zone, ep.Config{EVD: end.EVD, MaxRecvSegments: 1}))
		refused(t, dat.ErrInvalidState, end.Modify(rig.Get(t, h.IA.NewPZ), before.Config))
		assert.Equal(t, before, rig.Get(t, end.Query))

		old := end.EVD
		end.Queue = h.NewQueue(evd.Config{})
		require.NoError(t, end.Modify(h.Zone, ep.Config{EVD: end.EVD, MaxRecvs: 2}))
		require.NoError(t, old.Close())
		require.ErrorIs(t, end.PostRecv(3), dat.ErrInsufficientResources)

		peer, message := h.Peer().NewEnd(ep.Config{}), h.Peer().Data(16)
		rig.Join(end, peer)
		peer.Send(1, message.Segment(0, 8))
		peer.Send(2, message.Segment(8, 8))
		end.Done(dat.OpRecv, 1)
		end.Done(dat.OpRecv, 2)
		same(t, message.Bytes(), inbox.Bytes(), "the early receives")
	})
}

func TestModifyMovesToAnotherZone(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		end, first := h.NewEnd(ep.Config{}), h.Zone
		h.Zone = rig.Get(t, h.IA.NewPZ)
		require.NoError(t, end.Modify(h.Zone, rig.Get(t, end.Query).Config))
		require.NoError(t, first.Close())
		peer := h.Peer().NewEnd(ep.Config{})
		rig.Join(end, peer)
		peer.Tell(end)
	})
}

func withoutDeviceCounts(c ep.Counters) ep.Counters {
	c.ReceiveWaits, c.Retransmissions = dat.Count{}, dat.Count{}
	return c
}

func TestEndpointCountsItsWork(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		local, remote := h.Data(64), h.Peer().Zeros(64)
		for cookie := range dat.Cookie(3) {
			server.Recv(cookie, remote.Segment(32, 32))
		}
		client.Do(rig.Transfer(dat.OpWrite, 1, remote.Remote(), local.Segment(0, 5)))
		client.Do(rig.Transfer(dat.OpRead, 2, remote.Remote(), local.Segment(0, 7)))
		client.Do(dat.Request{Op: dat.OpSend, Segments: []dat.Segment{local.Segment(0, 11)}})
		server.Holds(1)

		active, passive := rig.Get(t, client.Query), rig.Get(t, server.Query)
		assert.Equal(t, ep.Counters{
			Connects: 1, Writes: ep.Tally{Ops: 1, Bytes: 5}, Reads: ep.Tally{Ops: 1, Bytes: 7}, Sends: ep.Tally{Ops: 1, Bytes: 11},
			RequestQueue: ep.QueueCounters{Peak: 1},
		}, withoutDeviceCounts(active.Counters))
		assert.Zero(t, active.PendingRequests)
		assert.Equal(t, ep.Counters{
			Connects: 1, Recvs: ep.Tally{Ops: 3, Bytes: 96}, Received: ep.Tally{Ops: 1, Bytes: 11}, RecvQueue: ep.QueueCounters{Peak: 3},
		}, withoutDeviceCounts(passive.Counters))
		assert.Equal(t, 2, passive.PendingRecvs)
		assert.Equal(t, 1, passive.UnclaimedRecvs)
		server.Done(dat.OpRecv, 0)
		assert.Zero(t, rig.Get(t, server.Query).UnclaimedRecvs)
	})
}

func TestSoftWatermarkWarnsOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		end, peer := h.PairWith(ep.Config{SoftWatermark: 2}, ep.Config{})
		arrive := func(n int) {
			for range n {
				end.Recv(1)
				peer.Do(dat.Request{Op: dat.OpSend})
			}
		}
		arrive(2)
		end.Holds(2)
		h.Async.Empty()
		arrive(2)
		assert.Same(t, end.EP, h.Async.Expect(dat.AsyncHighWatermark).EP)
		end.Holds(4)
		h.Async.Empty()

		refused(t, dat.ErrInvalidParameter, end.SetWatermarks(0, -1))
		require.NoError(t, end.SetWatermarks(3, 0))
		h.Async.Expect(dat.AsyncHighWatermark) // the level is above it already
		assert.Equal(t, dat.StateConnected, end.State())
	})
}

func TestHardWatermarkBreaksTheConnection(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		recvs := h.NewQueue(evd.Config{})
		end, peer := h.PairWith(ep.Config{RecvEVD: recvs.EVD, HardWatermark: 2}, ep.Config{})
		for cookie := range dat.Cookie(8) {
			end.Recv(cookie)
		}
		for cookie := range dat.Cookie(4) {
			peer.Do(dat.Request{Op: dat.OpSend})
			recvs.Done(dat.OpRecv, cookie) // so it does not count
		}
		peer.Start(dat.Request{Op: dat.OpSend}, dat.Request{Op: dat.OpSend}, dat.Request{Op: dat.OpSend})
		require.ErrorContains(t, end.Failed(dat.Broken, openibcma.EventBroken), "watermark")
		peer.UntilFinal()
	})
}
