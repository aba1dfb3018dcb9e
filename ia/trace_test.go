package ia_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
)

func TestTraceFollowsAConnection(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		r.raise(device.Event{Kind: device.Unreachable})
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		time.Sleep(answerLimit)
		r.next(dat.Disconnected)
		r.raise(device.Event{Kind: device.TimewaitExit})

		type step struct{ Input, From, To, Event string }
		var steps []step
		for line := range strings.Lines(r.log.String()) {
			var record struct {
				step
				Msg, Remote string
				Conn        int
			}
			require.NoError(t, json.Unmarshal([]byte(line), &record))
			if record.Msg == "connection" {
				assert.Equal(t, peer.String(), record.Remote)
				assert.Equal(t, 1, record.Conn)
				steps = append(steps, record.step)
			}
		}
		assert.Equal(t, []step{
			{"Connect", "idle", "resolvingAddr", ""},
			{"RDMA_CM_EVENT_ADDR_RESOLVED", "resolvingAddr", "resolvingRoute", ""},
			{"RDMA_CM_EVENT_ROUTE_RESOLVED", "resolvingRoute", "connecting", ""},
			{"RDMA_CM_EVENT_ESTABLISHED", "connecting", "connected", "connected"},
			{"RDMA_CM_EVENT_UNREACHABLE", "connected", "connected", ""},
			{"graceful Disconnect", "connected", "draining", ""},
			{"work done", "draining", "disconnecting", ""},
			{"answer timer", "disconnecting", "timewait", "disconnected"},
			{"RDMA_CM_EVENT_TIMEWAIT_EXIT", "timewait", "released", ""},
		}, steps)
	})
}

func TestOutcomesAreCounted(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		// Each outcome comes a different number of times, so no two can be mixed up.
		repeat := func(times int, phase func(*rig), event device.Event, want dat.EventNumber) {
			for range times {
				r.another()
				phase(r)
				r.raise(event)
				r.next(want)
			}
		}
		repeat(1, connected, device.Event{Kind: device.Disconnected}, dat.Disconnected)
		repeat(2, connected, device.Event{Kind: device.QPError}, dat.Broken)
		repeat(4, connecting, device.Event{Kind: device.Rejected, PrivateData: []byte(applicationWord)}, dat.PeerRejected)
		repeat(5, connecting, device.Event{Kind: device.Rejected}, dat.NonPeerRejected)
		repeat(6, connecting, device.Event{Kind: device.Unreachable}, dat.Unreachable)
		repeat(7, accepting, device.Event{Kind: device.Rejected}, dat.AcceptCompletionError)
		for range 8 {
			r.another()
			r.connect(ep.ConnectOptions{Timeout: time.Second})
			for range 2 {
				r.resolve()
				r.raise(carried(make([]byte, 72), elsewhere))
			}
			time.Sleep(time.Second)
			r.next(dat.TimedOut)
		}
		listener, _ := r.request(ia.ListenOptions{Backlog: 1})
		for range 9 {
			listener.Request(peer, nil)
		}
		r.quiet()

		param, err := r.adapter.Query()
		require.NoError(t, err)
		assert.Equal(t, ia.Outcomes{
			Established: 3, Disconnected: 1, Broken: 2, PeerRejected: 4, NonPeerRejected: 5, Unreachable: 6,
			AcceptFailed: 7, TimedOut: 8, Redirected: 16, BacklogFull: 9,
		}, param.Counters.Outcomes)
	})
}
