package lifecycle

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestRedirectIsFollowed(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		front, middle := h.Peer().Listen(ia.ListenOptions{}), h.Peer().Listen(ia.ListenOptions{})
		back := h.Peer().Peer().Listen(ia.ListenOptions{})
		client, server := h.NewEnd(ep.Config{}), h.Peer().Peer().NewEnd(ep.Config{})
		inbox := h.Zeros(8)
		client.Recv(1, inbox.All())
		client.Dial(front, ep.ConnectOptions{PrivateData: []byte("hello"), RedirectWithin: []netip.Prefix{netip.PrefixFrom(h.Addr, 24)}})

		request := front.Request()
		for _, bad := range []dat.Redirect{{}, {Path: dat.Path{SL: 16}}} {
			require.ErrorIs(t, request.Redirect(bad), dat.ErrInvalidParameter)
		}
		require.ErrorIs(t, request.Redirect(dat.Redirect{Addr: netip.IPv4Unspecified()}), dat.ErrInvalidAddress)
		require.NoError(t, request.Redirect(dat.Redirect{Qualifier: middle.Qualifier()}))
		require.NoError(t, middle.Request().Redirect(dat.Redirect{Addr: h.Addr, Qualifier: back.Qualifier(), Path: dat.Path{QP: 1}}))

		event := back.Expect(dat.ConnectionRequest)
		assert.Equal(t, "hello", strings.TrimRight(string(event.PrivateData), "\x00"))
		server.Take(event.CR)
		client.Expect(dat.Established)
		assert.Equal(t, back.Addr(), rig.Get(t, client.Query).Remote)
		server.Send(1, server.Host.Data(8).All())
		client.Done(dat.OpRecv, 1)
		assert.Equal(t, rig.Noise(8), inbox.Bytes(), "a receive from before the first hop")
	})
}

// hasOwnCM reports whether the adapter's InfiniBand CM is embedded, and so can use any path.
func hasOwnCM(h *rig.Host) bool { return !h.Kernel() && h.Attr.Transport == ia.RoCE }

func TestRedirectToAnotherCMQueuePair(t *testing.T) {
	path := dat.Path{QP: 7, QKey: 0x1234, PKey: 0x8003}
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		front := h.Peer().Listen(ia.ListenOptions{})
		if !hasOwnCM(h) {
			_, err := h.Peer().IA.Listen(dat.AnyQualifier, front.EVD, ia.ListenOptions{Path: path})
			require.ErrorIs(t, err, dat.ErrModelNotSupported)
			return
		}
		back := h.Peer().Listen(ia.ListenOptions{Path: path})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		client.Dial(front, ep.ConnectOptions{})
		require.NoError(t, front.Request().Redirect(dat.Redirect{Qualifier: back.Qualifier(), Path: path}))
		server.Take(back.Request())
		client.Expect(dat.Established)
		client.Tell(server)
	})
}

func TestRedirectKeepsTheDeadline(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l, client := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
		// Each hop takes a part of the timeout, so one that began again would never run out.
		client.Dial(l, ep.ConnectOptions{Timeout: short, MaxRedirects: 64})
		for pace := time.Tick(short / 6); client.State() == dat.StateActivePending; <-pace {
			if event, err := l.EVD.Dequeue(); err == nil {
				require.NoError(t, event.CR.Redirect(dat.Redirect{Qualifier: l.Qualifier()}))
			}
		}
		failed(t, client, dat.TimedOut, openibcma.EventTimeout)
	})
}

func TestRedirectToNobodyNamesWhereItEnded(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l, client := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		require.NoError(t, l.Request().Redirect(dat.Redirect{Qualifier: rig.Deaf}))
		cause := failed(t, client, dat.NonPeerRejected, openibcma.EventRejected)
		assert.Equal(t, netip.AddrPortFrom(h.Addr, rig.Deaf.Port()), cause.Remote)
		assert.Nil(t, cause.Redirect)
	})
}

func TestRedirectThatIsNotFollowedSaysWhy(t *testing.T) {
	elsewhere := []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for _, c := range []struct {
			options  ep.ConnectOptions
			path     dat.Path
			requests int
			why      string
		}{
			{ep.ConnectOptions{MaxRedirects: dat.None}, dat.Path{}, 1, "MaxRedirects allows none"},
			{ep.ConnectOptions{RedirectWithin: elsewhere}, dat.Path{}, 1, "outside RedirectWithin"},
			{ep.ConnectOptions{}, dat.Path{}, 5, "after 4 hops"},
			{ep.ConnectOptions{}, dat.Path{QP: 7}, 1, "(?i)QP|queue pair"},
			{ep.ConnectOptions{}, dat.Path{LID: 7}, 1, "LID"},
			{ep.ConnectOptions{}, dat.Path{PKey: 7}, 1, "P_?Key"},
		} {
			if hasOwnCM(h) && c.path != (dat.Path{}) {
				continue // it honours every field
			}
			l, client := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
			loop := dat.Redirect{Qualifier: l.Qualifier(), Path: c.path}
			client.Dial(l, c.options)
			for range c.requests {
				require.NoError(t, l.Request().Redirect(loop))
			}
			cause := failed(t, client, dat.NonPeerRejected, openibcma.EventRejected)
			assert.Regexp(t, c.why, cause.Error())
			assert.Equal(t, &loop, cause.Redirect)
			l.Empty()
		}
	})
}
