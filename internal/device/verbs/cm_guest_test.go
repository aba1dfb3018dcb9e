//go:build guest && linux && cgo

package verbs

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

func unpadded(data []byte) string { return string(bytes.TrimRight(data, "\x00")) }

func TestConnectAndDisconnect(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		shell(t, "ip addr add 2001:db8::1/64 nodad dev "+l.iface+"; ip addr add fe80::1/64 nodad dev "+l.iface)
		defer shell(t, "ip addr del 2001:db8::1/64 dev "+l.iface+"; ip addr del fe80::1/64 dev "+l.iface)
		for _, addr := range []netip.Addr{l.addr, netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("fe80::1%" + l.iface)} {
			awaitUsable(t, addr)
			files := openFiles()
			r := newRig(t, addr)
			a, p := r.newEnd(nil), r.newEnd(nil)
			request := r.connect(a, p)

			depths := func(e device.Event) [2]uint8 { return [2]uint8{e.ReadsIn, e.ReadsOut} }
			assert.Equal(t, [2]uint8{4, 2}, depths(request))
			assert.Equal(t, [2]uint8{4, 2}, depths(p.established))
			assert.Equal(t, [2]uint8{2, 4}, depths(a.established))
			assert.Equal(t, "hello", unpadded(request.PrivateData))
			assert.Equal(t, "welcome", unpadded(a.established.PrivateData))
			assert.Equal(t, addr, a.id.LocalAddr().Addr())
			assert.Equal(t, a.id.LocalAddr(), p.id.RemoteAddr())
			assert.Equal(t, a.id.RemoteAddr(), p.id.LocalAddr())
			assert.Equal(t, "0\n1\n2\n3\n", shell(t, "ls /proc/self/fd"), "a child has only its own descriptors")

			require.NoError(t, a.id.Disconnect())
			for range 2 {
				require.NoError(t, r.await(device.Disconnected).ID.Disconnect())
			}
			r.close()
			awaitFiles(t, files)
		}
	})
}

// awaitUsable waits for the kernel to give a new address its GID.
func awaitUsable(t *testing.T, addr netip.Addr) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := Probe(addr)
		assert.NoError(t, err)
	}, patience, 10*time.Millisecond)
}

func awaitFiles(t *testing.T, want int) {
	t.Helper()
	require.Eventually(t, func() bool { return openFiles() == want }, patience, 10*time.Millisecond, "descriptors leaked")
}

func TestPrivateDataLimits(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		full := strings.Repeat("x", r.Attr().MaxConnectData)
		request := r.request(r.newEnd(nil), full)
		assert.Equal(t, full, string(request.PrivateData))

		full = strings.Repeat("y", r.Attr().MaxRejectData)
		require.ErrorIs(t, request.ID.Reject([]byte(full+"y")), syscall.EINVAL)
		require.NoError(t, request.ID.Reject([]byte(full)))
		assert.Equal(t, full, string(r.await(device.Rejected).PrivateData))
	})
}

func TestUnreachableDestinations(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		resolve := func(dst string) error { return r.newID().ResolveAddr(netip.MustParseAddrPort(dst), patience) }
		require.ErrorIs(t, resolve("198.51.100.1:7"), syscall.ENETUNREACH)
		require.ErrorIs(t, resolve("[2001:db8:9::1]:7"), syscall.ENETUNREACH)
		require.ErrorContains(t, resolve("127.0.0.1:7"), "connect to "+l.addr.String())

		require.NoError(t, r.resolve(netip.AddrPortFrom(l.addr, 7)).Connect(r.newEnd(nil).QP, terms("", 1, 1)))
		if l == roceLink {
			assert.Equal(t, device.RejectNoListener, r.await(device.Rejected).Reason)
		} else {
			assert.ErrorIs(t, r.await(device.CallFailed).Err, syscall.ECONNREFUSED)
		}
	})
}

func TestRouteOverAnotherPort(t *testing.T) {
	shell(t, "ip addr add 2001:db8::1/64 nodad dev iw0")
	defer shell(t, "ip addr del 2001:db8::1/64 dev iw0")
	r := newRig(t, roceLink.addr)
	require.NoError(t, r.newID().ResolveAddr(netip.MustParseAddrPort("[2001:db8::2]:7"), patience))
	assert.ErrorContains(t, r.await(device.AddrError).Err, "the route uses port 1 of siw0")
}

func TestSilentFaultPrecedesDisconnect(t *testing.T) {
	r := newRig(t, roceLink.addr)
	a, p := r.pair()
	require.Equal(t, device.StatusRemoteAccess, r.do(a, device.SendWR{Opcode: device.OpWrite, RKey: 0x100}, r.sge(0, 8)))
	require.NoError(t, a.id.Disconnect())
	assert.Same(t, p.QP, r.await(device.QPError).QP)
	require.NoError(t, r.await(device.Disconnected).ID.Disconnect())
	assert.Same(t, a.id, r.await(device.Disconnected).ID)
}

