package ia_test

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/provider/openibcma"
)

// The phases that a test can bring an attempt to.
var (
	resolvingAddr  = func(r *rig) { r.connect(ep.ConnectOptions{}) }
	resolvingRoute = func(r *rig) { resolvingAddr(r); r.raise(device.Event{Kind: device.AddrResolved}) }
	connecting     = func(r *rig) { resolvingAddr(r); r.resolve() }
	connected      = func(r *rig) { r.establish(ep.ConnectOptions{}) }
	accepting      = func(r *rig) {
		_, request := r.request(ia.ListenOptions{})
		require.NoError(r.t, r.ep.Accept(request, ep.AcceptOptions{}))
	}
)

func TestEventOutcomes(t *testing.T) {
	padded := func(word string) []byte { return append([]byte(word), make([]byte, 148-len(word))...) }
	for name, c := range map[string]struct {
		phase    func(*rig)
		event    device.Event
		provider openibcma.Event
		want     dat.EventNumber
	}{
		"address error":          {resolvingAddr, device.Event{Kind: device.AddrError, Err: syscall.ENODEV}, openibcma.EventUnreachable, dat.Unreachable},
		"route error":            {resolvingRoute, device.Event{Kind: device.RouteError, Err: syscall.EINVAL}, openibcma.EventUnreachable, dat.Unreachable},
		"application on RoCE":    {connecting, device.Event{Kind: device.Rejected, Reason: 28, PrivateData: padded(applicationWord)}, openibcma.EventRejectedWithData, dat.PeerRejected},
		"application on iWARP":   {connecting, device.Event{Kind: device.Rejected, Err: syscall.ECONNRESET, PrivateData: []byte(applicationWord)}, openibcma.EventRejectedWithData, dat.PeerRejected},
		"status 28 with no word": {connecting, device.Event{Kind: device.Rejected, Reason: 28, PrivateData: padded("")}, openibcma.EventRejected, dat.NonPeerRejected},
		"full backlog":           {connecting, device.Event{Kind: device.Rejected, Reason: 28, PrivateData: padded(backlogWord)}, openibcma.EventTooManyRequests, dat.NonPeerRejected},
		"no listener":            {connecting, device.Event{Kind: device.Rejected, Reason: 8}, openibcma.EventRejected, dat.NonPeerRejected},
		"unreachable, timed out": {connecting, device.Event{Kind: device.Unreachable, Err: syscall.ETIMEDOUT}, openibcma.EventTimeout, dat.TimedOut},
		"error, timed out":       {connecting, device.Event{Kind: device.ConnectError, Err: syscall.ETIMEDOUT}, openibcma.EventTimeout, dat.TimedOut},
		"unreachable":            {connecting, device.Event{Kind: device.Unreachable, Err: syscall.EHOSTUNREACH}, openibcma.EventUnreachable, dat.Unreachable},
		"connect error":          {connecting, device.Event{Kind: device.ConnectError, Err: syscall.EINVAL}, openibcma.EventUnreachable, dat.Unreachable},
		"removal, connecting":    {connecting, device.Event{Kind: device.DeviceRemoval}, openibcma.EventBroken, dat.Broken},
		"accept, rejected":       {accepting, device.Event{Kind: device.Rejected, Reason: 4}, openibcma.EventRejected, dat.AcceptCompletionError},
		"accept, timed out":      {accepting, device.Event{Kind: device.Unreachable, Err: syscall.ETIMEDOUT}, openibcma.EventTimeout, dat.AcceptCompletionError},
		"link down":              {connected, device.Event{Kind: device.PortDown}, openibcma.EventLinkDown, dat.Disconnected},
		"stale, once connected":  {connected, device.Event{Kind: device.Rejected, Reason: 10}, openibcma.EventBroken, dat.Broken},
		"queue pair error":       {connected, device.Event{Kind: device.QPError}, openibcma.EventBroken, dat.Broken},
		"moved address":          {connected, device.Event{Kind: device.AddrChange}, openibcma.EventBroken, dat.Broken},
		"moved, accepting":       {accepting, device.Event{Kind: device.AddrChange}, openibcma.EventBroken, dat.AcceptCompletionError},
		"removal":                {connected, device.Event{Kind: device.DeviceRemoval}, openibcma.EventBroken, dat.Broken},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				c.phase(r)
				r.raise(c.event)
				cause := r.failure(c.want)
				assert.Equal(t, c.provider, cause.Event)
				assert.Equal(t, c.event.Kind.String(), cause.CMEvent)
				assert.EqualValues(t, c.event.Reason, cause.Reason)
				assert.Equal(t, peer, cause.Remote)
				errno, _ := errors.AsType[syscall.Errno](c.event.Err)
				assert.Equal(t, errno, cause.Status)
				assert.Contains(t, cause.Error(), c.want.String())
			})
		})
	}
}

func TestFailingCallsHaveTheSameOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		call     scripted.Call
		errno    syscall.Errno
		provider openibcma.Event
		want     dat.EventNumber
	}{
		"no route":         {scripted.ResolveAddr, syscall.ENETUNREACH, openibcma.EventUnreachable, dat.Unreachable},
		"loopback":         {scripted.ResolveRoute, syscall.ENODEV, openibcma.EventUnreachable, dat.Unreachable},
		"refused":          {scripted.Connect, syscall.ECONNREFUSED, openibcma.EventRejected, dat.NonPeerRejected},
		"silent peer":      {scripted.Connect, syscall.ETIMEDOUT, openibcma.EventTimeout, dat.TimedOut},
		"host unreachable": {scripted.Connect, syscall.EHOSTUNREACH, openibcma.EventUnreachable, dat.Unreachable},
		"bad parameter":    {scripted.Connect, syscall.EINVAL, openibcma.EventLocalFailure, dat.Broken},
		"no descriptor":    {scripted.CreateID, syscall.EMFILE, openibcma.EventLocalFailure, dat.Broken},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				r.dev.FailNext(c.call, c.errno)
				r.connect(ep.ConnectOptions{})
				if len(r.dev.IDs()) > 0 {
					r.resolve()
				}
				cause := r.failure(c.want)
				assert.Equal(t, c.provider, cause.Event)
				assert.ErrorIs(t, cause, c.errno)
			})
		})
	}
}

func TestCallersTimeoutIsOnTimeInEveryPhase(t *testing.T) {
	for _, answers := range [][]device.EventKind{{}, {device.AddrResolved}, {device.AddrResolved, device.RouteResolved}} {
		onRig(t, func(t *testing.T, r *rig) {
			start := time.Now()
			r.connect(ep.ConnectOptions{Timeout: 3 * time.Second})
			for _, kind := range answers {
				time.Sleep(time.Second)
				r.raise(device.Event{Kind: kind})
			}
			event, err := r.events.Wait(t.Context())
			require.NoError(t, err)
			assert.Equal(t, dat.TimedOut, event.Number)
			require.ErrorIs(t, event.Err, os.ErrDeadlineExceeded)
			assert.Equal(t, 3*time.Second, time.Since(start))
			assert.True(t, r.id().Record().Destroyed)
		})
	}
}

