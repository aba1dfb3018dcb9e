//go:build guest

package soft

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/testenv"
)

// requireGuest keeps a test that changes or probes the network off any other machine.
func requireGuest(t *testing.T) {
	require.DirExists(t, "/sys/class/infiniband/"+testenv.IWARP.Device+"/ports", "run this under test/guest/run")
	require.NoError(t, checkLocal(testenv.IWARP.Addr), "run this under test/guest/run")
}

func TestVanishedPeerBreaksTheConnection(t *testing.T) {
	requireGuest(t)
	sender, idle := newPair(t, Settings{PeerTimeout: 3 * time.Second})
	testenv.Run(t, "tc", "qdisc", "add", "dev", "lo", "root", "netem", "loss", "100%")
	defer testenv.Run(t, "tc", "qdisc", "del", "dev", "lo", "root")
	sender.Send()
	require.ErrorIs(t, sender.ExpectBroken(), syscall.ETIMEDOUT)
	require.ErrorIs(t, idle.ExpectBroken(), syscall.ETIMEDOUT)
}

func TestNoRoute(t *testing.T) {
	requireGuest(t)
	for local, dst := range map[netip.Addr]string{
		netip.IPv4Unspecified(): "198.51.100.1:7",
		loopback:                "192.0.2.150:7", // on the link, but not from there
	} {
		h := newHost(t, Config{Addr: local})
		h.NewEnd(device.QPConfig{}).Connect(netip.MustParseAddrPort(dst), terms)
		require.ErrorIs(t, h.Expect(device.CallFailed).Err, syscall.ENETUNREACH)
	}
}
