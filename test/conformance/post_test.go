package conformance

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestBadPostNeverReachesTheDevice(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.MaxRecvSegments >= 2, "MaxRecvSegments of 2")
		client, server := h.PairWith(ep.Config{MaxRecvSegments: 2, MaxRequestSegments: 2}, ep.Config{})
		good, closed, remote := h.Zeros(16), h.Zeros(16), h.Peer().Zeros(16).Remote()
		require.NoError(t, closed.Close())
		elsewhere, err := rig.Get(t, h.IA.NewPZ).Register(make([]byte, 16), dat.AllPrivileges)
		require.NoError(t, err)

		for name, bad := range map[string]struct {
			code     dat.Return
			segments []dat.Segment
		}{
			"past the end":    {dat.ErrInvalidParameter, []dat.Segment{good.Segment(9, 8)}},
			"negative offset": {dat.ErrInvalidParameter, []dat.Segment{good.Segment(-1, 1)}},
			"negative length": {dat.ErrInvalidParameter, []dat.Segment{good.Segment(1, -1)}},
			"overflow":        {dat.ErrInvalidParameter, []dat.Segment{good.Segment(math.MaxInt, math.MaxInt)}},
			"too many":        {dat.ErrInvalidParameter, slices.Repeat([]dat.Segment{good.Segment(0, 1)}, 3)},
			"closed":          {dat.ErrInvalidHandle, []dat.Segment{closed.All()}},
			"another zone":    {dat.ErrProtectionViolation, []dat.Segment{elsewhere.All()}},
			"no privilege":    {dat.ErrPrivilegesViolation, []dat.Segment{h.Register(16, dat.RemoteRead).All()}},
		} {
			refused(t, bad.code, client.PostRecv(1, bad.segments...), name)
			refused(t, bad.code, client.PostSend(1, 0, bad.segments...), name)
			refused(t, bad.code, client.PostWrite(1, 0, remote, bad.segments...), name)
			refused(t, bad.code, client.PostRead(1, 0, remote, bad.segments...), name)
		}
		refused(t, dat.ErrPrivilegesViolation, client.PostRecv(1, h.Register(8, dat.LocalRead).All()))
		refused(t, dat.ErrPrivilegesViolation, client.PostSend(1, 0, h.Register(8, dat.LocalWrite).All()))
		refused(t, dat.ErrLength, client.PostWrite(1, 0, remote.Slice(1, 15), good.All()))
		refused(t, dat.ErrLength, client.PostRead(1, 0, remote.Slice(1, 16), good.Segment(0, 1)))
		refused(t, dat.ErrInvalidParameter, client.PostSend(1, 0x80))
		refused(t, dat.ErrInvalidParameter, rig.Err(client.Post([]dat.Request{{Op: dat.OpRecv}})))

		client.Tell(server)
		server.Tell(client)
	})
}

func TestMissingCapabilityIsRefusedWithItsCode(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, _ := h.Pair()
		// Each request has a further fault, which only a capable device gets as far as.
		post := func(request dat.Request) error {
			request.Segments = []dat.Segment{{Length: 8}}
			return rig.Err(client.Post([]dat.Request{request}))
		}
		for name, call := range map[string]struct {
			has bool
			err error
		}{
			"immediate data": {h.Attr.Immediate, post(dat.Request{Op: dat.OpWriteImmediate})},
			"fetch and add":  {h.Attr.Atomics, post(dat.Request{Op: dat.OpFetchAdd})},
			"compare, swap":  {h.Attr.Atomics, post(dat.Request{Op: dat.OpCompareSwap})},
			"atomic memory":  {h.Attr.Atomics, rig.Err(h.Zone.Register(make([]byte, 8), dat.RemoteAtomic))},
			"invalidation":   {h.Attr.ScopeEP, post(dat.Request{Op: dat.OpSend, Invalidate: 1})},
			"RMR for an EP":  {h.Attr.ScopeEP, rig.Err(h.Zone.NewRMR(ia.RMRConfig{Scope: dat.ScopeEP}))},
			"RMR for a zone": {h.Attr.ScopePZ, rig.Err(h.Zone.NewRMR(ia.RMRConfig{Scope: dat.ScopePZ}))},
			"SRQ resize":     {h.Attr.SRQResize, newSRQ(t, h, ep.SRQConfig{}).Resize(8)},
		} {
			assert.Equal(t, !call.has, errors.Is(call.err, dat.ErrModelNotSupported), "%s: %v", name, call.err)
		}
	})
}

func TestReadsNeedBothSidesConsent(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		sink, source := h.Zeros(8), h.Peer().Data(8)
		for _, configs := range [][2]ep.Config{{{MaxReadsOut: dat.None}, {}}, {{}, {MaxReadsIn: dat.None}}} {
			client, server := h.PairWith(configs[0], configs[1])
			if h.Adapter == testenv.IWARP && configs[1].MaxReadsIn == dat.None {
				// That driver raises an acceptor's depth to what the client asks for.
				client.Do(rig.Transfer(dat.OpRead, 1, source.Remote(), sink.All()))
			} else {
				refused(t, dat.ErrInvalidState, client.PostRead(1, 0, source.Remote(), sink.All()), configs)
			}
			server.Do(rig.Transfer(dat.OpRead, 1, sink.Remote(), source.All()))
		}
		client, _ := h.PairWith(ep.Config{MaxRequestSegments: h.Attr.MaxRequestSegments}, ep.Config{})
		segments := slices.Repeat([]dat.Segment{sink.Segment(0, 0)}, h.Attr.MaxReadSegments+1)
		refused(t, dat.ErrInvalidParameter, client.PostRead(1, 0, source.Remote(), segments...))
	})
}