// A TCP listener that never answers holds each attempt in the kernel, first for
// the MPA reply and then, once its queue is full, inside rdma_connect.
func TestAbandonedConnectsBlockNothing(t *testing.T) {
	awaitUsable(t, iwarpLink.addr)
	files := openFiles()
	peer := must(net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(iwarpLink.addr, 0))))
	require.NoError(t, must(peer.SyscallConn()).Control(func(fd uintptr) { assert.NoError(t, syscall.Listen(int(fd), 1)) }))

	r := newRig(t, iwarpLink.addr)
	c := r.newCQ()
	// All resolve first, so that a connect that finds its port taken disturbs no other.
	ids := make([]device.ID, maxPeerWorkers+8)
	for n := range ids {
		ids[n] = r.resolve(peer.Addr().(*net.TCPAddr).AddrPort())
	}
	for _, i := range ids {
		q := must(r.pd.CreateQP(qpConfig(c, 1)))
		r.later(q.Destroy)
		require.NoError(t, i.Connect(q, terms("", 1, 1)))
	}
	r.close()
	assert.True(t, r.Device.(*adapter).hasAttempts(), "everything was destroyed while the kernel still held it")

	require.NoError(t, peer.Close())
	awaitFiles(t, files)
}

// addLink makes a device of the test's own.
func addLink(t *testing.T, driver string) netip.Addr {
	shell(t, "ip link add spare type dummy; ip addr add 203.0.113.1/24 dev spare; ip link set spare up;"+
		"rdma link add spare0 type "+driver+" netdev spare")
	t.Cleanup(func() { shell(t, "rdma link delete spare0 || true; ip link delete spare") })
	addr := netip.MustParseAddr("203.0.113.1")
	awaitUsable(t, addr)
	return addr
}

func TestRemovalAndReturn(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		addr := addLink(t, l.driver)
		bystander := newRig(t, l.addr)
		r := newRig(t, addr)
		r.pair()
		removal := exec.CommandContext(t.Context(), "rdma", "link", "delete", "spare0")
		require.NoError(t, removal.Start())
		require.ErrorIs(t, r.await(device.DeviceRemoval).Err, syscall.ENODEV)
		r.close()
		require.NoError(t, removal.Wait())
		_, err := Open(Config{Addr: addr})
		require.ErrorContains(t, err, "interface spare has no RDMA device")

		shell(t, "rdma link add spare0 type "+l.driver+" netdev spare")
		awaitUsable(t, addr)
		r = newRig(t, addr)
		r.pair()
		shell(t, "ip link set spare down")
		require.ErrorIs(t, r.await(device.PortDown).Err, syscall.ENETDOWN)
		_, err = Probe(addr)
		require.ErrorIs(t, err, syscall.ENETDOWN)
		bystander.pair()
	})
}

func TestSignalsDoNotDisturbConnects(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	dst, c := r.listen(), r.newCQ()
	newQP := func() device.QP {
		q := must(r.pd.CreateQP(qpConfig(c, 1)))
		r.later(q.Destroy)
		return q
	}
	const batch = 8
	for range 5 {
		var ids []device.ID
		for range batch {
			ids = append(ids, r.resolve(dst))
		}
		for _, i := range ids {
			require.NoError(t, i.Connect(newQP(), terms("", 1, 1)))
			signalEveryThread()
		}
		for established := 0; established < 2*batch; signalEveryThread() {
			switch event := r.next(); event.Kind {
			case device.ConnectRequest:
				r.later(event.ID.Destroy)
				require.NoError(t, event.ID.Accept(newQP(), terms("", 1, 1)))
			case device.Established:
				established++
			default:
				require.FailNow(t, "a connection failed", "%v: %v", event.Kind, event.Err)
			}
		}
	}
}

func signalEveryThread() {
	for _, thread := range must(os.ReadDir("/proc/self/task")) {
		_ = syscall.Tgkill(os.Getpid(), must(strconv.Atoi(thread.Name())), syscall.SIGURG) // It may have ended.
	}
}

func TestNotifyStandsInOnlyForAMessageThatStaysAway(t *testing.T) {
	client, server := newRig(t, roceLink.addr), newRig(t, roceLink.addr)
	dialler := client.resolve(server.listen()).(*id)
	require.NoError(t, dialler.Connect(client.newEnd(nil).QP, terms("", 1, 1)))
	acceptor := server.await(device.ConnectRequest).ID
	server.later(acceptor.Destroy)

	dialler.mu.Lock() // which keeps it from answering the reply
	defer dialler.mu.Unlock()
	require.NoError(t, acceptor.Accept(server.newEnd(nil).QP, terms("", 1, 1)))
	start := time.Now()
	require.NoError(t, acceptor.Notify())
	server.await(device.Established)
	assert.GreaterOrEqual(t, time.Since(start), notifyDelay)
}
