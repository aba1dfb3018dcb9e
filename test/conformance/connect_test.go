package conformance

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestConnectionPassesThroughItsStates(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		assert.Equal(t, dat.StateUnconnected, client.State())
		refused(t, dat.ErrInvalidState, client.Disconnect(dat.Abrupt))
		refused(t, dat.ErrInvalidState, client.PostSend(1, 0))
		require.NoError(t, client.Reset())

		busy := func() {
			refused(t, dat.ErrInvalidState, client.Connect(h.Addr, l.Qualifier(), ep.ConnectOptions{}))
			refused(t, dat.ErrInvalidState, client.Modify(h.Zone, ep.Config{}))
		}
		client.Dial(l, ep.ConnectOptions{})
		request := l.Request()
		assert.Equal(t, dat.StateActivePending, client.State())
		busy()
		refused(t, dat.ErrInvalidState, client.PostSend(1, 0))
		refused(t, dat.ErrInvalidState, client.Reset())

		server.Take(request)
		assert.Same(t, client.EP, client.Expect(dat.Established).EP)
		assert.Equal(t, dat.StateConnected, client.State())
		assert.Equal(t, dat.StateConnected, server.State())
		busy()
		refused(t, dat.ErrInvalidState, client.Reset())
		refused(t, dat.ErrInvalidParameter, client.Disconnect(7))

		require.NoError(t, client.Disconnect(dat.Graceful))
		require.ErrorIs(t, client.PostSend(1, 0), dat.ErrDisconnected)
		for _, end := range []*rig.End{client, server} {
			end.Disconnected()
			assert.Equal(t, dat.StateDisconnected, end.State())
			refused(t, dat.ErrInvalidState, end.PostSend(1, 0))
			refused(t, dat.ErrInvalidState, end.PostRecv(1))
			require.ErrorIs(t, end.PostSend(1, 0), dat.ErrDisconnected)
			require.ErrorIs(t, end.PostRecv(1), dat.ErrDisconnected)
			require.NoError(t, end.Disconnect(dat.Graceful), "both sides may call it")
			end.Empty()
		}
		busy()
		require.NoError(t, client.Reset())
		assert.Equal(t, dat.StateUnconnected, client.State())
		require.NotErrorIs(t, client.PostSend(1, 0), dat.ErrDisconnected)
	})
}

func TestBothSidesKnowTheAddresses(t *testing.T) {
	rig.Each(t, checkAddresses)
}

func checkAddresses(t *testing.T, h *rig.Host) {
	l := h.Peer().Listen(ia.ListenOptions{})
	client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
	client.Dial(l, ep.ConnectOptions{})
	event := l.Expect(dat.ConnectionRequest)
	assert.Same(t, l.ServicePoint, event.Source)
	assert.Nil(t, event.EP)
	request := rig.Get(t, event.CR.Query)
	server.Take(event.CR)
	client.Expect(dat.Established)

	active, passive := rig.Get(t, client.Query), rig.Get(t, server.Query)
	for _, got := range []netip.AddrPort{request.Local, active.Remote, passive.Local} {
		assert.Equal(t, netip.AddrPortFrom(h.Addr, l.Qualifier().Port()), got)
	}
	assert.Equal(t, h.Addr, active.Local.Addr())
	assert.NotZero(t, active.Local.Port())
	assert.Equal(t, active.Local, request.Remote)
	assert.Equal(t, active.Local, passive.Remote)
	client.Tell(server)
}

func TestIPv6(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		if adapter.Kernel() {
			adapter.Name, adapter.Addr = "six", netip.MustParseAddr("2001:db8::1")
			testenv.Run(t, "ip", "addr", "add", "2001:db8::1/64", "nodad", "dev", adapter.Interface)
			t.Cleanup(func() { testenv.Run(t, "ip", "addr", "del", "2001:db8::1/64", "dev", adapter.Interface) })
			conf := filepath.Join(t.TempDir(), "dat.conf")
			require.NoError(t, os.WriteFile(conf, []byte(`six u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "2001:db8::1 0" ""`), 0o600))
			t.Setenv("DAT_OVERRIDE", conf)
			// The kernel gives the device the address a little later.
			rig.Until(t, "the address is the device's", func() bool {
				opened, err := ia.Open(adapter.Name, ia.Config{})
				return err == nil && opened.Close() == nil
			})
		} else {
			adapter.Name, adapter.Addr = "soft:::1", netip.IPv6Loopback()
			probe, err := net.Listen("tcp", "[::1]:0")
			if err != nil {
				t.Skipf("this machine has no IPv6 loopback, so only the guest can test it: %v", err)
			}
			require.NoError(t, probe.Close())
		}
		checkAddresses(t, rig.Open(t, adapter, ia.Config{}))
	})
}

