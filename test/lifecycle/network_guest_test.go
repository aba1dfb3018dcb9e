//go:build guest && linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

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

// cabled is an adapter on one of the guest's network cards.
type cabled struct {
	testenv.Adapter
	// peer is the other guest's address, and unused is nobody's.
	peer, unused netip.Addr
}

// eachCard runs test on the kernel's devices, and on soft, which borrows RoCE's card.
func eachCard(t *testing.T, config ia.Config, test func(*testing.T, *rig.Host, cabled)) {
	soft := testenv.Adapter{Label: "soft", Name: "soft:192.0.2.1", Addr: testenv.RoCE.Addr, Interface: testenv.RoCE.Interface}
	for _, adapter := range []testenv.Adapter{soft, testenv.RoCE, testenv.IWARP} {
		t.Run(adapter.Label, func(t *testing.T) {
			peer := adapter.Addr.Next()
			test(t, rig.Open(t, adapter, config), cabled{adapter, peer, peer.Next()})
		})
	}
}

// change runs a command now, and another when the test ends.
func change(t *testing.T, command, undo string) {
	t.Helper()
	testenv.Run(t, "sh", "-ec", command)
	t.Cleanup(func() { testenv.Run(t, "sh", "-ec", undo) })
}

// reopen waits until an adapter can be opened again.
func reopen(t *testing.T, adapter testenv.Adapter) {
	rig.Until(t, adapter.Name+" is back", func() bool {
		opened, err := ia.Open(adapter.Name, ia.Config{})
		return err == nil && opened.Close() == nil
	})
}

func TestNoRoute(t *testing.T) {
	eachCard(t, ia.Config{}, func(t *testing.T, h *rig.Host, _ cabled) {
		client := h.NewEnd(ep.Config{})
		dial(t, client, netip.MustParseAddrPort("198.51.100.1:7471"), ep.ConnectOptions{})
		require.ErrorIs(t, failed(t, client, dat.Unreachable, openibcma.EventUnreachable).Err, syscall.ENETUNREACH)
	})
}

func TestSilentPeer(t *testing.T) {
	eachCard(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		neighbour := fmt.Sprintf("%v dev %s", c.unused, c.Interface)
		change(t, "ip neigh replace "+neighbour+" lladdr 02:00:00:00:09:09", "ip neigh del "+neighbour)
		to := netip.AddrPortFrom(c.unused, 7471)
		patient, cancelled, hasty := h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})
		takes(t, time.Second, func() {
			dial(t, patient, to, ep.ConnectOptions{})
			dial(t, cancelled, to, ep.ConnectOptions{})
			dial(t, hasty, to, ep.ConnectOptions{Timeout: time.Second})
			require.ErrorIs(t, failed(t, hasty, dat.TimedOut, openibcma.EventTimeout).Err, os.ErrDeadlineExceeded)
		})
		// On soft iWARP all three are still inside rdma_connect, for two minutes.
		takes(t, 0, func() {
			client, server := h.Pair()
			client.Tell(server)
			require.NoError(t, cancelled.Disconnect(dat.Abrupt))
			cancelled.Disconnected()
			require.NoError(t, errors.Join(patient.Close(), h.IA.Close()))
		})
	})
}

func TestDeviceGivesUpOnASilentPeer(t *testing.T) {
	change(t, "sysctl net.ipv4.tcp_syn_retries=1 net.ipv4.tcp_syn_linear_timeouts=0", "sysctl net.ipv4.tcp_syn_retries=6 net.ipv4.tcp_syn_linear_timeouts=4")
	eachCard(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		if h.Attr.Transport != ia.IWARP {
			t.Skip("the kernel's CM gives up only after 75 seconds, and has no setting for that")
		}
		neighbour := fmt.Sprintf("%v dev %s", c.unused, c.Interface)
		change(t, "ip neigh replace "+neighbour+" lladdr 02:00:00:00:09:09", "ip neigh del "+neighbour)
		client := h.NewEnd(ep.Config{})
		dial(t, client, netip.AddrPortFrom(c.unused, 7471), ep.ConnectOptions{Timeout: -1})
		require.ErrorIs(t, failed(t, client, dat.TimedOut, openibcma.EventTimeout).Err, syscall.ETIMEDOUT)
	})
}

