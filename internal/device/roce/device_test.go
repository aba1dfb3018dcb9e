//go:build linux && !udapl_portable

package roce

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/wire"
	"github.com/udapl/udapl/internal/testenv"
)

func openAt(t *testing.T, addr netip.Addr) device.Device {
	dev, err := Open(Config{Addr: addr})
	require.NoError(t, err)
	return dev
}

func newHost(t *testing.T) *devicetest.Host {
	return devicetest.NewHost(t, openAt(t, testenv.OwnLoopback()))
}

func TestContract(t *testing.T) {
	t.Run("two addresses", func(t *testing.T) {
		devicetest.Run(t, func(t *testing.T) device.Device { return openAt(t, testenv.OwnLoopback()) })
	})
	t.Run("one address", func(t *testing.T) {
		addr := testenv.OwnLoopback()
		devicetest.Run(t, func(t *testing.T) device.Device { return openAt(t, addr) })
	})
}

func listenUDP(t *testing.T, addr netip.Addr, port uint16) *net.UDPConn {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func TestOpenNamesTheCauseAndTheFix(t *testing.T) {
	taken := testenv.OwnLoopback()
	listenUDP(t, taken, wire.Port)
	_, err := Open(Config{Addr: taken})
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	assert.Regexp(t, "port 4791 of .* is taken.*its own address.*soft RoCE", err.Error())

	for _, addr := range []string{"0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "198.51.100.77", "fe80::1%none"} {
		_, err := Open(Config{Addr: netip.MustParseAddr(addr)})
		require.ErrorIs(t, err, syscall.EADDRNOTAVAIL, addr)
	}
}

func TestTheLastCloseFreesThePort(t *testing.T) {
	addr := testenv.OwnLoopback()
	first, second := openAt(t, addr), openAt(t, addr)
	id, err := first.CreateID()
	require.NoError(t, err)
	require.NoError(t, id.Listen(7, 1))
	require.NoError(t, first.Close())
	id, err = second.CreateID()
	require.NoError(t, err)
	require.NoError(t, id.Listen(7, 1), "the closed device holds nothing")
	require.NoError(t, second.Close())
	listenUDP(t, addr, wire.Port)
}

// rawPeer sends packets that a test makes, from an address and a port of its own.
type rawPeer struct {
	t      *testing.T
	socket *net.UDPConn
	to     netip.Addr
}

func newRawPeer(t *testing.T, from netip.Addr, port uint16, to netip.Addr) rawPeer {
	return rawPeer{t, listenUDP(t, from, port), to}
}

func (r rawPeer) packet(h wire.Header, payload []byte) []byte {
	packet := make([]byte, wire.Size(h.Opcode, len(payload)))
	copy(h.Put(packet, len(payload)), payload)
	var crc wire.ICRC
	crc.Between(r.socket.LocalAddr().(*net.UDPAddr).AddrPort(), r.to)
	crc.Seal(packet, 0x1234)
	return packet
}

func (r rawPeer) send(packet []byte) {
	_, err := r.socket.WriteToUDPAddrPort(packet, netip.AddrPortFrom(r.to, wire.Port))
	require.NoError(r.t, err)
}

func TestStrayPacketsChangeNothing(t *testing.T) {
	near, far := newHost(t), newHost(t)
	client, server := devicetest.Pair(near, far)
	q, target := server.ID.(*cmID).qp, far.Register(4, devicetest.AllAccess)
	write := wire.Header{
		Opcode: wire.WriteOnly, PKey: device.DefaultPKey, DestQP: q.num, PSN: q.firstPSN, RKey: target.RKey(), Addr: target.Addr(), Length: 4,
	}
	changed := func(change func(*wire.Header)) wire.Header {
		h := write
		change(&h)
		return h
	}
	to, evil := far.Dev.Attr().Addr, []byte("evil")
	peer, stranger := newRawPeer(t, near.Dev.Attr().Addr, 0, to), newRawPeer(t, testenv.OwnLoopback(), 0, to)
	stranger.send(stranger.packet(write, evil))
	peer.send(peer.packet(changed(func(h *wire.Header) { h.PKey = 0x8001 }), evil))
	peer.send(peer.packet(changed(func(h *wire.Header) { h.DestQP ^= 1 }), evil))
	peer.send(peer.packet(changed(func(h *wire.Header) { h.PSN = h.PSN.Add(-1) }), evil))
	peer.send(peer.packet(changed(func(h *wire.Header) { h.PSN = h.PSN.Add(1000) }), evil))
	peer.send(peer.packet(changed(func(h *wire.Header) { h.Opcode += 0x20 }), evil))
	whole := peer.packet(write, evil)
	for n := range whole {
		peer.send(whole[:n])
	}
	whole[len(whole)-5] ^= 1
	peer.send(whole)
	client.Sync()
	assert.Equal(t, make([]byte, 4), target.Bytes)

	// The same packet with nothing wrong is taken, so each of those was dropped for its own fault.
	write.PSN = write.PSN.Add(1)
	peer.send(peer.packet(write, []byte("good")))
	devicetest.Pair(near, far)
	assert.Equal(t, "good", string(target.Bytes))
}

func TestAForgedPacketCostsOneConnection(t *testing.T) {
	near, far := newHost(t), newHost(t)
	_, victim := devicetest.Pair(near, far)
	bystander, _ := devicetest.Pair(near, far)
	q, peer := victim.ID.(*cmID).qp, newRawPeer(t, near.Dev.Attr().Addr, 0, far.Dev.Attr().Addr)
	peer.send(peer.packet(wire.Header{Opcode: 0x1f, PKey: device.DefaultPKey, DestQP: q.num, PSN: q.firstPSN}, nil))
	event := far.Expect(device.QPError)
	assert.Equal(t, victim.QP, event.QP)
	require.ErrorIs(t, event.Err, syscall.EPROTO)
	bystander.Sync()
}

// Send makes r a carrier for a connection manager.
func (r rawPeer) Send(from device.QPNum, to ibcm.Address, mad []byte) {
	r.send(r.packet(wire.Header{Opcode: wire.DatagramSend, PKey: to.PKey, DestQP: to.QP, QKey: to.QKey, SourceQP: from}, mad))
}

// await returns the next packet with an opcode.
func (r rawPeer) await(op wire.Opcode) (h wire.Header) {
	require.NoError(r.t, r.socket.SetReadDeadline(time.Now().Add(testenv.Patience)))
	packet := make([]byte, wire.MaxPacket)
	for {
		n, err := r.socket.Read(packet)
		require.NoError(r.t, err)
		_, ok := h.Parse(packet[:n])
		if ok && h.Opcode == op {
			return h
		}
	}
}

// rawCM is a raw peer with a connection manager, which hears only what it is told to.
func rawCM(t *testing.T, to netip.AddrPort) (rawPeer, *ibcm.Manager, ibcm.Attempt) {
	from := testenv.OwnLoopback()
	peer := newRawPeer(t, from, wire.Port, to.Addr())
	cm := ibcm.New(ibcm.Config{GID: from.As16()}, peer)
	t.Cleanup(cm.Close)
	return peer, cm, ibcm.Attempt{
		Peer: ibcm.Address{GID: to.Addr().As16()}, From: netip.AddrPortFrom(from, 1), To: to,
		Terms: ibcm.Terms{QP: 9}, Route: ibcm.Route{MTU: ibcm.MTU256},
	}
}

func TestAMarkedPacketGetsACongestionNotice(t *testing.T) {
	h := newHost(t)
	peer, cm, attempt := rawCM(t, h.Listen())
	_, err := cm.Connect(attempt, func(ibcm.Event) {})
	require.NoError(t, err)
	q := h.NewEnd(device.QPConfig{}).Accept(devicetest.Terms()).ID.(*cmID).qp

	raw, err := peer.socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, 3) }))
	require.NoError(t, err)
	peer.send(peer.packet(wire.Header{Opcode: wire.WriteOnly, PKey: device.DefaultPKey, DestQP: q.num, PSN: q.firstPSN}, nil))
	notice := peer.await(wire.CNP)
	assert.Equal(t, attempt.Terms.QP, notice.DestQP)
	h.Expect(device.Established) // by that packet, since no RTU was sent
}

