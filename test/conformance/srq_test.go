package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

func newSRQ(t *testing.T, h *rig.Host, config ep.SRQConfig) *ep.SRQ {
	t.Helper()
	h.Need(h.Attr.MaxSRQs > 0, "MaxSRQs")
	srq, err := ep.NewSRQ(h.Zone, config)
	require.NoError(t, err)
	return srq
}

// stock posts n receives of eight bytes, whose cookies are their places in the result.
func stock(t *testing.T, h *rig.Host, srq *ep.SRQ, n int) *ia.LMR {
	t.Helper()
	pool := h.Zeros(8 * n)
	for i := range n {
		require.NoError(t, srq.PostRecv(dat.Cookie(i), pool.Segment(8*i, 8)))
	}
	return pool
}

func TestSRQServesSeveralEndpoints(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		srq := newSRQ(t, h, ep.SRQConfig{})
		pool, shared := stock(t, h, srq, 6), h.NewQueue(evd.Config{})
		var ends, peers [3]*rig.End
		for i, events := range []*evd.EVD{shared.EVD, shared.EVD, nil} {
			ends[i], peers[i] = h.PairWith(ep.Config{EVD: events, SRQ: srq}, ep.Config{})
		}
		refused(t, dat.ErrInvalidState, ends[0].PostRecv(1))

		var used []dat.Cookie
		for turn := range 6 {
			end, message := ends[turn%3], h.Peer().Data(turn+1)
			peers[turn%3].Do(dat.Request{Op: dat.OpSend, Segments: []dat.Segment{message.All()}})
			event := end.Expect(dat.DTOCompletion)
			require.NoError(t, event.Err)
			assert.Same(t, end.EP, event.EP)
			assert.Same(t, srq, event.Source)
			same(t, message.Bytes(), pool.Bytes()[8*event.Cookie:][:event.Length], "the message")
			used = append(used, event.Cookie)
		}
		assert.ElementsMatch(t, []dat.Cookie{0, 1, 2, 3, 4, 5}, used)
		assert.Zero(t, rig.Get(t, srq.Query).PendingRecvs)
	})
}

func TestSRQReceivesOutliveAConnection(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		srq := newSRQ(t, h, ep.SRQConfig{})
		stock(t, h, srq, 3)
		for cookie := range dat.Cookie(3) {
			end, peer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
			peer.Send(1)
			require.NoError(t, peer.Disconnect(dat.Graceful))
			end.Done(dat.OpRecv, cookie)
			end.Disconnected()
			assert.EqualValues(t, 2-cookie, rig.Get(t, srq.Query).PendingRecvs)
		}
		h.Async.Empty()
	})
}

func TestClosedEndpointGivesItsSharedBuffersBack(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		srq := newSRQ(t, h, ep.SRQConfig{})
		stock(t, h, srq, 2)
		end, peer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
		peer.Send(1)
		peer.Send(2)
		end.Holds(2)
		require.NoError(t, end.Close())
		event := end.Completed(dat.OpRecv, 0, dat.StatusFlushed)
		assert.Nil(t, event.EP)
		assert.Same(t, srq, event.Source)
		require.NoError(t, srq.Close())
		end.Empty()
	})
}

func TestSRQLimits(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		assert.Equal(t, ep.SRQParam{SRQConfig: ep.SRQConfig{MaxRecvs: 256, MaxRecvSegments: 4}, Zone: h.Zone}, rig.Get(t, newSRQ(t, h, ep.SRQConfig{}).Query))
		refused(t, dat.ErrInvalidParameter, rig.Err(ep.NewSRQ(h.Zone, ep.SRQConfig{MaxRecvs: h.Attr.MaxSRQRecvs + 1})))
		refused(t, dat.ErrInvalidParameter, rig.Err(ep.NewSRQ(h.Zone, ep.SRQConfig{MaxRecvSegments: h.Attr.MaxSRQSegments + 1})))
		newSRQ(t, h, ep.SRQConfig{MaxRecvSegments: h.Attr.MaxSRQSegments})

		srq, segment := newSRQ(t, h, ep.SRQConfig{MaxRecvs: 2, MaxRecvSegments: 1}), h.Zeros(8).All()
		refused(t, dat.ErrInvalidParameter, srq.PostRecv(1, segment, segment))
		refused(t, dat.ErrPrivilegesViolation, srq.PostRecv(1, h.Register(8, dat.LocalRead).All()))
		n, err := srq.PostRecvs(make([]dat.Receive, 3))
		assert.Equal(t, dat.ErrInsufficientResources, err, "it is returned bare")
		assert.Equal(t, 2, n)
		refused(t, dat.ErrInvalidHandle, rig.Err(ep.New(h.Zone, ep.Config{SRQ: srq})), "no EVD")
	})
}

