//go:build guest

package roce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

func openEmbedded(t *testing.T, v testenv.Veth, config ia.Config) (h *rig.Host) {
	v.AtEmbedded(t, func() { h = rig.Open(t, v.Embedded, config) })
	return h
}

// overIPv6 returns v with its other addresses.
func overIPv6(v testenv.Veth) testenv.Veth {
	v.Kernel.Addr, v.Embedded.Addr = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	v.Kernel.Name, v.Embedded.Name = v.Kernel.Addr.String(), "roce:"+v.Embedded.Addr.String()
	return v
}

func connect(from, to *rig.Host) (client, server *rig.End) {
	client, server = from.NewEnd(ep.Config{}), to.NewEnd(ep.Config{})
	rig.Join(client, server)
	return client, server
}

func TestEveryOperationBothWays(t *testing.T) {
	testenv.EachVeth(t, func(t *testing.T, v testenv.Veth) {
		for _, v := range []testenv.Veth{v, overIPv6(v)} {
			t.Run(v.Embedded.Name, func(t *testing.T) {
				ours, kernels := openEmbedded(t, v, ia.Config{}), rig.Open(t, v.Kernel, ia.Config{})
				for _, hosts := range [][2]*rig.Host{{ours, kernels}, {kernels, ours}} {
					client, server := connect(hosts[0], hosts[1])
					operate(t, client, server)
					require.NoError(t, client.Disconnect(dat.Graceful))
					client.Disconnected()
					server.Disconnected()
					require.NoError(t, rig.Err(client.WaitTimewait(rig.Context(t))))
				}
				assert.True(t, rig.Get(t, ours.IA.Query).Counters.Retransmissions.Present)
			})
		}
	})
}

func operate(t *testing.T, from, to *rig.End) {
	// The largest is a read of several requests from us, and of several bursts to us.
	for _, size := range []int{1, 4097, 300_000} {
		source, there, back := from.Host.Data(size), to.Host.Zeros(size), from.Host.Zeros(size)
		write := rig.Transfer(dat.OpWriteImmediate, 1, there.Remote(), source.All())
		write.Immediate = 0x01020304
		to.Recv(1)
		from.Do(write)
		assert.Equal(t, write.Immediate, to.Done(dat.OpRecvImmediate, 1).Immediate)
		from.Do(rig.Transfer(dat.OpRead, 2, there.Remote(), back.All()))
		require.True(t, bytes.Equal(source.Bytes(), back.Bytes()), "%d bytes written and read", size)

		clear(there.Bytes())
		from.Send(3, source.All()) // It may have to wait for its receive.
		to.Recv(2, there.All())
		from.Done(dat.OpSend, 3)
		to.Done(dat.OpRecv, 2)
		require.True(t, bytes.Equal(source.Bytes(), there.Bytes()), "%d bytes sent", size)
	}
	word, old := to.Host.Register(8, dat.LocalAccess|dat.RemoteAtomic), from.Host.Zeros(8)
	atomic := func(op dat.Op, compare, operand uint64) uint64 {
		request := rig.Transfer(op, 4, word.Remote(), old.All())
		request.Compare, request.Operand = compare, operand
		from.Do(request)
		return binary.NativeEndian.Uint64(old.Bytes())
	}
	assert.Zero(t, atomic(dat.OpFetchAdd, 0, 0x0102))
	assert.EqualValues(t, 0x0102, atomic(dat.OpCompareSwap, 0x0102, 7))
	assert.EqualValues(t, 7, atomic(dat.OpFetchAdd, 0, 0))
}

func TestRejectionsBothWays(t *testing.T) {
	v := testenv.NewVeth(t, 1500)
	ours, kernels := openEmbedded(t, v, ia.Config{}), rig.Open(t, v.Kernel, ia.Config{})
	for _, hosts := range [][2]*rig.Host{{ours, kernels}, {kernels, ours}} {
		from, to := hosts[0], hosts[1]
		client := from.NewEnd(ep.Config{})
		require.NoError(t, client.Connect(to.Addr, rig.Deaf, ep.ConnectOptions{}))
		assert.EqualValues(t, 8, client.Failed(dat.NonPeerRejected, openibcma.EventRejected).Reason)

		l, client := to.Listen(ia.ListenOptions{}), from.NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		require.NoError(t, l.Request().Reject([]byte("no")))
		assert.Equal(t, "no\x00", string(client.Expect(dat.PeerRejected).PrivateData[:3]))

		offender, _ := connect(from, to)
		offender.Start(rig.Transfer(dat.OpWrite, 1, dat.Remote{Key: 0x4242, Length: 8}, from.Zeros(8).All()))
		offender.Completed(dat.OpWrite, 1, dat.StatusRemoteAccess)
		require.Error(t, offender.Failed(dat.Broken, openibcma.EventBroken))
	}

	// Linux hides the ClassPortInfo, so a Go client there follows the private data.
	front, back := ours.Listen(ia.ListenOptions{}), ours.Listen(ia.ListenOptions{})
	client := kernels.NewEnd(ep.Config{})
	client.Dial(front, ep.ConnectOptions{})
	require.NoError(t, front.Request().Redirect(dat.Redirect{Qualifier: back.Qualifier(), Path: dat.Path{QP: 1}}))
	ours.NewEnd(ep.Config{}).Take(back.Request())
	client.Expect(dat.Established)
}

func TestCaptureOfARedirectToTheKernel(t *testing.T) {
	v := testenv.NewVeth(t, 1500)
	var capture testenv.Capture
	v.AtEmbedded(t, func() { capture = testenv.StartCapture(t, v.Embedded.Addr) })
	ours, kernels := openEmbedded(t, v, ia.Config{}), rig.Open(t, v.Kernel, ia.Config{})
	front, back := ours.Listen(ia.ListenOptions{}), kernels.Listen(ia.ListenOptions{})
	client, server := ours.NewEnd(ep.Config{}), kernels.NewEnd(ep.Config{})
	client.Dial(front, ep.ConnectOptions{})
	require.NoError(t, front.Request().Redirect(dat.Redirect{Qualifier: back.Qualifier(), Path: dat.Path{GID: v.Kernel.Addr.As16()}}))
	server.Take(back.Request())
	client.Expect(dat.Established)
	assert.Equal(t, back.Addr(), rig.Get(t, client.Query).Remote)
	// Wireshark takes a send of under 16 bytes for a truncated RPC.
	server.Recv(1, kernels.Zeros(64).All())
	client.Send(1, ours.Data(64).All())
	client.Done(dat.OpSend, 1)

	packets := capture.Decode("ip.dst", "infiniband.bth.opcode", "infiniband.mad.attributeid", "infiniband.cm.rej.reason")
	const thenLater = `\n(.*\n)*`
	assert.Regexp(t, fmt.Sprintf(`%[1]v 100 0x0010`+thenLater+ // REQ
		`%[1]v 100 0x0012 0x0018`+thenLater+ // REJ
		`%[2]v 100 0x0010`+thenLater+ // REQ
		`%[1]v 100 0x0013`+thenLater+ // REP
		`%[2]v 100 0x0014`+thenLater+ // RTU
		`%[2]v 4`+thenLater+ // the message
		`%[1]v 17\n`, v.Embedded.Addr, v.Kernel.Addr), packets) // its ACK
}
