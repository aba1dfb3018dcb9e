package soft

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

func TestOpenRefusesBadSettings(t *testing.T) {
	for want, config := range map[string]Config{
		"ReceiveWait":             {ReceiveWait: -1},
		"PeerTimeout":             {PeerTimeout: -1},
		"HandshakeTimeout":        {HandshakeTimeout: -1},
		"MaxHandshakes":           {MaxHandshakes: -1},
		"address of this machine": {Addr: netip.MustParseAddr("198.51.100.1")},
		"not a unicast address":   {Addr: netip.MustParseAddr("224.0.0.1")},
	} {
		_, err := Open(config)
		require.ErrorContains(t, err, want)
	}
}

func TestConnectCarriesTermsAndAddresses(t *testing.T) {
	for _, addr := range []netip.Addr{loopback, netip.IPv6Loopback()} {
		t.Run(addr.String(), func(t *testing.T) {
			if err := checkLocal(addr); err != nil && os.Getenv("CI") == "" {
				t.Skip(err)
			}
			near, far := newHost(t, Config{Addr: netip.IPv4Unspecified(), NoCRC: true}), newHost(t, Config{Addr: addr})
			question, answer := bytes.Repeat([]byte("q"), maxPrivateData), bytes.Repeat([]byte("a"), maxPrivateData)
			dst := far.listen()
			a := near.newEnd(device.QPConfig{}).connect(dst, device.ConnParam{PrivateData: question, ReadsIn: 3, ReadsOut: 9})

			request := far.expect(device.ConnectRequest)
			assert.Equal(t, question, request.PrivateData)
			assert.Equal(t, []uint8{9, 3}, []uint8{request.ReadsIn, request.ReadsOut})
			require.NoError(t, request.Listener.Destroy())
			b := far.newEnd(device.QPConfig{})
			require.ErrorIs(t, request.ID.Accept(b.qp, device.ConnParam{PrivateData: append(answer, 0)}), syscall.EINVAL)
			require.NoError(t, request.ID.Accept(b.qp, device.ConnParam{PrivateData: answer, ReadsIn: 5, ReadsOut: 7}))

			passive, active := far.expect(device.Established), near.expect(device.Established)
			assert.Equal(t, answer, active.PrivateData)
			assert.Equal(t, []uint8{5, 3, 3, 5}, []uint8{passive.ReadsIn, passive.ReadsOut, active.ReadsIn, active.ReadsOut})
			assert.Equal(t, dst, request.ID.LocalAddr())
			assert.Equal(t, dst, a.id.RemoteAddr())
			assert.Equal(t, a.id.LocalAddr(), request.ID.RemoteAddr())
			b.sync() // the acceptor may go first, and one side's wish turns CRCs on
			a.until(func(c *conn) bool { return c.crc })
		})
	}
}

func TestRejection(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{})
	addr := far.listen()
	for _, data := range [][]byte{nil, bytes.Repeat([]byte("r"), maxPrivateData)} {
		near.newEnd(device.QPConfig{}).connect(addr, terms)
		id := far.expect(device.ConnectRequest).ID
		if data != nil {
			require.NoError(t, id.Reject(data))
		}
		require.NoError(t, id.Destroy())
		event := near.expect(device.Rejected)
		require.ErrorIs(t, event.Err, syscall.ECONNRESET)
		assert.Equal(t, data, event.PrivateData)
	}
}

func TestNoListener(t *testing.T) {
	h := newHost(t, Config{})
	// A port that a connection holds has no listener, and nobody can take it.
	held, _ := dialRaw(t, rawListen(t).Addr().(*net.TCPAddr).AddrPort()).LocalAddr().(*net.TCPAddr)
	h.newEnd(device.QPConfig{}).connect(held.AddrPort(), terms)
	require.ErrorIs(t, h.expect(device.CallFailed).Err, syscall.ECONNREFUSED)
}

func TestResolutionRefusesWhatTCPCannotDo(t *testing.T) {
	id := newHost(t, Config{}).newID()
	require.ErrorIs(t, id.ResolveAddr(netip.MustParseAddrPort("[::1]:1"), patience), syscall.ENETUNREACH)
	require.NoError(t, id.ResolveAddr(netip.AddrPortFrom(loopback, 1), patience))
	for field, via := range map[string]device.Path{"GID": {GID: [16]byte{1}}, "LID": {LID: 4}, "QP": {QP: 9}, "P_Key": {PKey: 1}} {
		err := id.ResolveRoute(via, 0, patience)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, field)
	}
	require.NoError(t, id.ResolveRoute(device.Path{QP: device.CMQueuePair, QKey: device.CMQKey}, 0, patience))
}

func TestPortIsBusyUntilItsListenerIsDestroyed(t *testing.T) {
	h := newHost(t, Config{})
	id := h.newID()
	require.NoError(t, id.Listen(0, 1))
	port := id.LocalAddr().Port()
	require.ErrorIs(t, h.newID().Listen(port, 1), syscall.EADDRINUSE)
	require.NoError(t, id.Destroy())
	require.NoError(t, h.newID().Listen(port, 1))
}