func TestBatchStopsAtTheFirstThatCannotGo(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.PairWith(ep.Config{MaxRequests: 3}, ep.Config{MaxRecvs: 4})
		n, err := server.PostRecvs([]dat.Receive{{Cookie: 0}, {Segments: []dat.Segment{{Length: 1}}}, {}})
		refused(t, dat.ErrInvalidHandle, err)
		assert.Equal(t, 1, n)
		n, err = server.PostRecvs([]dat.Receive{{Cookie: 1}, {Cookie: 2}, {Cookie: 3}, {Cookie: 4}})
		assert.Equal(t, dat.ErrInsufficientResources, err, "it is returned bare")
		assert.Equal(t, 3, n)

		n, err = client.Post([]dat.Request{{Cookie: 0}, {Flags: 0x80}, {}})
		refused(t, dat.ErrInvalidParameter, err)
		assert.Equal(t, 1, n)
		client.Done(dat.OpSend, 0)
		n, err = client.Post([]dat.Request{{Cookie: 1}, {Cookie: 2}, {Cookie: 3}, {Cookie: 4}})
		assert.Equal(t, dat.ErrInsufficientResources, err, "it is returned bare")
		assert.Equal(t, 3, n)
		client.Start()

		server.Done(dat.OpRecv, 0)
		for cookie := dat.Cookie(1); cookie <= 3; cookie++ {
			client.Done(dat.OpSend, cookie)
			server.Done(dat.OpRecv, cookie)
		}
		client.Tell(server)
	})
}

func TestSuppressedRequestsLeaveNoEventAndFreeTheirPlaces(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const count = 100
		for _, depth := range []int{1, 8} {
			client, server := h.PairWith(ep.Config{MaxRequests: depth}, ep.Config{})
			source, target := h.Data(count), h.Peer().Zeros(count)
			for i := range count + 1 {
				request := rig.Transfer(dat.OpWrite, dat.Cookie(i), target.Remote().Slice(i%count, 1), source.Segment(i%count, 1))
				if i < count {
					request.Flags = dat.CompletionSuppress
				}
				rig.Until(t, "the queue has room", func() bool {
					_, err := client.Post([]dat.Request{request})
					return !errors.Is(err, dat.ErrInsufficientResources) && assert.NoError(t, err)
				})
			}
			client.Done(dat.OpWrite, count)
			client.Tell(server)
			same(t, source.Bytes(), target.Bytes(), "the writes")
		}
	})
}

func TestUnsignalledCompletionWakesNobody(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		server.Recv(1)
		server.Recv(2)
		waiter := client.Park(t.Context(), 1)
		require.NoError(t, client.PostSend(1, dat.CompletionUnsignalled))
		client.Holds(1)
		silent(t, waiter, "the waiter woke")
		client.Send(2)
		assert.Equal(t, []dat.Cookie{1}, cookies(rig.Await(t, waiter).Events))
		client.Done(dat.OpSend, 2)
	})
}

func TestSolicitedWaitSleepsThroughOtherMessages(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		recvs := h.NewQueue(evd.Config{SolicitedOnly: true})
		end, peer := h.PairWith(ep.Config{RecvEVD: recvs.EVD}, ep.Config{})
		for cookie := range dat.Cookie(4) {
			end.Recv(cookie)
		}
		// A new EVD wakes for its first completion of any kind, so that is spent first.
		peer.Do(dat.Request{Op: dat.OpSend, Flags: dat.CompletionSolicitedWait})
		recvs.Done(dat.OpRecv, 0)
		refused(t, dat.ErrTimeoutExpired, rig.Err(recvs.EVD.Wait(briefly(t))))

		waiter := recvs.Park(t.Context(), 1)
		peer.Do(dat.Request{Op: dat.OpSend})
		if !strings.Contains(h.Attr.Habits, "arm-for-all") { // or else every message must wake
			silent(t, waiter, "the waiter woke")
		}
		peer.Do(dat.Request{Op: dat.OpSend, Flags: dat.CompletionSolicitedWait})
		assert.Equal(t, []dat.Cookie{1}, cookies(rig.Await(t, waiter).Events))
		recvs.Done(dat.OpRecv, 2)

		waiter = recvs.Park(t.Context(), 1)
		require.NoError(t, peer.Disconnect(dat.Abrupt))
		assert.Equal(t, []dat.Cookie{3}, cookies(rig.Await(t, waiter).Events), "a failure wakes it too")
	})
}

func TestFenceWaitsForAnEarlierRead(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		for _, size := range []int{8, 300_000} { // the first is small enough to go inline
			source, relay, inbox := h.Peer().Data(size), h.Zeros(size), h.Peer().Zeros(size)
			server.Recv(1, inbox.All())
			client.Start(rig.Transfer(dat.OpRead, 1, source.Remote(), relay.All()),
				dat.Request{Op: dat.OpSend, Cookie: 2, Flags: dat.CompletionBarrierFence, Segments: []dat.Segment{relay.All()}})
			client.Done(dat.OpRead, 1)
			client.Done(dat.OpSend, 2)
			server.Done(dat.OpRecv, 1)
			same(t, source.Bytes(), inbox.Bytes(), "what was read and sent back")
		}
	})
}
