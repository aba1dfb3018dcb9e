package ia_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
)

// ownLMR is an application's type for a region, and cannot be compared. None of its
// requests counts as a repeat of the one before.
type ownLMR struct {
	*ia.LMR
	_ []byte
}

// postTrace is all that a run of posts showed to the device and to the application.
type postTrace struct {
	codes    []dat.Return
	requests []device.SendWR
	events   []dat.Event
	counters ep.Counters
}

// tracePosts makes the same batches on each call, valid or not, and has post post them.
func tracePosts(t *testing.T, post func(*ep.EP, []dat.Request) (int, error)) (trace postTrace) {
	onHardware(t, func(t *testing.T, r *rig, _ *hardware) {
		random := rand.New(rand.NewPCG(3, 4))
		mostly := func(usual int, others ...int) int {
			if random.IntN(12) > 0 {
				return usual
			}
			return others[random.IntN(len(others))]
		}
		register := func(zone *ia.PZ, privileges dat.Privileges) *ia.LMR {
			region, err := zone.Register(make([]byte, 1000), privileges)
			require.NoError(t, err)
			return region
		}
		elsewhere, err := r.adapter.NewPZ()
		require.NoError(t, err)
		regions := []*ia.LMR{
			register(r.zone, dat.LocalRead), register(r.zone, dat.LocalRead),
			register(r.zone, dat.LocalWrite), register(elsewhere, dat.LocalRead), register(r.zone, dat.LocalRead),
		}
		require.NoError(t, regions[4].Close())
		connected(r)

		var sges []device.SGE // what the device should have got
		for range 2000 {
			batch := make([]dat.Request, 1+random.IntN(8))
			op := []dat.Op{dat.OpSend, dat.OpWrite}[random.IntN(2)]
			flags := []dat.CompletionFlags{dat.CompletionDefault, dat.CompletionSuppress}[random.IntN(2)]
			for i := range batch {
				batch[i] = dat.Request{
					Op:     dat.Op(mostly(int(op), int(dat.OpSend), int(dat.OpWrite))),
					Cookie: dat.Cookie(random.Uint64()),
					Flags:  dat.CompletionFlags(mostly(int(flags), 0, 1, 2, 4, 8, 1<<10)),
					Segments: []dat.Segment{{
						LMR: regions[mostly(0, 1, 1, 2, 3, 4)], Offset: mostly(8, 0, -1, 990, 1001), Length: mostly(16, 0, -1, 1, 992, 993),
					}},
				}
				if random.IntN(12) == 0 {
					batch[i].Segments = append(batch[i].Segments, regions[1].Segment(3, random.IntN(3)))
				}
				if batch[i].Op == dat.OpWrite {
					batch[i].Remote = dat.Remote{Addr: random.Uint64(), Length: mostly(1000, 0, 15, 16), Key: 7}
				}
			}
			var code dat.Return
			n, err := post(r.ep, batch)
			if err != nil {
				require.ErrorAs(t, err, &code)
			}
			for _, request := range batch[:n] {
				for _, segment := range request.Segments {
					if addr := segment.LMR.(interface{ Remote() dat.Remote }).Remote().Addr; segment.Length > 0 {
						sges = append(sges, device.SGE{Addr: addr + uint64(segment.Offset), Length: uint32(segment.Length), LKey: device.Key(addr >> 32)})
					}
				}
			}
			trace.codes = append(trace.codes, code)
			if random.IntN(20) > 0 {
				continue
			}
			trace.requests = append(trace.requests, r.qp().Sends()...)
			for r.qp().CompleteSend(device.StatusSuccess) {
				continue
			}
			for event, err := r.events.Dequeue(); !errors.Is(err, dat.ErrQueueEmpty); event, err = r.events.Dequeue() {
				require.Same(t, r.ep, event.EP)
				event.EP = nil
				trace.events = append(trace.events, event)
			}
		}
		require.Equal(t, sges, r.qp().SGEs())
		param, err := r.ep.Query()
		require.NoError(t, err)
		trace.counters = param.Counters
		trace.counters.RequestQueue = ep.QueueCounters{} // a batch is one post
	})
	return trace
}

func TestRepeatsAndSinglePostsActAsAnyOther(t *testing.T) {
	want := tracePosts(t, func(endpoint *ep.EP, batch []dat.Request) (int, error) {
		for _, r := range batch {
			r.Segments[0].LMR = ownLMR{LMR: r.Segments[0].LMR.(*ia.LMR)}
		}
		return endpoint.Post(batch)
	})
	require.Subset(t, want.codes, []dat.Return{
		0, dat.ErrInvalidParameter, dat.ErrInvalidHandle, dat.ErrLength, dat.ErrProtectionViolation,
		dat.ErrPrivilegesViolation, dat.ErrInsufficientResources,
	})
	require.NotEmpty(t, want.events)

	require.Equal(t, want, tracePosts(t, (*ep.EP).Post))
	require.Equal(t, want, tracePosts(t, func(endpoint *ep.EP, batch []dat.Request) (n int, err error) {
		for i, r := range batch {
			if r.Op == dat.OpSend {
				err = endpoint.PostSend(r.Cookie, r.Flags, r.Segments...)
			} else {
				err = endpoint.PostWrite(r.Cookie, r.Flags, r.Remote, r.Segments...)
			}
			if err != nil {
				return i, err
			}
		}
		return len(batch), nil
	}))
}

func TestStalledDrainEndsInTimeHoweverDeepTheQueue(t *testing.T) {
	const depth, drainTimeout = 1000, 30 * time.Second
	onRig(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.ep.Modify(r.zone, ep.Config{EVD: r.events, MaxRequests: depth}))
		connected(r)
		for range depth / 2 {
			require.NoError(t, r.ep.PostSend(1, dat.CompletionSuppress, r.memory))
		}
		start := time.Now()
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		var event dat.Event
		for event.Number != dat.Broken {
			var err error
			event, err = r.events.Wait(t.Context())
			require.NoError(t, err)
		}
		require.Equal(t, 32*drainTimeout, time.Since(start))
	})
}
