package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

const (
	// short is a limit that a test means to run into.
	short = 300 * time.Millisecond
	// prompt bounds what must not wait for a peer. It allows for a loaded machine, and
	// is still below the ten seconds that are the least for which a kernel holds a call.
	prompt = 8 * time.Second
)

// failed expects a failure that is the last event, and logs it for the table of faults.
func failed(t *testing.T, end *rig.End, number dat.EventNumber, reason openibcma.Event) openibcma.Cause {
	t.Helper()
	cause := end.Failed(number, reason)
	t.Log(cause)
	assert.Contains(t, cause.Error(), number.String())
	over(t, end)
	return *cause
}

// over checks that an attempt whose final event has been taken gives no other.
func over(t *testing.T, end *rig.End) {
	t.Helper()
	assert.Equal(t, dat.StateDisconnected, end.State())
	end.Empty()
}

// takes checks that step lasts for least, and not much longer.
func takes(t *testing.T, least time.Duration, step func()) {
	t.Helper()
	start := time.Now()
	step()
	assert.GreaterOrEqual(t, time.Since(start), least)
	assert.Less(t, time.Since(start), least+prompt)
}

func withProvider(config openibcma.Config) ia.Config {
	return ia.Config{Provider: openibcma.New(config)}
}

func TestApplicationRejects(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		// The last two begin as the provider's own refusals do.
		for _, data := range []string{"", "busy", "uDB\x01", "uDR\x01" + strings.Repeat("x", 100)} {
			client := h.NewEnd(ep.Config{})
			client.Dial(l, ep.ConnectOptions{})
			require.NoError(t, l.Request().Reject([]byte(data)))
			event := client.Expect(dat.PeerRejected)
			assert.Equal(t, data, strings.TrimRight(string(event.PrivateData), "\x00"))
			var cause *openibcma.Cause
			require.ErrorAs(t, event.Err, &cause)
			assert.Equal(t, openibcma.EventRejectedWithData, cause.Event)
			assert.Equal(t, "RDMA_CM_EVENT_REJECTED", cause.CMEvent)
			assert.Equal(t, l.Addr(), cause.Remote)
			over(t, client)
		}
	})
}

func TestNoListener(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client := h.NewEnd(ep.Config{})
		client.Recv(1)
		client.Recv(2)
		require.NoError(t, client.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{}))
		client.Completed(dat.OpRecv, 1, dat.StatusFlushed)
		client.Completed(dat.OpRecv, 2, dat.StatusFlushed)
		cause := failed(t, client, dat.NonPeerRejected, openibcma.EventRejected)
		if h.Attr.Transport == ia.IWARP {
			require.ErrorIs(t, &cause, syscall.ECONNREFUSED)
			assert.Equal(t, syscall.ECONNREFUSED, cause.Status)
		} else {
			require.ErrorContains(t, &cause, "reason 8, invalid service ID")
		}
	})
}

func TestTakenPortIsNamed(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Listen(ia.ListenOptions{})
		_, err := h.IA.Listen(l.Qualifier(), l.EVD, ia.ListenOptions{})
		require.ErrorIs(t, err, dat.ErrQualifierInUse)
		require.ErrorContains(t, err, fmt.Sprintf("port %d", l.Qualifier()))
	})
}

func TestFullBacklog(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{Backlog: 2})
		var waiting []dat.CR
		for range 2 {
			h.NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
			waiting = append(waiting, l.Request())
		}
		client := h.NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		failed(t, client, dat.NonPeerRejected, openibcma.EventTooManyRequests)
		l.Empty()

		require.NoError(t, errors.Join(waiting[0].Reject(nil), client.Reset()))
		client.Dial(l, ep.ConnectOptions{})
		h.Peer().NewEnd(ep.Config{}).Take(l.Request())
		client.Expect(dat.Established)
	})
}