func TestResolutionRetries(t *testing.T) {
	t.Setenv("DAPL_CM_ARP_RETRY_COUNT", "2")
	t.Setenv("DAPL_CM_ARP_TIMEOUT_MS", "0x64")
	t.Setenv("DAPL_CM_ROUTE_RETRY_COUNT", "9")
	config := openibcma.Config{RouteRetries: 3, RouteTimeout: time.Second}

	onRigWith(t, infiniBand, config, func(t *testing.T, r *rig) {
		resolvingAddr(r)
		for range 3 {
			r.quiet()
			r.raise(device.Event{Kind: device.AddrError, Err: syscall.ETIMEDOUT})
		}
		r.next(dat.Unreachable)
		assert.Equal(t, 3, r.id().Record().AddrTries)
		assert.Equal(t, 100*time.Millisecond, r.id().Record().Timeout)
	})
	onRigWith(t, infiniBand, config, func(t *testing.T, r *rig) {
		resolvingRoute(r)
		for _, errno := range []syscall.Errno{syscall.EBUSY, syscall.ENOMEM, syscall.ETIMEDOUT, syscall.EBUSY} {
			r.quiet()
			r.raise(device.Event{Kind: device.RouteError, Err: errno})
			time.Sleep(time.Second)
		}
		r.next(dat.Unreachable)
		assert.Equal(t, 4, r.id().Record().RouteTries, "the setting in code wins over the variable")
	})
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, name := range []string{
		"DAPL_CM_TOS", "DAPL_CM_ARP_TIMEOUT_MS", "DAPL_CM_ARP_RETRY_COUNT", "DAPL_CM_ROUTE_TIMEOUT_MS", "DAPL_CM_ROUTE_RETRY_COUNT",
		"DAPL_MAX_INLINE", "DAPL_MAX_CM_RETRIES", "DAPL_MAX_CM_RESPONSE_TIME", "DAPL_DBG_TYPE",
	} {
		for _, value := range []string{"lots", "-1", "4s", "99999999999"} {
			t.Run(name+"="+value, func(t *testing.T) {
				t.Setenv(name, value)
				_, err := ia.Open("soft:127.0.0.1", ia.Config{})
				require.ErrorIs(t, err, dat.ErrInvalidParameter)
				assert.ErrorContains(t, err, name)
			})
		}
	}
}

func TestTransportOptionsReachTheDevice(t *testing.T) {
	t.Setenv("DAPL_CM_TOS", "96")
	onRig(t, func(t *testing.T, r *rig) {
		connecting(r)
		assert.Equal(t, device.ConnParam{ReadsIn: 16, ReadsOut: 16, Retries: 6, RNRRetries: 7, RNRTimer: 12, TOS: 96}, r.id().Record().Param)
		assert.EqualValues(t, 96, r.id().Record().TOS)
	})
	onRig(t, func(t *testing.T, r *rig) {
		_, request := r.request(ia.ListenOptions{})
		transport := dat.TransportOptions{Retries: dat.None, RNRRetries: 3, AckTimeout: 50 * time.Millisecond, TOS: 8}
		require.NoError(t, r.ep.Accept(request, ep.AcceptOptions{Transport: transport}))
		assert.Equal(t, device.ConnParam{ReadsIn: 16, ReadsOut: 16, RNRRetries: 3, AckTimeout: 14, TOS: 8}, r.id().Record().Param)
	})
}

func TestEventsOutsideTheirPhaseAreDropped(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		for _, kind := range []device.EventKind{
			device.Unreachable, device.ConnectError, device.Established, device.AddrError, device.RouteError, device.TimewaitExit,
		} {
			r.raise(device.Event{Kind: kind, Err: syscall.ETIMEDOUT})
		}
		r.quiet()
		assert.Equal(t, dat.StateConnected, r.ep.State())
	})
}

func TestAcceptorThatClosesAtOnceIsADisconnect(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		r.raise(device.Event{Kind: device.Rejected, Reason: device.RejectConsumer})
		assert.NoError(t, r.next(dat.Disconnected).Err)
	})
}

func TestPostsThatRaceWithTheEndSaySo(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		send := func() error { return r.ep.PostSend(1, dat.CompletionDefault, r.memory) }
		require.NotErrorIs(t, send(), dat.ErrDisconnected, "it has not connected yet")
		connected(r)
		r.dev.FailNext(scripted.PostSend, syscall.ENOTCONN)
		refusals := []error{send()}
		require.NoError(t, r.ep.Disconnect(dat.Graceful))
		refusals = append(refusals, send())
		r.raise(device.Event{Kind: device.Disconnected})
		for _, err := range append(refusals, send(), r.ep.PostRecv(1, r.memory)) {
			require.ErrorIs(t, err, dat.ErrDisconnected)
			require.ErrorIs(t, err, dat.ErrInvalidState)
		}
	})
}

