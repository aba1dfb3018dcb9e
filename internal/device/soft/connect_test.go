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
		"ReceiveWait":             {Settings: Settings{ReceiveWait: -1}},
		"PeerTimeout":             {Settings: Settings{PeerTimeout: -1}},
		"HandshakeTimeout":        {Settings: Settings{HandshakeTimeout: -1}},
		"MaxHandshakes":           {Settings: Settings{MaxHandshakes: -1}},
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
			near, far := newHost(t, Config{Addr: netip.IPv4Unspecified(), Settings: Settings{NoCRC: true}}), newHost(t, Config{Addr: addr})
			question, answer := bytes.Repeat([]byte("q"), maxPrivateData), bytes.Repeat([]byte("a"), maxPrivateData)
			dst := far.Listen()
			a := near.NewEnd(device.QPConfig{}).Connect(dst, device.ConnParam{PrivateData: question, ReadsIn: 3, ReadsOut: 9})

			request := far.Expect(device.ConnectRequest)
			assert.Equal(t, question, request.PrivateData)
			assert.Equal(t, []uint8{9, 3}, []uint8{request.ReadsIn, request.ReadsOut})
			require.NoError(t, request.Listener.Destroy())
			b := far.NewEnd(device.QPConfig{})
			require.ErrorIs(t, request.ID.Accept(b.QP, device.ConnParam{PrivateData: append(answer, 0)}), syscall.EINVAL)
			require.NoError(t, request.ID.Accept(b.QP, device.ConnParam{PrivateData: answer, ReadsIn: 5, ReadsOut: 7}))

			passive, active := far.Expect(device.Established), near.Expect(device.Established)
			assert.Equal(t, answer, active.PrivateData)
			assert.Equal(t, []uint8{5, 3, 3, 5}, []uint8{passive.ReadsIn, passive.ReadsOut, active.ReadsIn, active.ReadsOut})
			assert.Equal(t, dst, request.ID.LocalAddr())
			assert.Equal(t, dst, a.ID.RemoteAddr())
			assert.Equal(t, a.ID.LocalAddr(), request.ID.RemoteAddr())
			b.Sync() // the acceptor may go first, and one side's wish turns CRCs on
			until(a, func(c *conn) bool { return c.crc })
		})
	}
}

func TestRejection(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	addr := far.Listen()
	for _, data := range [][]byte{nil, bytes.Repeat([]byte("r"), maxPrivateData)} {
		near.NewEnd(device.QPConfig{}).Connect(addr, terms)
		id := far.Expect(device.ConnectRequest).ID
		if data != nil {
			require.NoError(t, id.Reject(data))
		}
		require.NoError(t, id.Destroy())
		event := near.Expect(device.Rejected)
		require.ErrorIs(t, event.Err, syscall.ECONNRESET)
		assert.Equal(t, data, event.PrivateData)
	}
}

func TestNoListener(t *testing.T) {
	h := newHost(t, Settings{})
	// A port that a connection holds has no listener, and nobody can take it.
	held, _ := dialRaw(t, rawListen(t).Addr().(*net.TCPAddr).AddrPort()).LocalAddr().(*net.TCPAddr)
	h.NewEnd(device.QPConfig{}).Connect(held.AddrPort(), terms)
	require.ErrorIs(t, h.Expect(device.CallFailed).Err, syscall.ECONNREFUSED)
}

func TestResolutionRefusesWhatTCPCannotDo(t *testing.T) {
	id := newHost(t, Settings{}).NewID()
	require.ErrorIs(t, id.ResolveAddr(netip.MustParseAddrPort("[::1]:1"), patience), syscall.ENETUNREACH)
	require.NoError(t, id.ResolveAddr(netip.AddrPortFrom(loopback, 1), patience))
	for field, via := range map[string]device.Path{"GID": {GID: [16]byte{1}}, "LID": {LID: 4}, "QP": {QP: 9}, "P_Key": {PKey: 1}} {
		err := id.ResolveRoute(via, 0, patience)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, field)
	}
	require.NoError(t, id.ResolveRoute(device.Path{QP: device.CMQueuePair, QKey: device.CMQKey}, 0, patience))
}

