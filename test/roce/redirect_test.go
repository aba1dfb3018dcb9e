//go:build linux && !udapl_portable && !guest

package roce

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/wire"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

// foreignCM is a connection manager that is not this library's provider, so its
// rejections have no private data.
type foreignCM struct {
	t      *testing.T
	socket *net.UDPConn
	addr   netip.AddrPort
}

func (f foreignCM) Send(from device.QPNum, to ibcm.Address, mad []byte) {
	h := wire.Header{Opcode: wire.DatagramSend, PKey: to.PKey, DestQP: to.QP, QKey: to.QKey, SourceQP: from}
	packet, peer := make([]byte, wire.Size(h.Opcode, len(mad))), netip.AddrFrom16(to.GID).Unmap()
	copy(h.Put(packet, len(mad)), mad)
	var crc wire.ICRC
	crc.Between(f.addr, peer)
	crc.Seal(packet, 0)
	require.NoError(f.t, rig.Err(f.socket.WriteToUDPAddrPort(packet, netip.AddrPortFrom(peer, wire.Port))))
}

// reject answers the next request for a qualifier.
func (f foreignCM) reject(qualifier dat.Qualifier, reason device.RejectReason, info []byte) {
	var request *ibcm.Conn
	cm := ibcm.New(ibcm.Config{GID: f.addr.Addr().As16()}, f)
	require.NoError(f.t, rig.Err(cm.Listen(ibcm.Endpoint{}, qualifier.Port(), func(r ibcm.Request) ibcm.Handler {
		request = r.Conn
		return func(ibcm.Event) {}
	})))
	require.NoError(f.t, f.socket.SetReadDeadline(time.Now().Add(testenv.Patience)))
	packet := make([]byte, wire.MaxPacket)
	n, from, err := f.socket.ReadFromUDPAddrPort(packet)
	require.NoError(f.t, err)
	var h wire.Header
	mad, _ := h.Parse(packet[:n])
	cm.Receive(ibcm.Address{GID: from.Addr().As16(), QP: h.SourceQP, QKey: h.QKey, PKey: h.PKey}, h.DestQP, mad)
	require.NotNil(f.t, request)
	require.NoError(f.t, request.Reject(reason, info, nil))
}

func TestAForeignRedirectIsFollowed(t *testing.T) {
	near, far := rig.Open(t, testenv.EmbeddedRoCE, ia.Config{}), rig.Open(t, testenv.EmbeddedRoCE.ForChild(), ia.Config{})
	gid := far.Addr.As16()
	classPortInfo := make([]byte, 72)
	copy(classPortInfo[8:], gid[:])
	copy(classPortInfo[28:], []byte{0, 9, 0x80, 0x02, 0, 0, 0, 5, 0, 0, 0, 6}) // LID, P_Key, QP and Q_Key

	for reason, c := range map[device.RejectReason]struct {
		info []byte
		path dat.Path
	}{
		device.RejectPortCMRedirect: {classPortInfo, dat.Path{QP: 5, QKey: 6, PKey: 0x8002}},
		device.RejectPortRedirect:   {gid[:], dat.Path{}},
	} {
		front := foreignCM{t: t, addr: netip.AddrPortFrom(testenv.OwnLoopback(), wire.Port)}
		var err error
		front.socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(front.addr))
		require.NoError(t, err)
		defer front.socket.Close()

		back, client, server := far.Listen(ia.ListenOptions{Path: c.path}), near.NewEnd(ep.Config{}), far.NewEnd(ep.Config{})
		require.NoError(t, client.Connect(front.addr.Addr(), back.Qualifier(), ep.ConnectOptions{}))
		front.reject(back.Qualifier(), reason, c.info)
		server.Take(back.Request())
		client.Expect(dat.Established)
		assert.Equal(t, back.Addr(), rig.Get(t, client.Query).Remote)
		client.Tell(server)
	}
}
