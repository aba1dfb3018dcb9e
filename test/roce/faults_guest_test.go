//go:build guest

package roce

import (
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

// These are the faults of the manual's table that need a network. Package lifecycle has the others.

func TestFaultsOfAConnect(t *testing.T) {
	v := testenv.NewVeth(t, 1500)
	h := openEmbedded(t, v, ia.Config{})
	t.Run("no route", func(t *testing.T) {
		client := h.NewEnd(ep.Config{})
		require.NoError(t, client.Connect(testenv.RoCE.Addr, rig.Deaf, ep.ConnectOptions{}))
		require.ErrorIs(t, client.Failed(dat.Unreachable, openibcma.EventUnreachable).Err, syscall.ENETUNREACH)
	})
	t.Run("no ARP answer", func(t *testing.T) {
		client := h.NewEnd(ep.Config{})
		// The kernel gives up on the neighbour after three seconds.
		require.NoError(t, client.Connect(v.Embedded.Addr.Next(), rig.Deaf, ep.ConnectOptions{Timeout: 4 * time.Second}))
		require.ErrorIs(t, client.Failed(dat.TimedOut, openibcma.EventTimeout), os.ErrDeadlineExceeded)
	})
	t.Run("a redirect at a C client", func(t *testing.T) {
		const dapltestQualifier = 62000
		requests := h.NewQueue(evd.Config{})
		require.NoError(t, rig.Err(h.IA.Listen(dapltestQualifier, requests.EVD, ia.ListenOptions{})))
		for event, to := range map[string]dat.Redirect{"PEER_REJECTED": {Qualifier: rig.Deaf}, "NON_PEER_REJECTED": {Path: dat.Path{QP: 7}}} {
			client := testenv.StartC(t, "dapltest", "-T", "Q", "-s", h.Addr.String(), "-D", v.Kernel.Name)
			require.NoError(t, requests.Expect(dat.ConnectionRequest).CR.Redirect(to))
			assert.Equal(t, event, client.Await(`DAT_CONNECTION_EVENT_(\w+_REJECTED)`)[1])
			client.Signal(syscall.SIGKILL)
			client.Wait()
		}
	})
	t.Run("the peer's MTU is larger", func(t *testing.T) {
		testenv.Run(t, "ip", "link", "set", v.Kernel.Interface, "mtu", "9000")
		l, client := h.Listen(ia.ListenOptions{}), rig.Open(t, v.Kernel, ia.Config{}).NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		server := h.NewEnd(ep.Config{})
		require.NoError(t, server.Accept(l.Request(), ep.AcceptOptions{}))
		require.ErrorIs(t, server.Expect(dat.AcceptCompletionError).Err, syscall.EMSGSIZE)
		assert.EqualValues(t, 26, client.Failed(dat.NonPeerRejected, openibcma.EventRejected).Reason)
	})
}

func TestFaultsOfAConnection(t *testing.T) {
	for name, cut := range map[string]func(*testing.T, testenv.Veth){
		"a cut cable": func(t *testing.T, v testenv.Veth) { v.Impair(t, "loss 100%") },
		"the link goes down": func(t *testing.T, v testenv.Veth) {
			v.AtEmbedded(t, func() { testenv.Run(t, "ip", "link", "set", v.Embedded.Interface, "down") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := testenv.NewVeth(t, 1500)
			provider := openibcma.New(openibcma.Config{DisconnectTimeout: time.Second})
			ours := openEmbedded(t, v, ia.Config{Provider: provider})
			kernels := rig.Open(t, v.Kernel, ia.Config{})
			dial := func(transport dat.TransportOptions) *rig.End {
				client := ours.NewEnd(ep.Config{})
				rig.JoinWith(client, kernels.NewEnd(ep.Config{}), ep.ConnectOptions{Transport: transport})
				return client
			}
			hasty := dat.TransportOptions{Retries: 1, AckTimeout: time.Second}
			idle, leaving, reading := dial(hasty), dial(hasty), dial(hasty)
			hasty.Keepalive = 500 * time.Millisecond
			probed := dial(hasty)
			cut(t, v)

			reading.Start(rig.Transfer(dat.OpRead, 1, kernels.Zeros(8).Remote(), ours.Zeros(8).All()))
			require.NoError(t, leaving.Disconnect(dat.Graceful))
			leaving.Disconnected()
			reading.Completed(dat.OpRead, 1, dat.StatusTransport)
			require.Error(t, reading.Failed(dat.Broken, openibcma.EventBroken))
			require.Error(t, probed.Failed(dat.Broken, openibcma.EventBroken))
			assert.Equal(t, dat.StateConnected, idle.State())
		})
	}
}
