//go:build guest && linux

package lifecycle

import (
	"errors"
	"net/netip"
	"os"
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

// farQualifier is where the second guest's peerMain listens, on every adapter.
const farQualifier = 7471

// eachCable is eachCard, once the second guest answers on the card.
func eachCable(t *testing.T, config ia.Config, test func(*testing.T, *rig.Host, cabled)) {
	if _, err := os.Stat("/sys/class/net/roce0/device"); err != nil {
		testenv.Missing(t, "this guest has no cable to a second; test/guest/test makes one")
	}
	eachCard(t, config, func(t *testing.T, h *rig.Host, c cabled) {
		rig.Until(t, "the second guest answers", func() bool {
			probe := h.NewEnd(ep.Config{})
			defer probe.Close()
			dial(t, probe, c.far(), ep.ConnectOptions{Timeout: 5 * time.Second})
			return probe.Next().Number == dat.Established
		})
		test(t, h, c)
	})
}

func (c cabled) far() netip.AddrPort { return netip.AddrPortFrom(c.peer, farQualifier) }

// cut drops all that this guest sends. The other only ever answers, so nothing comes either.
func (c cabled) cut(t *testing.T) {
	change(t, "tc qdisc add dev "+c.Interface+" root netem loss 100%", "tc qdisc del dev "+c.Interface+" root; ip neigh flush dev "+c.Interface)
}

func TestNoARPAnswer(t *testing.T) {
	eachCable(t, withProvider(openibcma.Config{AddrTimeout: short, AddrRetries: 2}), func(t *testing.T, h *rig.Host, c cabled) {
		client := h.NewEnd(ep.Config{})
		takes(t, 3*short, func() {
			dial(t, client, netip.AddrPortFrom(c.unused, farQualifier), ep.ConnectOptions{})
			failed(t, client, dat.Unreachable, openibcma.EventUnreachable)
		})
	})
}

func TestTimeoutAndCloseDuringAddressResolution(t *testing.T) {
	eachCable(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		to := netip.AddrPortFrom(c.unused, farQualifier)
		// The kernel remembers an address that has failed, and would give up on it sooner.
		testenv.Run(t, "ip", "neigh", "flush", "dev", c.Interface, "nud", "all")
		hasty, patient := h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})
		takes(t, short, func() {
			dial(t, patient, to, ep.ConnectOptions{})
			dial(t, hasty, to, ep.ConnectOptions{Timeout: short})
			failed(t, hasty, dat.TimedOut, openibcma.EventTimeout)
			require.NoError(t, errors.Join(patient.Close(), h.IA.Close()))
		})
	})
}

func TestRedirectToAnotherHost(t *testing.T) {
	eachCable(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		l, client := h.Peer().Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		require.NoError(t, l.Request().Redirect(dat.Redirect{Addr: c.peer, Qualifier: farQualifier}))
		client.Expect(dat.Established)
		assert.Equal(t, c.far(), rig.Get(t, client.Query).Remote)
	})
}

func TestCutCableWithWorkOutstanding(t *testing.T) {
	// Soft RoCE has its default settings. The other two would wait for minutes with theirs.
	change(t, "sysctl net.ipv4.tcp_retries2=3", "sysctl net.ipv4.tcp_retries2=15")
	eachCable(t, ia.Config{Soft: ia.SoftConfig{PeerTimeout: 3 * time.Second}}, func(t *testing.T, h *rig.Host, c cabled) {
		s := connectToPeer(t, h, c.far(), dat.TransportOptions{})
		c.cut(t)
		s.Start(s.read, s.read)
		status := dat.StatusTransport
		if c.Adapter == testenv.IWARP {
			s.Disconnected() // the driver reports a dead TCP connection as it does a closed one
			status = dat.StatusFlushed
		} else {
			failed(t, s.End, dat.Broken, openibcma.EventBroken)
		}
		s.work.Completed(dat.OpRead, 1, status)
		s.work.Completed(dat.OpRead, 1, dat.StatusFlushed)
	})
}

func TestKeepaliveFindsACutCable(t *testing.T) {
	eachCable(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		idle := connectToPeer(t, h, c.far(), dat.TransportOptions{})
		probed := connectToPeer(t, h, c.far(), dat.TransportOptions{Keepalive: time.Second, Retries: 2})
		c.cut(t)
		require.ErrorIs(t, failed(t, probed.End, dat.Broken, openibcma.EventBroken).Err, dat.StatusTransport)
		probed.work.Empty()
		assert.Equal(t, dat.StateConnected, idle.State(), "nothing else finds it so soon")
	})
}

func TestDisconnectOverACutCable(t *testing.T) {
	eachCable(t, withProvider(openibcma.Config{DisconnectTimeout: short}), func(t *testing.T, h *rig.Host, c cabled) {
		graceful, abrupt := connectToPeer(t, h, c.far(), dat.TransportOptions{}), connectToPeer(t, h, c.far(), dat.TransportOptions{})
		c.cut(t)
		takes(t, 0, func() {
			abrupt.Start(abrupt.read)
			require.NoError(t, errors.Join(abrupt.Disconnect(dat.Abrupt), graceful.Disconnect(dat.Graceful)))
			abrupt.Disconnected()
			abrupt.work.Completed(dat.OpRead, 1, dat.StatusFlushed)
			graceful.Disconnected()
			require.NoError(t, h.IA.Close())
		})
	})
}

func TestLinkDown(t *testing.T) {
	eachCable(t, ia.Config{}, func(t *testing.T, h *rig.Host, c cabled) {
		var transport dat.TransportOptions
		number, reason := dat.Disconnected, openibcma.EventLinkDown
		if !c.Kernel() { // soft does not watch links, so to it this is a cut cable
			transport.Keepalive, number, reason = time.Second, dat.Broken, openibcma.EventBroken
		}
		s := connectToPeer(t, h, c.far(), transport)
		s.Recv(2)
		t.Cleanup(func() {
			// Once its link has been down, soft RoCE may never connect again, so it is made anew.
			require.NoError(t, h.IA.Close())
			if c.Interface == testenv.RoCE.Interface {
				testenv.Run(t, "sh", "-ec", "rdma link delete rxe0; rdma link add rxe0 type rxe netdev roce0")
			}
			reopen(t, c.Adapter)
		})
		change(t, "ip link set "+c.Interface+" down", "ip link set "+c.Interface+" up")
		failed(t, s.End, number, reason)
		s.work.Completed(dat.OpRecv, 2, dat.StatusFlushed)
	})
}