func TestQueuedRequestsEndWithTheirListener(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		abandon := func(shut func(rig.Listener) error) rig.Listener {
			l, clients := h.Peer().Listen(ia.ListenOptions{}), []*rig.End{h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})}
			for _, client := range clients {
				client.Dial(l, ep.ConnectOptions{})
			}
			l.Holds(len(clients))
			require.NoError(t, shut(l))
			for _, client := range clients {
				failed(t, client, dat.NonPeerRejected, openibcma.EventRejected)
			}
			return l
		}
		abandon(rig.Listener.Close).Empty()
		abandon(func(rig.Listener) error { return h.Peer().IA.Close() })
	})
}

func TestUnansweredRequestTimesOut(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l, client := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
		takes(t, short, func() {
			client.Dial(l, ep.ConnectOptions{Timeout: short})
			require.ErrorIs(t, failed(t, client, dat.TimedOut, openibcma.EventTimeout).Err, os.ErrDeadlineExceeded)
		})
		takes(t, 0, func() { require.NoError(t, h.IA.Close()) })
	})
}

func TestTimeoutSparesAConnection(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for timeout := short; ; timeout *= 2 { // until the machine is quick enough to connect in it
			l, client, server := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
			ctx, cancel := context.WithTimeout(t.Context(), timeout+short)
			defer cancel()
			client.Dial(l, ep.ConnectOptions{Timeout: timeout})
			if event, err := l.EVD.Wait(ctx); err == nil {
				require.NoError(t, server.Accept(event.CR, ep.AcceptOptions{}))
			}
			if client.Next().Number == dat.Established {
				server.Expect(dat.Established)
				require.ErrorIs(t, rig.Err(client.EVD.Wait(ctx)), dat.ErrTimeoutExpired)
				client.Tell(server)
				return
			}
			require.Less(t, timeout, prompt)
		}
	})
}

func TestAcceptAfterTheClientGaveUp(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l, client, server := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		request := l.Request()
		require.NoError(t, client.Disconnect(dat.Graceful))
		client.Disconnected()

		server.Recv(1)
		require.NoError(t, server.Accept(request, ep.AcceptOptions{}))
		before, final := server.UntilFinal()
		t.Log(rig.Describe(final))
		// The kernel's iWARP cannot take a request back, so it connects and disconnects.
		if h.Adapter == testenv.IWARP && before[0].Number == dat.Established {
			before = before[1:]
			assert.Equal(t, dat.Disconnected, final.Number)
		} else {
			assert.Equal(t, dat.AcceptCompletionError, final.Number)
			require.ErrorAs(t, final.Err, new(*openibcma.Cause))
		}
		require.Len(t, before, 1)
		require.ErrorIs(t, before[0].Err, dat.StatusFlushed)
		over(t, server)
		over(t, client)
	})
}

func TestAcceptorThatClosesAtOnceLeavesNobodyConnected(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		for range 10 {
			client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
			client.Dial(l, ep.ConnectOptions{})
			require.NoError(t, server.Accept(l.Request(), ep.AcceptOptions{}))
			require.NoError(t, server.Close())
			client.UntilFinal()
			over(t, client)
			server.Empty()
		}
	})
}

func TestEstablishedPrecedesTheFirstCompletion(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		for range 20 {
			client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
			server.Recv(1)
			client.Dial(l, ep.ConnectOptions{})
			request := l.Request()
			first := server.Park(t.Context(), 1)
			require.NoError(t, server.Accept(request, ep.AcceptOptions{}))
			client.Expect(dat.Established)
			client.Send(1)
			assert.Equal(t, dat.Established, rig.Await(t, first).Events[0].Number)
			server.Done(dat.OpRecv, 1)
			require.NoError(t, errors.Join(client.Close(), server.Close()))
		}
	})
}

func TestKilledPeerLooksLikeADisconnect(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		peer, addr := startPeer(t, h)
		s := connectToPeer(t, h, addr, dat.TransportOptions{})
		s.Recv(2)
		peer.Signal(os.Kill)
		if hasOwnCM(h) { // It dies with its process, so nobody disconnects for it.
			failed(t, s.End, dat.Broken, openibcma.EventBroken)
		} else {
			s.Disconnected()
		}
		s.work.Completed(dat.OpRecv, 2, dat.StatusFlushed)
		over(t, s.End)
	})
}
