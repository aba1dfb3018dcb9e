package ia_test

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/provider/openibcma"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEVDGivesMemoryBackAfterABurst(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		const burst, mebibyte = 1 << 18, 1 << 20
		require.NoError(t, r.events.Resize(burst))
		before := liveHeap()
		for cookie := range dat.Cookie(burst) {
			if err := r.events.PostSoftware(cookie); err != nil {
				t.Fatal(err)
			}
		}
		require.Greater(t, liveHeap()-before, 8*mebibyte)
		events := make([]dat.Event, 64)
		for range burst/len(events) - 1 {
			require.NoError(t, errOf(r.events.DequeueBatch(events)))
		}
		time.Sleep(3 * time.Second)
		assert.Less(t, liveHeap()-before, mebibyte)
		assert.EqualValues(t, burst-len(events), r.next(dat.SoftwareEvent).Cookie)
	})
}

// Go ends a process whose allocation fails, so no setting may choose a large one.
func TestGreatestSettingsTakeLittleMemory(t *testing.T) {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{AsyncLength: evd.MaxLength, MaxInline: math.MaxInt32})
	require.NoError(t, err)
	defer adapter.Close()
	most, before := adapter.Attributes(), liveHeap()
	zone, err := adapter.NewPZ()
	require.NoError(t, err)
	events, err := evd.New(adapter, evd.Config{Length: evd.MaxLength})
	require.NoError(t, err)
	require.NoError(t, errOf(ep.NewSRQ(zone, ep.SRQConfig{MaxRecvs: most.MaxSRQRecvs, MaxRecvSegments: most.MaxSRQSegments})))
	point, err := adapter.Listen(dat.AnyQualifier, events, ia.ListenOptions{Backlog: math.MaxInt32})
	require.NoError(t, err)
	endpoint, err := ep.New(zone, ep.Config{
		EVD: events, MaxRecvs: most.MaxRecvs, MaxRequests: most.MaxRequests,
		MaxRecvSegments: most.MaxRecvSegments, MaxRequestSegments: most.MaxRequestSegments,
	})
	require.NoError(t, err)
	require.NoError(t, endpoint.Connect(adapter.Addr(), point.Qualifier(), ep.ConnectOptions{}))
	assert.Less(t, liveHeap()-before, 4<<20)
}

func TestSharedReceiveIsGivenBackOnlyToAnOpenSRQ(t *testing.T) {
	for _, srqClosesFirst := range []bool{false, true} {
		onRig(t, func(t *testing.T, r *rig) {
			srq, err := ep.NewSRQ(r.zone, ep.SRQConfig{})
			require.NoError(t, err)
			require.NoError(t, srq.PostRecv(7, r.memory))
			require.NoError(t, r.ep.Modify(r.zone, ep.Config{EVD: r.events, SRQ: srq}))
			connected(r)
			require.True(t, r.qp().CompleteRecv(device.StatusSuccess))
			require.NoError(t, r.ep.Disconnect(dat.Abrupt))
			require.NoError(t, r.ep.Reset())
			require.NoError(t, r.ep.Modify(r.zone, ep.Config{EVD: r.events}))
			if srqClosesFirst {
				require.NoError(t, srq.Close())
			}
			param, err := r.ep.Query()
			require.NoError(t, err)
			assert.Equal(t, 1, param.UnclaimedRecvs)

			require.NoError(t, r.ep.Close())
			if !srqClosesFirst {
				assert.Equal(t, dat.Event{
					Number: dat.DTOCompletion, Op: dat.OpRecv, Cookie: 7, Source: srq, Status: dat.StatusFlushed, Err: dat.StatusFlushed,
				}, r.next(dat.DTOCompletion))
			}
			r.quiet()
		})
	}
}

