package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

// load has client post large messages, for which server has receives, and returns their number.
func load(t *testing.T, client, server *rig.End, flags dat.CompletionFlags) (count int, check func()) {
	const messages, size = 16, 256 << 10
	source, inbox := client.Host.Data(messages*size), server.Host.Zeros(messages*size)
	var requests []dat.Request
	for i := range messages {
		server.Recv(dat.Cookie(i), inbox.Segment(i*size, size))
		requests = append(requests, dat.Request{Op: dat.OpSend, Flags: flags, Cookie: dat.Cookie(i), Segments: []dat.Segment{source.Segment(i*size, size)}})
	}
	client.Start(requests...)
	return messages, func() { assert.True(t, bytes.Equal(source.Bytes(), inbox.Bytes()), "the messages differ") }
}

// settles checks that each of count operations completes once, in order, with no success
// after a failure, and before an orderly end. It returns how many succeeded.
func settles(t *testing.T, end *rig.End, count int) (succeeded int) {
	t.Helper()
	completions, final := end.UntilFinal()
	require.Equal(t, dat.Disconnected.String(), rig.Describe(final))
	require.Len(t, completions, count)
	for i, event := range completions {
		require.EqualValues(t, i, event.Cookie)
		if event.Err == nil {
			require.Equal(t, i, succeeded, "a success after a failure")
			succeeded++
		} else {
			require.ErrorIs(t, event.Err, dat.StatusFlushed)
		}
	}
	over(t, end)
	return succeeded
}

func TestGracefulDisconnectDeliversWhatWasPosted(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for _, flags := range []dat.CompletionFlags{dat.CompletionDefault, dat.CompletionSuppress} {
			requests := h.NewQueue(evd.Config{}) // on which nobody waits
			client, server := h.PairWith(ep.Config{RequestEVD: requests.EVD}, ep.Config{})
			count, check := load(t, client, server, flags)
			require.NoError(t, client.Disconnect(dat.Graceful))
			client.Disconnected()
			if flags == dat.CompletionDefault {
				for cookie := range dat.Cookie(count) {
					requests.Done(dat.OpSend, cookie)
				}
			}
			requests.Empty()
			require.NoError(t, client.Close())
			assert.Equal(t, count, settles(t, server, count))
			check()
		}
	})
}

func TestGracefulDisconnectWaitsForASlowReceiver(t *testing.T) {
	// All of it takes longer than the limit, and is more than TCP's buffers hold.
	const limit, messages, size = time.Second, 20, 2 << 20
	rig.EachWith(t, withProvider(openibcma.Config{DrainTimeout: limit}), func(t *testing.T, h *rig.Host) {
		if h.Kernel() && h.Attr.Transport == ia.IWARP {
			t.Skip("the kernel's iWARP ends a connection whose message finds no receive")
		}
		client, server := h.Pair()
		source, inbox := h.Data(size), server.Host.Zeros(size)
		for range messages {
			require.NoError(t, client.PostSend(1, dat.CompletionSuppress, source.All()))
		}
		require.NoError(t, client.Disconnect(dat.Graceful))
		pace := time.Tick(limit / 10)
		for range messages {
			<-pace
			server.Recv(1, inbox.All())
			server.Done(dat.OpRecv, 1)
		}
		client.Disconnected()
		server.Disconnected()
	})
}

func TestGracefulDisconnectUnderThePeersTrafficIsNotBroken(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for round := range 6 {
			client, server := h.Pair()
			leaver, sender := client, server
			if round%2 == 1 {
				leaver, sender = server, client
			}
			count, _ := load(t, sender, leaver, dat.CompletionDefault)
			require.NoError(t, leaver.Disconnect(dat.Graceful))
			settles(t, leaver, count)
			settles(t, sender, count)
		}
	})
}

func TestManyGracefulDisconnectsAtOnce(t *testing.T) {
	const connections = 100
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		near, far := h.NewQueue(evd.Config{}), h.Peer().NewQueue(evd.Config{})
		var clients []*rig.End
		for range connections {
			client, server := h.NewEnd(ep.Config{EVD: near.EVD}), h.Peer().NewEnd(ep.Config{EVD: far.EVD})
			client.Recv(1)
			server.Recv(1)
			client.Dial(l, ep.ConnectOptions{})
			require.NoError(t, server.Accept(l.Request(), ep.AcceptOptions{}))
			clients = append(clients, client)
		}
		for range connections {
			near.Expect(dat.Established)
			far.Expect(dat.Established)
		}
		var callers sync.WaitGroup
		for _, client := range clients {
			callers.Go(func() { assert.NoError(t, client.Disconnect(dat.Graceful)) })
		}
		callers.Wait()
		for range connections {
			for _, side := range []rig.Queue{near, far} {
				_, final := side.UntilFinal()
				require.Equal(t, dat.Disconnected.String(), rig.Describe(final))
			}
		}
	})
}

func TestAbruptDisconnectCompletesEachOperationOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for _, first := range []dat.CloseFlags{dat.Abrupt, dat.Graceful} {
			client, server := h.Pair()
			count, _ := load(t, client, server, dat.CompletionDefault)
			require.NoError(t, errors.Join(client.Disconnect(first), client.Disconnect(dat.Abrupt)))
			settles(t, client, count)
			// The server may find a message cut short, which is a fault to it.
			completions, _ := server.UntilFinal()
			assert.Len(t, completions, count)
			over(t, server)
		}
	})
}

func TestBothSidesDisconnectAtOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		var ends []*rig.End
		for round := range 12 {
			client, server := h.Pair()
			client.Recv(0)
			server.Recv(0)
			crossed := make(chan error)
			go func() { crossed <- client.Disconnect(dat.CloseFlags(round & 1)) }()
			require.NoError(t, errors.Join(server.Disconnect(dat.CloseFlags(round>>1&1)), <-crossed))
			assert.Zero(t, settles(t, client, 1)+settles(t, server, 1))
			ends = append(ends, client, server)
		}
		for _, end := range ends {
			require.NoError(t, rig.Err(end.WaitTimewait(rig.Context(t))))
			end.Empty()
		}
	})
}

func TestNoEventFollowsClose(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		load(t, client, server, dat.CompletionDefault)
		server.Holds(1)
		require.NoError(t, server.Close())
		server.Empty()
		client.UntilFinal()
		require.NoError(t, client.Close())
		server.Empty()
		h.Peer().Async.Empty()
	})
}

func TestTimewaitExitReachesTheApplication(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		require.ErrorIs(t, rig.Err(h.NewEnd(ep.Config{}).WaitTimewait(t.Context())), dat.ErrInvalidState)
		client, server := h.Pair()
		ctx, cancel := context.WithTimeout(t.Context(), short/10)
		defer cancel()
		require.ErrorIs(t, rig.Err(client.WaitTimewait(ctx)), dat.ErrTimeoutExpired)
		assert.Zero(t, rig.Get(t, client.Query).TimewaitExit)

		start := time.Now()
		require.NoError(t, client.Disconnect(dat.Graceful))
		for _, end := range []*rig.End{client, server} {
			end.Disconnected()
			if !h.Attr.Timewait {
				assert.NotZero(t, rig.Get(t, end.Query).TimewaitExit, "it ends with the disconnect")
			}
			exit, err := end.WaitTimewait(rig.Context(t))
			require.NoError(t, err)
			assert.WithinRange(t, exit, start, time.Now())
			assert.Equal(t, exit, rig.Get(t, end.Query).TimewaitExit)
			if h.Attr.Timewait {
				assert.Greater(t, exit.Sub(start), 100*time.Millisecond, "the kernel's timewait is half a second")
			}
			end.Empty()
		}
	})
}

func TestCloseEndsAWaitForTimewait(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		ended := make(chan error)
		go func() { ended <- rig.Err(client.WaitTimewait(t.Context())) }()
		client.Tell(server)
		require.NoError(t, client.Close())
		code, _ := errors.AsType[dat.Return](rig.Await(t, ended))
		assert.Contains(t, []dat.Return{dat.ErrAbort, dat.ErrInvalidHandle}, code)
		server.Disconnected()
	})
}

func TestKeepaliveIsUnseenByALivePeer(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		// A stalled machine looks like a dead peer, so a failure is tried again more slowly.
		for interval := short / 3; ; interval *= 2 {
			client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
			rig.JoinWith(client, server, ep.ConnectOptions{Transport: dat.TransportOptions{Keepalive: interval}})
			ctx, cancel := context.WithTimeout(t.Context(), 4*interval)
			defer cancel()
			event, err := client.EVD.Wait(ctx)
			if errors.Is(err, dat.ErrTimeoutExpired) {
				server.Empty()
				counters := rig.Get(t, client.Query).Counters
				counters.ReceiveWaits, counters.Retransmissions = dat.Count{}, dat.Count{} // the device's own
				assert.Equal(t, ep.Counters{Connects: 1}, counters)
				return
			}
			require.Less(t, interval, prompt/2, rig.Describe(event))
		}
	})
}
