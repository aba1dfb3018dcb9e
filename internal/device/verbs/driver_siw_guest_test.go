//go:build guest && linux && cgo

package verbs

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

func TestPeersThatBothWaitForReadsDoNotDeadlock(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	a, p := r.pair()
	read := device.SendWR{Opcode: device.OpRead, RemoteAddr: r.mr.Addr(), RKey: r.mr.RKey(), NumSGE: 1}
	fenced := device.SendWR{Opcode: device.OpWrite, RemoteAddr: r.mr.Addr(), RKey: r.mr.RKey(), NumSGE: 1, Flags: device.SendFence}
	sges := slices.Repeat(r.sge(2048, 2048), 64)
	// The second has more reads than either side may have outstanding.
	for _, second := range []device.SendWR{fenced, read} {
		batch := slices.Repeat([]device.SendWR{read, second}, 32)
		for n := range batch {
			batch[n].ID = device.WRID(n)
		}
		batch[63].Flags |= device.SendSignaled
		for range 20 {
			must(a.PostSend(batch, sges))
			must(p.PostSend(batch, sges))
			require.Equal(t, device.Completion{ID: 63, QP: a.Num()}, noLength(r.complete(a.cq)))
			require.Equal(t, device.Completion{ID: 63, QP: p.Num()}, noLength(r.complete(p.cq)))
		}
	}
}

func noLength(c device.Completion) device.Completion {
	c.Length, c.Imm = 0, 0
	return c
}

func listenTCP(t *testing.T) (*net.TCPListener, netip.AddrPort) {
	listener := must(net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(iwarpLink.addr, 0))))
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort()
}

func TestSilentPortHoldsUpNoOtherConnect(t *testing.T) {
	files := openFiles()
	silent, dst := listenTCP(t)
	require.NoError(t, must(silent.SyscallConn()).Control(func(fd uintptr) { assert.NoError(t, syscall.Listen(int(fd), 0)) }))
	r := newRig(t, iwarpLink.addr)
	c := r.newCQ()
	ids := make([]device.ID, 80)
	for n := range ids {
		ids[n] = r.resolve(dst)
	}
	live := r.newEnd(nil)
	live.id = r.resolve(r.listen())
	for _, i := range ids {
		q := must(r.pd.CreateQP(qpConfig(c, 1)))
		r.later(q.Destroy)
		require.NoError(t, i.Connect(q, terms("", 1, 1)))
	}

	require.NoError(t, live.id.Connect(live.QP, terms("", 1, 1)))
	event := r.next()
	for slices.Contains(ids, event.ID) { // One that got as far as TCP times out.
		event = r.next()
	}
	require.Equal(t, device.ConnectRequest, event.Kind, "%v", event.Err)
	r.later(event.ID.Destroy)
	r.close()
	require.NoError(t, silent.Close())
	awaitFiles(t, files)
}

func TestManyYoungConnectionsEndWithNoFault(t *testing.T) {
	const count = 60
	r := newRig(t, iwarpLink.addr)
	dst, c := r.listen(), r.newCQ()
	newQP := func() device.QP {
		q := must(r.pd.CreateQP(qpConfig(c, 1)))
		r.later(q.Destroy)
		return q
	}
	ids := make([]device.ID, count)
	for n := range ids {
		ids[n] = r.resolve(dst)
	}
	started, established := 0, 0
	connectNext := func() {
		if started < count {
			require.NoError(t, ids[started].Connect(newQP(), terms("", 1, 1)))
			started++
		}
	}
	for connectNext(); established < 2*count; {
		event := r.next()
		if event.Kind != device.ConnectRequest {
			require.Equal(t, device.Established, event.Kind, "%v", event.Err)
			established++
			continue
		}
		r.later(event.ID.Destroy)
		require.NoError(t, event.ID.Accept(newQP(), terms("", 1, 1)))
		connectNext()
	}

	for _, i := range ids {
		require.NoError(t, i.Disconnect())
	}
	for range 2 * count {
		r.await(device.Disconnected)
	}
	assert.Zero(t, must(c.Poll(make([]device.Completion, 1))))
}

func TestAcceptorPausesUnlessNotified(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	for _, notify := range []bool{false, true} {
		p := r.newEnd(nil)
		p.id = r.request(r.newEnd(nil), "").ID
		start := time.Now()
		require.NoError(t, p.id.Accept(p.QP, terms("", 1, 1)))
		if notify {
			require.NoError(t, p.id.Notify())
			// The pause may have begun by now. Either way, none is left.
			first := &p.QP.(*qp).hooks.(*siwQP).first
			first.mu.Lock()
			assert.True(t, first.notified)
			assert.Nil(t, first.held)
			first.mu.Unlock()
		}
		for range 2 {
			if r.await(device.Established).ID == p.id && !notify {
				assert.GreaterOrEqual(t, time.Since(start), device.FirstFramePause)
			}
		}
	}
}

func TestInitiatorRemindsAPeerThatIsSilent(t *testing.T) {
	const (
		requestSize, emptyWriteSize = 24, 20
		reply                       = "MPA ID Rep Frame\x10\x02\x00\x04\x00\x01\x00\x01"
	)
	listener, dst := listenTCP(t)
	r := newRig(t, iwarpLink.addr)
	a := r.newEnd(nil)
	require.NoError(t, r.resolve(dst).Connect(a.QP, terms("", 1, 1)))
	peer := must(listener.Accept())
	defer peer.Close()
	require.NoError(t, peer.SetDeadline(time.Now().Add(patience)))
	must(io.ReadFull(peer, make([]byte, requestSize)))
	must(peer.Write([]byte(reply)))
	r.await(device.Established)

	r.succeed(a, device.SendWR{Opcode: device.OpWrite}, nil)
	frames := make([]byte, 2*emptyWriteSize)
	must(io.ReadFull(peer, frames))
	assert.Equal(t, frames[:emptyWriteSize], frames[emptyWriteSize:])
	assert.Equal(t, []byte{0, 0, 0, byte(device.EmptyKey)}, frames[4:8])
	assert.Zero(t, must(a.cq.Poll(make([]device.Completion, 1))))
}