func TestFailuresAndFullQueuesAreCounted(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.events.Resize(4))
		require.NoError(t, r.ep.Modify(r.zone, ep.Config{EVD: r.events, MaxRequests: 3, MaxRecvs: 2}))
		connected(r)
		require.ErrorIs(t, errOf(r.ep.Post(make([]dat.Request, 4))), dat.ErrInsufficientResources)
		require.ErrorIs(t, r.ep.PostSend(1, 0), dat.ErrInsufficientResources)
		require.ErrorIs(t, errOf(r.ep.PostRecvs(make([]dat.Receive, 3))), dat.ErrInsufficientResources)
		r.qp().CompleteSend(device.StatusRNRRetryExceeded)
		require.NoError(t, r.ep.Disconnect(dat.Abrupt))

		want := dat.Failures{ReceiverNotReady: 1, Flushed: 4}
		endpoint, err := r.ep.Query()
		require.NoError(t, err)
		assert.Equal(t, want, endpoint.Counters.Failures)
		assert.Equal(t, ep.QueueCounters{Peak: 3, Full: 2}, endpoint.Counters.RequestQueue)
		assert.Equal(t, ep.QueueCounters{Peak: 2, Full: 1}, endpoint.Counters.RecvQueue)
		require.NoError(t, r.ep.Close())

		events, err := r.events.Query()
		require.NoError(t, err)
		assert.Equal(t, 6, events.Counters.Peak)
		assert.EqualValues(t, 1, events.Counters.Overflows)
		adapter, err := r.adapter.Query()
		require.NoError(t, err)
		assert.Equal(t, want, adapter.Counters.Failures)
		assert.Equal(t, "absent absent", fmt.Sprint(adapter.Counters.ReceiveWaits, endpoint.Counters.Retransmissions))
	})
}

func TestDumpShowsEveryOpenHandle(t *testing.T) {
	onRigWith(t, model{device.InfiniBand, device.CapWindowType2}, openibcma.Config{}, func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		closed, err := r.zone.Register(make([]byte, 100), dat.LocalRead)
		require.NoError(t, err)
		require.NoError(t, closed.Close())
		require.NoError(t, errOf(r.zone.NewRMR(ia.RMRConfig{})))
		require.NoError(t, errOf(ep.NewSRQ(r.zone, ep.SRQConfig{})))
		require.NoError(t, errOf(evd.NewCNO(r.adapter, evd.CNOConfig{})))
		require.NoError(t, errOf(r.adapter.Listen(7, r.events, ia.ListenOptions{Backlog: 5})))
		connected(r)
		require.NoError(t, r.ep.PostSend(1, 0))
		require.NoError(t, errOf(r.ep.PostRecvs(make([]dat.Receive, 3))))
		r.qp().CompleteRecv(device.StatusSuccess)
		time.Sleep(time.Second)

		var text strings.Builder
		require.NoError(t, r.adapter.Dump(&text))
		assert.Equal(t, `adapter "scripted", 1m1s old: device "scripted" at 192.0.2.1, 8 bytes registered
PZ 1, 1m1s old: open
CNO 1, 1s old: 0 EVDs have events
EVD 1, 1m1s old: 0 of 1024 events queued, no waiter
EVD 2, 1m1s old: 1 of 1024 events queued, no waiter
LMR 1, 1m1s old: 8 bytes, DAT_MEM_PRIV_LOCAL_READ_FLAG|DAT_MEM_PRIV_LOCAL_WRITE_FLAG; uses PZ 1
RMR 1, 1s old: unbound; uses PZ 1
SRQ 1, 1s old: 0 of 256 receives posted; uses PZ 1
EP 1, 1m1s old: DAT_EP_STATE_CONNECTED, 192.0.2.1:40001 to 192.0.2.2:7, 1 of 64 requests pending, 2 of 64 receives posted, 1 messages unclaimed; uses PZ 1, EVD 2
service point 1, 1s old: listening on 192.0.2.1:7, backlog 5; uses EVD 2
`, text.String())
	})
}

// A software event takes the place in the queue that a completion has left.
func TestSoftwareEventHasOnlyItsCookie(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		require.NoError(t, r.ep.PostWrite(1, dat.CompletionDefault, dat.Remote{Length: r.memory.Length}, r.memory))
		r.qp().CompleteSend(device.StatusSuccess)
		require.NotZero(t, r.next(dat.DTOCompletion).Length)

		require.NoError(t, r.events.PostSoftware(2))
		assert.Equal(t, dat.Event{Number: dat.SoftwareEvent, Cookie: 2}, r.next(dat.SoftwareEvent))
	})
}