func TestRefusedPostsAreNotCounted(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		send := dat.Request{Op: dat.OpSend, Segments: []dat.Segment{r.memory}}
		fenced := send
		fenced.Flags = dat.CompletionBarrierFence
		batch := []dat.Request{send, send, fenced}
		_, err := r.ep.Post(batch)
		require.NoError(t, err)
		r.dev.FailNext(scripted.PostSend, syscall.ENOMEM)
		taken, err := r.ep.Post(batch)
		require.Error(t, err)

		param, err := r.ep.Query()
		require.NoError(t, err)
		sends := uint64(len(batch) + taken)
		assert.Equal(t, ep.Tally{Ops: sends, Bytes: sends * uint64(r.memory.Length)}, param.Counters.Sends)
	})
}

func TestReadTargetGetsWhatTheDeviceNeeds(t *testing.T) {
	for caps, want := range map[device.Caps]dat.Privileges{0: dat.LocalWrite, device.CapReadNeedsRemoteWrite: dat.LocalWrite | dat.RemoteWrite} {
		adapter, err := ia.OpenOn(scripted.New(device.IWARP, caps), ia.Config{})
		require.NoError(t, err)
		zone, err := adapter.NewPZ()
		require.NoError(t, err)
		region, err := zone.Register(make([]byte, 1), dat.ReadTarget)
		require.NoError(t, err)
		param, err := region.Query()
		require.NoError(t, err)
		assert.Equal(t, want, param.Privileges)
		require.NoError(t, adapter.Close())
	}
}

func TestFullBacklogRefuses(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		listener, first := r.request(ia.ListenOptions{Backlog: 1})
		second := listener.Request(peer, nil)
		r.quiet()
		assert.Equal(t, []byte(backlogWord), second.Record().RejectData)
		assert.True(t, second.Record().Destroyed)

		require.NoError(t, first.Reject([]byte("no")))
		assert.Equal(t, []byte(applicationWord+"no"), r.dev.IDs()[1].Record().RejectData)
		listener.Request(peer, []byte("hello"))
		assert.Equal(t, []byte("hello"), r.next(dat.ConnectionRequest).PrivateData)
	})
}

func TestTakenLocalPortIsTriedAgain(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EADDRINUSE, syscall.EADDRNOTAVAIL} {
		onRig(t, func(t *testing.T, r *rig) {
			resolvingAddr(r)
			for range 9 {
				r.quiet()
				r.resolve()
				r.raise(device.Event{Kind: device.CallFailed, Err: errno})
			}
			require.ErrorIs(t, r.failure(dat.Broken), errno)
			assert.Len(t, r.dev.IDs(), 9)
		})
	}
}

func TestAcceptThatFindsThePeerGoneIsNoLocalFailure(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.dev.FailNext(scripted.Accept, syscall.ECONNRESET)
		accepting(r)
		assert.Equal(t, openibcma.EventRejected, r.failure(dat.AcceptCompletionError).Event)
	})
}

func TestStaleRequestIsTriedAgain(t *testing.T) {
	stale := device.Event{Kind: device.Rejected, Reason: device.RejectStale}
	onRig(t, func(t *testing.T, r *rig) {
		connecting(r)
		r.raise(carried(classPortInfo(5), elsewhere))
		r.resolve()
		first := r.id().Record()
		r.raise(stale)
		time.Sleep(10 * time.Millisecond)
		r.quiet()
		r.resolve()
		again := r.id().Record()
		assert.NotSame(t, first.QP, again.QP)
		assert.Equal(t, first.Path, again.Path, "it goes where the redirect led")
		assert.Equal(t, elsewhere, again.Remote)
		r.raise(device.Event{Kind: device.Established})
		r.next(dat.Established)
	})
	onRig(t, func(t *testing.T, r *rig) {
		resolvingAddr(r)
		for range 9 {
			r.quiet()
			r.resolve()
			r.raise(stale)
			time.Sleep(2 * time.Second)
		}
		require.ErrorContains(t, r.failure(dat.NonPeerRejected), "stale connection")
		assert.Len(t, r.dev.IDs(), 9)
	})
}

func TestRouteQueryThatFailsInTheBackgroundIsARouteError(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		resolvingRoute(r)
		r.raise(device.Event{Kind: device.CallFailed, Err: syscall.EBUSY})
		time.Sleep(time.Second)
		r.quiet()
		assert.Equal(t, 2, r.id().Record().RouteTries)
		r.raise(device.Event{Kind: device.CallFailed, Err: syscall.EINVAL})
		r.next(dat.Unreachable)
	})
}