func TestAFloodOfRequestsIsBounded(t *testing.T) {
	dev := openAt(t, testenv.OwnLoopback()).(*adapter)
	defer dev.Close()
	listener, err := dev.CreateID()
	require.NoError(t, err)
	require.NoError(t, listener.Listen(7, 1))
	peer, cm, attempt := rawCM(t, listener.LocalAddr())
	for i := range 2 * maxUnreadRequests {
		attempt.Terms.QP, attempt.To = device.QPNum(i), listener.LocalAddr()
		probe := i%32 == 31
		if probe {
			attempt.To = netip.AddrPortFrom(attempt.To.Addr(), 8)
		}
		_, err := cm.Connect(attempt, func(ibcm.Event) {})
		require.NoError(t, err)
		cm.Close()
		if probe {
			peer.await(wire.DatagramSend) // Its rejection shows that the socket has room again.
		}
	}
	dev.mu.Lock()
	defer dev.mu.Unlock()
	assert.Len(t, dev.ids, 1+maxUnreadRequests)
}

func TestOperationsDoNotAllocate(t *testing.T) {
	if emul.RaceDetector {
		t.Skip("the race detector allocates")
	}
	near, far := newHost(t), newHost(t)
	client, _ := devicetest.Pair(near, far)
	local, remote := near.Random(100_000), far.Random(100_000)
	wrs := []device.SendWR{remote.At(device.OpWrite, 0), remote.At(device.OpRead, 0), remote.At(device.OpFetchAdd, 0)}
	for i := range wrs {
		wrs[i].NumSGE = 1
	}
	sges, got := []device.SGE{local.All(), local.All(), local.SGE(0, 8)}, make([]device.Completion, len(wrs))
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		left, _ := client.QP.PostSend(wrs, sges)
		for left > 0 {
			_ = client.CQ.Arm(false)
			n, _ := client.CQ.Poll(got)
			left -= n
			if n == 0 {
				client.CQ.Park()
			}
		}
	}))
	assert.Equal(t, device.StatusSuccess, got[0].Status)
}

func TestAPeerWhosePortHasClosedIsFoundAtOnce(t *testing.T) {
	near, far := newHost(t), newHost(t)
	bystander, _ := devicetest.Pair(far, near)
	peer, cm, attempt := rawCM(t, near.Listen())
	_, err := cm.Connect(attempt, func(ibcm.Event) {})
	require.NoError(t, err)
	terms := devicetest.Terms()
	terms.AckTimeout = 31 // hours
	end := near.NewEnd(device.QPConfig{}).Accept(terms)
	q := end.ID.(*cmID).qp
	peer.send(peer.packet(wire.Header{Opcode: wire.WriteOnly, PKey: device.DefaultPKey, DestQP: q.num, PSN: q.firstPSN}, nil))
	near.Expect(device.Established)
	cm.Close()
	require.NoError(t, peer.socket.Close())

	end.Send()
	end.Complete(device.StatusRetryExceeded)
	require.ErrorIs(t, near.Expect(device.QPError).Err, syscall.ECONNREFUSED)
	bystander.Sync()
}