func TestRequesterLeavesBeforeTheAnswer(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	a := near.NewEnd(device.QPConfig{}).Connect(far.Listen(), terms)
	id := far.Expect(device.ConnectRequest).ID
	require.NoError(t, a.ID.Destroy())
	require.NoError(t, near.Dev.Close())
	err := id.Accept(far.NewEnd(device.QPConfig{}).QP, terms)
	if err == nil {
		err = far.Expect(device.ConnectError).Err
	}
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestBothSidesDisconnectAtOnce(t *testing.T) {
	a, b := newPair(t, Settings{})
	for _, e := range []*end{a, b, a} {
		require.NoError(t, e.ID.Disconnect())
	}
	for _, e := range []*end{a, b} {
		e.Expect(device.Disconnected)
		until(e, func(c *conn) bool { return c.transport == nil })
		e.Send()
		assert.Empty(t, e.Events)
	}
}

func TestSendsGoOnUntilADisconnectIsAnswered(t *testing.T) {
	a, b := newPair(t, Settings{})
	a.AnswersLate.Store(true)
	b.Recv(1)
	require.NoError(t, b.ID.Disconnect())
	a.Expect(device.Disconnected)

	// A read can get no answer, so it ends the sending, after what precedes it.
	_, err := a.QP.PostSend([]device.SendWR{
		{ID: 1, Opcode: device.OpSend, Flags: signalled}, {ID: 2, Opcode: device.OpRead}, {ID: 3, Opcode: device.OpSend},
	}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1, a.Succeed().ID)
	assert.EqualValues(t, 2, a.Complete(device.StatusFlushed).ID)
	b.Succeed()
	b.Expect(device.Disconnected)

	a.Post(device.SendWR{ID: 4, Opcode: device.OpSend})
	assert.EqualValues(t, 4, a.Complete(device.StatusFlushed).ID)
}

func TestLateSendToAPeerThatIsGoneIsFlushed(t *testing.T) {
	p, e := rawPair(t, Settings{})
	e.AnswersLate.Store(true)
	require.NoError(t, p.Close())
	e.Expect(device.Disconnected)
	e.Send(e.Register(64<<20, 0).All())
	e.Complete(device.StatusFlushed)
	until(e, func(c *conn) bool { return c.transport == nil })
	assert.Empty(t, e.Events)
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
	onEveryTransport(t, func(t *testing.T, config Config) {
		const size, count = 300_000, 200
		config.ReceiveWait = patience
		a, b := newPair(t, config)
		source, inbox := a.Random(size), b.Register(size, allAccess)
		a.Do(device.SendWR{Opcode: device.OpSend}, source.SGE(0, 1))
		for range count - 1 {
			a.Post(device.SendWR{Opcode: device.OpSend, Flags: signalled}, source.All())
		}
		b.Send(inbox.SGE(0, 1)) // input that is never read must not turn the close into a reset
		until(a, func(c *conn) bool { return c.writer.blocked() })
		a.Abort()
		completed := 1 + successes(a.Drain())
		require.NoError(t, source.Deregister())
		clear(source.Bytes)

		for range count {
			b.Recv(1, inbox.All())
		}
		b.Expect(device.Disconnected)
		delivered := successes(b.Drain())
		assert.GreaterOrEqual(t, delivered, completed)
		assert.Less(t, delivered, count)
	})
}

func TestCloseRightAfterASendDeliversIt(t *testing.T) {
	a, b := newPair(t, Settings{})
	b.Recv(1, b.Register(1<<20, allAccess).All())
	a.Do(device.SendWR{Opcode: device.OpSend}, a.Random(1<<20).All())
	a.Abort()
	require.NoError(t, a.Dev.Close())
	b.Expect(device.Disconnected)
	assert.Equal(t, []device.Completion{{ID: 1, QP: b.QP.Num(), Length: 1 << 20}}, b.Drain())
}

func TestMessageThatIsNeverReceivedFailsOnlyItsSenderAfterADisconnect(t *testing.T) {
	a, b := newPair(t, Settings{ReceiveWait: patience})
	a.Do(device.SendWR{Opcode: device.OpSend})
	require.NoError(t, a.ID.Disconnect())
	until(b, func(c *conn) bool { return c.reader.waiting && c.transport.hungUp() })
	expire(b, &connOf(b).reader.receiveTimer)
	require.ErrorContains(t, a.ExpectBroken(), "no receive posted")
	b.Expect(device.Disconnected)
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
		a, b := newPair(t, Settings{})
		addr := b.Listen()
		dialRaw(t, addr)
		a.NewEnd(device.QPConfig{}).Connect(addr, terms)
		unanswered := b.Expect(device.ConnectRequest).ID
		a.Send(a.Register(32<<20, 0).All())
		until(b, starved)
		require.NoError(t, b.Dev.Close())
		require.NoError(t, unanswered.Destroy())
		_, err := b.Dev.NextEvent()
		require.ErrorIs(t, err, device.ErrClosed)
	})
	// A goroutine that has been waited for may still be returning.
	for deadline := time.Now().Add(patience); usage()[0] > before[0] && time.Now().Before(deadline); {
		runtime.Gosched()
	}
	assert.LessOrEqual(t, usage()[0], before[0], "goroutines")
	assert.Equal(t, before[1], usage()[1], "descriptors")
}