func TestMovedAddressIsToldToEveryone(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		requests, err := evd.New(r.adapter, evd.Config{})
		require.NoError(t, err)
		point, err := r.adapter.Listen(7, requests, ia.ListenOptions{})
		require.NoError(t, err)
		connected(r)
		for _, id := range r.dev.IDs() {
			id.Raise(device.Event{Kind: device.AddrChange})
		}
		require.ErrorContains(t, r.failure(dat.Broken), "open it again")
		for events, source := range map[*evd.EVD]dat.Handle{requests: point, r.adapter.AsyncEVD(): r.adapter} {
			told := takeAll(nil, events)
			require.Len(t, told, 1)
			assert.Equal(t, dat.AsyncIACatastrophic, told[0].Number)
			assert.Equal(t, source, told[0].Source)
			require.ErrorContains(t, told[0].Err, "moved to another port")
		}

		r.another()
		resolvingAddr(r)
		assert.Equal(t, "RDMA_CM_EVENT_ADDR_CHANGE", r.failure(dat.Broken).CMEvent)
		_, err = r.adapter.Listen(8, requests, ia.ListenOptions{})
		require.ErrorContains(t, err, "moved to another port")
	})
}

func TestRNRTimerIsChecked(t *testing.T) {
	options := func(timer time.Duration) ep.ConnectOptions {
		return ep.ConnectOptions{Transport: dat.TransportOptions{RNRTimer: timer}}
	}
	for timer, code := range map[time.Duration]uint8{time.Nanosecond: 1, time.Millisecond: 14, 655360 * time.Microsecond: 0} {
		onRig(t, func(t *testing.T, r *rig) {
			r.establish(options(timer))
			assert.Equal(t, code, r.id().Record().Param.RNRTimer)
		})
	}
	onRig(t, func(t *testing.T, r *rig) {
		r.establish(ep.ConnectOptions{Transport: dat.TransportOptions{RNRRetries: 3}})
		assert.Equal(t, device.MaxRNRDelay, device.RNRDelay(r.id().Record().Param.RNRTimer), "few tries are not spent at once")
	})
	onRig(t, func(t *testing.T, r *rig) {
		for _, timer := range []time.Duration{-1, time.Second} {
			require.ErrorIs(t, r.ep.Connect(peer.Addr(), 7, options(timer)), dat.ErrInvalidParameter)
		}
	})
	onRigWith(t, iWARP, openibcma.Config{}, func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.ep.Connect(peer.Addr(), 7, options(time.Millisecond)), dat.ErrModelNotSupported)
	})
}

func TestQueryReportsTheReadsThatThePeerGranted(t *testing.T) {
	for granted, want := range map[uint8]int{0: dat.None, 3: 3, 100: 16} {
		onRig(t, func(t *testing.T, r *rig) {
			readsOut := func() int {
				param, err := r.ep.Query()
				require.NoError(t, err)
				return param.MaxReadsOut
			}
			connecting(r)
			r.raise(device.Event{Kind: device.Established, ReadsOut: granted})
			assert.Equal(t, want, readsOut())
			require.NoError(t, errors.Join(r.ep.Disconnect(dat.Abrupt), r.ep.Reset()))
			assert.Equal(t, 16, readsOut(), "the next attempt asks afresh")
		})
	}
}

func TestRequestOutlivesAListenerThatKeepsIt(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		adapter, _ := handle.Inner[*iacore.Adapter](r.adapter)
		adapter.KeepPending = true
		point, err := r.adapter.Listen(7, r.events, ia.ListenOptions{})
		require.NoError(t, err)
		listener := r.id()
		listener.Request(peer, nil) // for the adapter's Close to end
		listener.Request(peer, nil)
		synctest.Wait()
		require.NoError(t, point.Close())
		assert.True(t, listener.Record().Destroyed)

		r.next(dat.ConnectionRequest)
		require.NoError(t, r.ep.Accept(r.next(dat.ConnectionRequest).CR, ep.AcceptOptions{}))
		r.raise(device.Event{Kind: device.Established})
		r.next(dat.Established)
	})
}