func TestPrivateDataArrivesUpToItsLimit(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		a := h.Attr
		for _, size := range []struct{ connect, accept, reject int }{{}, {1, 2, 3}, {a.MaxConnectData, a.MaxAcceptData, a.MaxRejectData}} {
			client := h.NewEnd(ep.Config{})
			hello := rig.Noise(size.connect)
			client.Dial(l, ep.ConnectOptions{PrivateData: hello})
			clear(hello) // the call has copied it
			event := l.Expect(dat.ConnectionRequest)
			carries(t, h, rig.Noise(size.connect), event.PrivateData)
			clear(event.PrivateData) // and each reader has a copy
			carries(t, h, rig.Noise(size.connect), rig.Get(t, event.CR.Query).PrivateData)
			require.NoError(t, event.CR.Reject(rig.Noise(size.reject)))
			carries(t, h, rig.Noise(size.reject), client.Expect(dat.PeerRejected).PrivateData)

			require.NoError(t, client.Reset())
			client.Dial(l, ep.ConnectOptions{})
			require.NoError(t, h.Peer().NewEnd(ep.Config{}).Accept(l.Request(), ep.AcceptOptions{PrivateData: rig.Noise(size.accept)}))
			carries(t, h, rig.Noise(size.accept), client.Expect(dat.Established).PrivateData)
		}
	})
}

func TestTooMuchPrivateDataIsRefusedAtTheCall(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		refused(t, dat.ErrInvalidParameter, client.Connect(h.Addr, l.Qualifier(), ep.ConnectOptions{PrivateData: rig.Noise(h.Attr.MaxConnectData + 1)}))
		client.Dial(l, ep.ConnectOptions{})
		request := l.Request()
		refused(t, dat.ErrInvalidParameter, request.Reject(rig.Noise(h.Attr.MaxRejectData+1)))
		refused(t, dat.ErrInvalidParameter, server.Accept(request, ep.AcceptOptions{PrivateData: rig.Noise(h.Attr.MaxAcceptData + 1)}))
		server.Take(request)
		client.Expect(dat.Established)
	})
}

func TestConnectRefusesBadArguments(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client := h.NewEnd(ep.Config{})
		for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.IPv6Unspecified(), netip.IPv6LinkLocalAllNodes()} {
			refused(t, dat.ErrInvalidAddress, client.Connect(addr, rig.Deaf, ep.ConnectOptions{}), addr)
		}
		refused(t, dat.ErrInvalidParameter, client.Connect(h.Addr, dat.AnyQualifier, ep.ConnectOptions{}))
		refused(t, dat.ErrInvalidParameter, client.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{MaxRedirects: -2}))
		for _, transport := range []dat.TransportOptions{{Retries: 8}, {RNRRetries: -2}, {AckTimeout: -1}, {Keepalive: -1}} {
			refused(t, dat.ErrInvalidParameter, client.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{Transport: transport}), transport)
		}
		assert.Equal(t, dat.StateUnconnected, client.State())
		client.Empty()

		mute, err := ep.New(h.Zone, ep.Config{RecvEVD: client.EVD})
		require.NoError(t, err)
		refused(t, dat.ErrInvalidState, mute.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{}), "no connection EVD")
	})
}

func TestTransportOptionsAreTakenOnBothSides(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		transport := dat.TransportOptions{Retries: 7, RNRRetries: 3, AckTimeout: time.Second, TOS: 0x20, Keepalive: time.Hour}
		l := h.Peer().Listen(ia.ListenOptions{})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{Timeout: -1, Transport: transport})
		require.NoError(t, server.Accept(l.Request(), ep.AcceptOptions{Transport: transport}))
		server.Expect(dat.Established)
		client.Expect(dat.Established)
		client.Tell(server)
		server.Tell(client)
	})
}

func TestResetEndpointsConnectAgain(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		one, other := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		for range 4 {
			rig.Join(one, other)
			one.Tell(other)
			require.NoError(t, one.Disconnect(dat.Abrupt))
			for _, end := range []*rig.End{one, other} {
				end.Disconnected()
				require.NoError(t, end.Reset())
			}
			one, other = other, one
		}
		counters := rig.Get(t, one.Query).Counters
		assert.EqualValues(t, 4, counters.Connects)
		assert.EqualValues(t, 4, counters.Disconnects)
	})
}

func TestDupConnectGoesToTheSamePlace(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		first, second, server := h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		refused(t, dat.ErrInvalidState, second.DupConnect(first.EP, ep.ConnectOptions{}))
		first.Dial(l, ep.ConnectOptions{})
		server.Take(l.Request())
		first.Expect(dat.Established)
		refused(t, dat.ErrInvalidState, h.Peer().NewEnd(ep.Config{}).DupConnect(server.EP, ep.ConnectOptions{}), "an acceptor")

		require.NoError(t, second.DupConnect(first.EP, ep.ConnectOptions{PrivateData: []byte("again")}))
		event := l.Expect(dat.ConnectionRequest)
		carries(t, h, []byte("again"), event.PrivateData)
		h.Peer().NewEnd(ep.Config{}).Take(event.CR)
		second.Expect(dat.Established)
	})
}

func TestAdapterConnectsToItself(t *testing.T) {
	rig.Each(t, func(_ *testing.T, h *rig.Host) {
		client, server := h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})
		rig.Join(client, server)
		server.Tell(client)
	})
}
