package conformance

import (
	"cmp"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestAttributesDescribeTheAdapter(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		a := h.Attr
		assert.Equal(t, h.Name, a.Name)
		assert.Equal(t, h.Name, h.IA.Name())
		assert.Equal(t, cmp.Or(h.Device, h.Label), a.Device)
		assert.Equal(t, h.Addr, a.Addr)
		assert.Equal(t, h.Addr, h.IA.Addr())
		assert.Equal(t, "openib_cma", a.Provider)
		assert.Equal(t, h.Adapter == testenv.RoCE || h.Adapter == testenv.EmbeddedRoCE, a.Transport == ia.RoCE)
		assert.Equal(t, a.Transport != ia.IWARP, a.Timewait)
		// What C uDAPL promises its applications.
		assert.GreaterOrEqual(t, min(a.MaxConnectData, a.MaxAcceptData, a.MaxRejectData), 56)
		assert.Positive(t, min(a.MaxEPs, a.MaxEVDs, a.MaxPZs, a.MaxLMRs, a.MaxRecvs, a.MaxRequests,
			a.MaxRecvSegments, a.MaxRequestSegments, a.MaxReadSegments, a.MaxReadsIn, a.MaxReadsOut))
		assert.Equal(t, a, rig.Get(t, h.IA.Query).Attributes)
		assert.Same(t, h.IA, h.Zone.Adapter())
	})
}

func TestOpenRefusesBadNamesAndSettings(t *testing.T) {
	refused(t, dat.ErrProviderNotFound, rig.Err(ia.Open("no-such-adapter", ia.Config{})))
	refused(t, dat.ErrInvalidAddress, rig.Err(ia.Open("soft:198.51.100.1", ia.Config{})))
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		for field, config := range map[string]ia.Config{
			"MaxInline":    {MaxInline: -2},
			"Length":       {AsyncLength: -1},
			"Soft":         {Soft: ia.SoftConfig{ReceiveWait: -1}},
			"AddrRetries":  {Provider: openibcma.New(openibcma.Config{AddrRetries: -2})},
			"DrainTimeout": {Provider: openibcma.New(openibcma.Config{DrainTimeout: -1})},
		} {
			_, err := ia.Open(adapter.Name, config)
			refused(t, dat.ErrInvalidParameter, err, field)
			require.ErrorContains(t, err, field)
		}
	})
}

func TestOpenNamesABadVariable(t *testing.T) {
	for _, variable := range []string{
		"DAPL_CM_ARP_TIMEOUT_MS", "DAPL_CM_ARP_RETRY_COUNT", "DAPL_CM_ROUTE_TIMEOUT_MS", "DAPL_CM_ROUTE_RETRY_COUNT",
		"DAPL_CM_TOS", "DAPL_MAX_INLINE", "DAPL_MAX_CM_RETRIES", "DAPL_MAX_CM_RESPONSE_TIME", "DAPL_DBG_TYPE",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "plenty")
			_, err := ia.Open(testenv.Soft.Name, ia.Config{})
			refused(t, dat.ErrInvalidParameter, err)
			require.ErrorContains(t, err, variable)
		})
	}
}

func TestGracefulCloseNeedsAnEmptyAdapter(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		refused(t, dat.ErrInvalidState, h.IA.CloseGraceful())
		require.NoError(t, h.Zeros(8).Close(), "the refusal changed nothing")
		refused(t, dat.ErrInvalidState, h.Async.EVD.Close())
		require.NoError(t, h.Zone.Close())
		require.NoError(t, h.IA.CloseGraceful())
	})
}

func TestAbruptCloseEndsEverything(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		client.Recv(1, h.Zeros(8).All())
		waiter, asyncWaiter := client.Park(t.Context(), 1), h.Async.Park(t.Context(), 1)

		require.NoError(t, h.IA.Close())
		refused(t, dat.ErrAbort, rig.Await(t, waiter).Err)
		refused(t, dat.ErrAbort, rig.Await(t, asyncWaiter).Err)
		server.Disconnected()
	})
}