func TestLocalFailure(t *testing.T) {
	h := rig.Open(t, testenv.Soft, ia.Config{}) // whose every connection needs a descriptor
	client := h.NewEnd(ep.Config{})
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	require.NoError(t, client.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{}))
	require.ErrorIs(t, failed(t, client, dat.Broken, openibcma.EventLocalFailure).Err, syscall.EMFILE)
}

func TestDeviceRemoval(t *testing.T) {
	for _, adapter := range []testenv.Adapter{testenv.RoCE, testenv.IWARP} {
		t.Run(adapter.Label, func(t *testing.T) {
			h := rig.Open(t, adapter, ia.Config{})
			l, server, waiting := h.Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})
			client := h.NewEnd(ep.Config{EVD: h.NewQueue(evd.Config{KeepThread: true}).EVD})
			rig.Join(client, server)
			client.Recv(1)
			waiting.Dial(l, ep.ConnectOptions{})
			request := l.Request()

			removal := testenv.Start(t, "rdma", "link", "delete", adapter.Device)
			client.Completed(dat.OpRecv, 1, dat.StatusFlushed)
			for _, end := range []*rig.End{client, server, waiting} {
				failed(t, end, dat.Broken, openibcma.EventBroken)
			}
			assert.Same(t, l.ServicePoint, l.Expect(dat.AsyncIACatastrophic).Source)
			assert.Same(t, h.IA, h.Async.Expect(dat.AsyncIACatastrophic).Source)
			for _, end := range []*rig.End{client, server} {
				before := rig.Get(t, end.EVD.Query).Counters.Parks
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				require.ErrorIs(t, rig.Err(end.EVD.Wait(ctx)), dat.ErrTimeoutExpired)
				cancel()
				assert.Less(t, rig.Get(t, end.EVD.Query).Counters.Parks-before, uint64(10), "a dead channel keeps waking its waiter")
			}
			require.ErrorIs(t, request.Reject(nil), dat.ErrInvalidHandle)
			require.Error(t, rig.Err(h.IA.Listen(dat.AnyQualifier, l.EVD, ia.ListenOptions{})))

			takes(t, 0, func() {
				require.NoError(t, h.IA.Close())
				require.Zero(t, removal.Wait(), "the kernel waits for the process to let go")
			})
			require.ErrorIs(t, rig.Err(ia.Open(adapter.Name, ia.Config{})), dat.ErrInvalidAddress)

			testenv.Run(t, "rdma", "link", "add", adapter.Device, "type", adapter.Label, "netdev", adapter.Interface)
			reopen(t, adapter)
			client, server = rig.Open(t, adapter, ia.Config{}).Pair()
			client.Tell(server)
		})
	}
}

func TestCClientSeesARedirectAsARejection(t *testing.T) {
	const dapltestQualifier = 62000
	testenv.ClearPortsForC(t)
	for _, adapter := range []testenv.Adapter{testenv.RoCE, testenv.IWARP} {
		t.Run(adapter.Label, func(t *testing.T) {
			h := rig.Open(t, adapter, ia.Config{})
			requests := h.NewQueue(evd.Config{})
			require.NoError(t, rig.Err(h.IA.Listen(dapltestQualifier, requests.EVD, ia.ListenOptions{})))
			client := testenv.StartC(t, "dapltest", "-T", "Q", "-s", h.Addr.String(), "-D", h.Name)
			require.NoError(t, requests.Expect(dat.ConnectionRequest).CR.Redirect(dat.Redirect{Qualifier: rig.Deaf}))
			t.Log(client.Await(`DAT_CONNECTION_EVENT_(NON_)?PEER_REJECTED`)[0])
		})
	}
}