func TestRequesterLeavesBeforeTheAnswer(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{})
	a := near.newEnd(device.QPConfig{}).connect(far.listen(), terms)
	id := far.expect(device.ConnectRequest).ID
	require.NoError(t, a.id.Destroy())
	require.NoError(t, near.dev.Close())
	err := id.Accept(far.newEnd(device.QPConfig{}).qp, terms)
	if err == nil {
		err = far.expect(device.ConnectError).Err
	}
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestBothSidesDisconnectAtOnce(t *testing.T) {
	a, b := newPair(t, Config{})
	for _, e := range []*end{a, b, a} {
		require.NoError(t, e.id.Disconnect())
	}
	for _, e := range []*end{a, b} {
		e.expect(device.Disconnected)
		e.until(func(c *conn) bool { return c.sock == nil })
		e.send()
		assert.Empty(t, e.events)
	}
}

func TestSendsGoOnUntilADisconnectIsAnswered(t *testing.T) {
	a, b := newPair(t, Config{})
	a.answersLate.Store(true)
	b.recv(1)
	require.NoError(t, b.id.Disconnect())
	a.expect(device.Disconnected)

	// A read can get no answer, so it ends the sending, after what precedes it.
	_, err := a.qp.PostSend([]device.SendWR{
		{ID: 1, Opcode: device.OpSend, Flags: signalled}, {ID: 2, Opcode: device.OpRead}, {ID: 3, Opcode: device.OpSend},
	}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1, a.succeed().ID)
	assert.EqualValues(t, 2, a.complete(device.StatusFlushed).ID)
	b.succeed()
	b.expect(device.Disconnected)

	a.post(device.SendWR{ID: 4, Opcode: device.OpSend})
	assert.EqualValues(t, 4, a.complete(device.StatusFlushed).ID)
}

func TestLateSendToAPeerThatIsGoneIsFlushed(t *testing.T) {
	p, e := rawPair(t, Config{})
	e.answersLate.Store(true)
	require.NoError(t, p.Close())
	e.expect(device.Disconnected)
	e.send(e.register(64<<20, 0).all())
	e.complete(device.StatusFlushed)
	e.until(func(c *conn) bool { return c.sock == nil })
	assert.Empty(t, e.events)
}

func successes(completions []device.Completion) (n int) {
	for _, completion := range completions {
		if completion.Status == device.StatusSuccess {
			n++
		}
	}
	return n
}

func TestAbruptEndLosesNoCompletedSend(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		const size, count = 300_000, 200
		config.ReceiveWait = patience
		a, b := newPair(t, config)
		source, inbox := a.random(size), b.register(size, allAccess)
		a.do(device.SendWR{Opcode: device.OpSend}, source.sge(0, 1))
		for range count - 1 {
			a.post(device.SendWR{Opcode: device.OpSend, Flags: signalled}, source.all())
		}
		b.send(inbox.sge(0, 1)) // input that is never read must not turn the close into a reset
		a.until(func(c *conn) bool { return len(c.tx.backlog) > 0 })
		a.abort()
		completed := 1 + successes(a.drain())
		require.NoError(t, source.Deregister())
		clear(source.bytes)

		for range count {
			b.recv(1, inbox.all())
		}
		b.expect(device.Disconnected)
		delivered := successes(b.drain())
		assert.GreaterOrEqual(t, delivered, completed)
		assert.Less(t, delivered, count)
	})
}

func TestCloseRightAfterASendDeliversIt(t *testing.T) {
	a, b := newPair(t, Config{})
	b.recv(1, b.register(1<<20, allAccess).all())
	a.do(device.SendWR{Opcode: device.OpSend}, a.random(1<<20).all())
	a.abort()
	require.NoError(t, a.dev.Close())
	b.expect(device.Disconnected)
	assert.Equal(t, []device.Completion{{ID: 1, QP: b.qp.Num(), Length: 1 << 20}}, b.drain())
}

func TestMessageThatIsNeverReceivedFailsOnlyItsSenderAfterADisconnect(t *testing.T) {
	a, b := newPair(t, Config{ReceiveWait: patience})
	a.do(device.SendWR{Opcode: device.OpSend})
	require.NoError(t, a.id.Disconnect())
	b.until(func(c *conn) bool { return c.rx.starved && c.sock.hungUp() })
	b.expireDeadline()
	require.ErrorContains(t, a.expectBroken(), "no receive posted")
	b.expect(device.Disconnected)
}

// usage counts goroutines and, where the system lists them, descriptors.
func usage() [2]int {
	descriptors, _ := os.ReadDir("/proc/self/fd")
	return [2]int{runtime.NumGoroutine(), len(descriptors)}
}

func TestCloseLeavesNothing(t *testing.T) {
	rawListen(t) // the netpoller's own descriptors come with the first socket
	before := usage()
	t.Run("in every state", func(t *testing.T) {
		a, b := newPair(t, Config{})
		addr := b.listen()
		dialRaw(t, addr)
		a.newEnd(device.QPConfig{}).connect(addr, terms)
		unanswered := b.expect(device.ConnectRequest).ID
		a.send(a.register(32<<20, 0).all())
		b.until(starved)
		require.NoError(t, b.dev.Close())
		require.NoError(t, unanswered.Destroy())
		_, err := b.dev.NextEvent()
		require.ErrorIs(t, err, device.ErrClosed)
	})
	// A goroutine that has been waited for may still be returning.
	for deadline := time.Now().Add(patience); usage()[0] > before[0] && time.Now().Before(deadline); {
		runtime.Gosched()
	}
	assert.LessOrEqual(t, usage()[0], before[0], "goroutines")
	assert.Equal(t, before[1], usage()[1], "descriptors")
}