func TestHandlesInUseRefuseToClose(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		cno := newCNO(t, h)
		events := h.NewQueue(evd.Config{CNO: cno}).EVD
		srq := newSRQ(t, h, ep.SRQConfig{})
		region := h.Zeros(8)
		endpoint := h.NewEnd(ep.Config{EVD: events, SRQ: srq})
		point, err := h.IA.Listen(dat.AnyQualifier, events, ia.ListenOptions{Reserved: endpoint.EP})
		require.NoError(t, err)

		for _, chain := range [][]io.Closer{{point, endpoint.EP, srq}, {events, cno}, {region, h.Zone}} {
			for i, free := range chain {
				for _, used := range chain[i+1:] {
					refused(t, dat.ErrInvalidState, used.Close(), "%T before %T", used, free)
				}
				require.NoError(t, free.Close(), "%T", free)
			}
		}
		require.NoError(t, h.IA.CloseGraceful())
	})
}

func TestAdapterCountsItsObjects(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		require.NoError(t, h.Zeros(8).Close())
		h.Zeros(8)
		newCNO(t, h)
		require.NoError(t, newSRQ(t, h, ep.SRQConfig{}).Close())
		l := h.Listen(ia.ListenOptions{})
		h.Peer().NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
		require.NoError(t, l.Request().Reject(nil))
		h.Peer().NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
		h.NewEnd(ep.Config{}).Take(l.Request())

		one := ia.Census{Made: 1, Open: 1}
		counters := rig.Get(t, h.IA.Query).Counters
		counters.ReceiveWaits, counters.Retransmissions = dat.Count{}, dat.Count{} // these depend on the device
		assert.Equal(t, ia.Counters{
			PZs: one, CNOs: one, EPs: one, ServicePoints: one,
			LMRs: ia.Census{Made: 2, Open: 1}, EVDs: ia.Census{Made: 3, Open: 3}, SRQs: ia.Census{Made: 1},
			Requests: 2, Refused: 1, Outcomes: ia.Outcomes{Established: 1},
			RegisteredBytes: 8,
		}, counters)
	})
}

func TestRegistration(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		refused(t, dat.ErrInvalidParameter, rig.Err(h.Zone.Register(nil, dat.LocalAccess)))
		refused(t, dat.ErrInvalidParameter, rig.Err(h.Zone.Register(make([]byte, 8), 0x04)))

		buf := make([]byte, 4099)[3:]
		region, err := h.Zone.Register(buf, dat.LocalRead|dat.RemoteRead)
		require.NoError(t, err)
		assert.Same(t, &buf[0], &region.Bytes()[0])
		assert.Same(t, &buf[7], &region.Segment(7, 2).Bytes()[0])
		assert.Equal(t, len(buf), region.All().Length)
		assert.Equal(t, len(buf), region.Remote().Length)
		assert.Equal(t, ia.LMRParam{Zone: h.Zone, Privileges: dat.LocalRead | dat.RemoteRead, Remote: region.Remote()}, rig.Get(t, region.Query))

		again, err := h.Zone.Register(buf, dat.AllPrivileges)
		require.NoError(t, err, "one slice may be in two regions")
		assert.NotEqual(t, region.Remote().Key, again.Remote().Key)
	})
}

func TestSyncChecksItsSegments(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		region := h.Zeros(16)
		require.NoError(t, h.Zone.Sync(region.All(), region.Segment(8, 8)))
		refused(t, dat.ErrInvalidParameter, h.Zone.Sync(region.All(), region.Segment(8, 9)))
		refused(t, dat.ErrProtectionViolation, rig.Get(t, h.IA.NewPZ).Sync(region.All()))
		require.NoError(t, region.Close())
		refused(t, dat.ErrInvalidHandle, h.Zone.Sync(region.All()))
	})
}