func TestSRQResizeKeepsItsReceives(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.SRQResize, "SRQResize")
		const small, large = 3, 40
		srq := newSRQ(t, h, ep.SRQConfig{MaxRecvs: small})
		end, peer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
		stock(t, h, srq, small)
		refused(t, dat.ErrInvalidState, srq.Resize(small-1))
		refused(t, dat.ErrInvalidParameter, srq.Resize(0))
		require.NoError(t, srq.Resize(large))
		for cookie := dat.Cookie(small); cookie < large; cookie++ {
			require.NoError(t, srq.PostRecv(cookie))
		}
		for cookie := range dat.Cookie(large) {
			peer.Do(dat.Request{Op: dat.OpSend})
			end.Done(dat.OpRecv, cookie)
		}
		require.NoError(t, srq.SetLowWatermark(2))
		refused(t, dat.ErrInvalidState, srq.Resize(1))
		require.NoError(t, srq.Resize(2))
		assert.Equal(t, 2, rig.Get(t, srq.Query).MaxRecvs)
	})
}

func TestSRQLowWatermarkWarnsOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		srq := newSRQ(t, h, ep.SRQConfig{MaxRecvs: 8})
		end, peer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
		stock(t, h, srq, 8)
		consume := func(n int) {
			for range n {
				peer.Do(dat.Request{Op: dat.OpSend})
				end.Expect(dat.DTOCompletion)
			}
		}
		refused(t, dat.ErrInvalidParameter, srq.SetLowWatermark(9))
		require.NoError(t, srq.SetLowWatermark(6))
		assert.Equal(t, 6, rig.Get(t, srq.Query).LowWatermark)
		consume(2)
		refused(t, dat.ErrTimeoutExpired, rig.Err(h.Async.EVD.Wait(briefly(t))), "six are left")
		consume(1)
		assert.Same(t, srq, h.Async.Expect(dat.AsyncLowWatermark).Source)
		consume(1)
		refused(t, dat.ErrTimeoutExpired, rig.Err(h.Async.EVD.Wait(briefly(t))), "it is spent")

		require.NoError(t, srq.SetLowWatermark(3))
		consume(2)
		h.Async.Expect(dat.AsyncLowWatermark)
	})
}

func TestSRQLosesNoReceiveToAPeerThatHangsUpInAMessage(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size, depth = 16 << 20, 3
		srq := newSRQ(t, h, ep.SRQConfig{})
		inbox, source := h.Register(size, dat.LocalWrite), h.Peer().Register(size, dat.LocalRead)
		for cookie := range dat.Cookie(depth) {
			require.NoError(t, srq.PostRecv(cookie, inbox.All()))
		}
		survivor, survivorsPeer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
		for range depth {
			end, peer := h.PairWith(ep.Config{SRQ: srq}, ep.Config{})
			// The device raises this as the message takes its receive.
			require.NoError(t, srq.SetLowWatermark(depth))
			peer.Send(1, source.All())
			h.Async.Expect(dat.AsyncLowWatermark)
			require.NoError(t, peer.Disconnect(dat.Abrupt))

			ended, _ := end.UntilFinal()
			require.Len(t, ended, 1, "the receive that the message took")
			assert.Contains(t, []dat.Status{dat.StatusFlushed, dat.StatusSuccess}, ended[0].Status)
			require.NoError(t, srq.PostRecv(ended[0].Cookie, inbox.All()))
			require.NoError(t, end.Close()) // which removes any report of its fault
		}
		var used []dat.Cookie
		for range depth {
			survivorsPeer.Send(2, source.Segment(0, 8))
			used = append(used, survivor.Expect(dat.DTOCompletion).Cookie)
		}
		assert.ElementsMatch(t, []dat.Cookie{0, 1, 2}, used)
	})
}
