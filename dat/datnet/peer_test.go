package datnet

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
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
)

const (
	goldenHello  = "DATN\x00\x01" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x10\x00" + "\x00\x00\x03\x04"
	goldenStatus = "\x00\x00\x00\x00\x00\x00\x00\x05" + "\x00\x00\x00\x00\x00\x00\x00\x06" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x02"
)

func (s status) bytes() []byte {
	b := make([]byte, statusSize)
	s.put(b)
	return b
}

func TestWireFormat(t *testing.T) {
	assert.Equal(t, goldenHello, string(hello{1, dat.Remote{Addr: 0x102, Length: 4096, Key: 0x304}}.bytes()))
	assert.Equal(t, goldenStatus, string(status{written: 5, consumed: 6, seen: 1, stage: closed}.bytes()))
}

// rawPeer is a link that the test drives itself.
type rawPeer struct {
	*link
	t    *testing.T
	used int
}

func newRawPeer(t *testing.T, adapter *ia.IA) *rawPeer {
	l, err := newLink(adapter, minWindow)
	require.NoError(t, err)
	t.Cleanup(l.close)
	return &rawPeer{link: l, t: t}
}

// connect returns Established or the final event.
func (p *rawPeer) connect(listener net.Listener, privateData []byte) dat.Event {
	to := listener.Addr().(*net.TCPAddr).AddrPort()
	require.NoError(p.t, p.endpoint.Connect(to.Addr(), dat.Qualifier(to.Port()), ep.ConnectOptions{PrivateData: privateData}))
	for {
		event, err := p.events.Wait(bounded(p.t))
		if require.NoError(p.t, err); event.Number != dat.DTOCompletion {
			return event
		}
	}
}

func (p *rawPeer) send(message []byte) {
	segment := p.out.Segment(p.used, len(message))
	p.used += copy(segment.Bytes(), message)
	require.NoError(p.t, p.endpoint.PostSend(0, dat.CompletionSuppress, segment))
}

func TestListenerOutlivesBadHandshakes(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		listener := listen(t, adapter, Config{})
		for _, bad := range []struct {
			hello  []byte
			reason string
		}{
			{nil, "not datnet's"},
			{[]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"), "not datnet's"},
			{hello{0, dat.Remote{Length: minWindow}}.bytes(), "version 0"},
			{hello{1, dat.Remote{Length: minWindow - 1}}.bytes(), "window"},
			{hello{1, dat.Remote{Length: -1}}.bytes(), "window"},
		} {
			event := newRawPeer(t, adapter).connect(listener, bad.hello)
			assert.Equal(t, dat.PeerRejected, event.Number)
			assert.Contains(t, string(event.PrivateData), bad.reason)
		}

		later := newRawPeer(t, adapter)
		event := later.connect(listener, append(hello{9, later.in.Remote()}.bytes(), "more"...))
		answer, err := parseHello(event.PrivateData)
		require.NoError(t, err)
		assert.EqualValues(t, version, answer.version, "a later version is offered this one")
	})
}

func TestImpossibleStatus(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{})
	for name, messages := range map[string][][]byte{
		"short":           {[]byte("hi")},
		"beyond the ring": {status{written: minWindow + 1}.bytes()},
		"unwritten again": {status{written: 2}.bytes(), status{written: 1}.bytes()},
		"read too much":   {status{consumed: 1}.bytes()},
		"saw too many":    {status{seen: 1}.bytes()},
		"unknown stage":   {status{stage: closed + 1}.bytes()},
	} {
		t.Run(name, func(t *testing.T) {
			peer := newRawPeer(t, adapter)
			require.Equal(t, dat.Established, peer.connect(listener, peer.hello()).Number)
			conn := accept(t, listener)
			for _, message := range messages {
				peer.send(message)
			}
			_, err := io.ReadAll(conn)
			requireOpError(t, err, "read", syscall.EPROTO)
		})
	}
}

func TestCloseGivesUpOnASilentPeer(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{CloseTimeout: time.Millisecond})
	peer := newRawPeer(t, adapter)
	require.Equal(t, dat.Established, peer.connect(listener, peer.hello()).Number)
	conn := accept(t, listener)
	write(t, conn, []byte("never confirmed"))
	requireOpError(t, conn.Close(), "close", syscall.ETIMEDOUT)
}

// dialRaw dials a plain service point, where answer deals with the request.
func dialRaw(t *testing.T, answer func(request dat.CR, peer *rawPeer, cancel func()) error) error {
	adapter := openAdapter(t, testenv.Soft)
	peer := newRawPeer(t, adapter)
	requests, err := evd.New(adapter, evd.Config{})
	require.NoError(t, err)
	defer requests.Close()
	point, err := adapter.Listen(dat.AnyQualifier, requests, ia.ListenOptions{})
	require.NoError(t, err)
	defer point.Close()

	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() {
		if event, err := requests.Wait(ctx); assert.NoError(t, err) {
			assert.NoError(t, answer(event.CR, peer, cancel))
		}
	})
	conn, err := Dial(ctx, adapter, point.Addr().String(), Config{})
	assert.Nil(t, conn)
	return err
}

func TestDialMeetsAnotherService(t *testing.T) {
	for _, reply := range [][]byte{nil, hello{version + 1, dat.Remote{Length: minWindow}}.bytes()} {
		requireOpError(t, dialRaw(t, func(request dat.CR, peer *rawPeer, _ func()) error {
			return peer.endpoint.Accept(request, ep.AcceptOptions{PrivateData: reply})
		}), "dial", syscall.EPROTO)
	}
	err := dialRaw(t, func(request dat.CR, _ *rawPeer, _ func()) error { return request.Reject([]byte("no\x1b[2J")) })
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	assert.ErrorContains(t, err, `"no\x1b[2J"`)
}

func TestDialObeysItsContext(t *testing.T) {
	requireOpError(t, dialRaw(t, func(_ dat.CR, _ *rawPeer, cancel func()) error {
		cancel()
		return nil
	}), "dial", context.Canceled)

	past, cancel := context.WithTimeout(t.Context(), -1)
	defer cancel()
	adapter := openAdapter(t, testenv.Soft)
	_, err := Dial(past, adapter, listen(t, adapter, Config{}).Addr().String(), Config{})
	requireOpError(t, err, "dial", context.DeadlineExceeded)
}

func TestListenerClose(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		listener := listen(t, adapter, Config{})
		address := listener.Addr().String()
		_, err := Listen(adapter, netip.MustParseAddrPort(address).Port(), Config{})
		requireOpError(t, err, "listen", syscall.EADDRINUSE)

		kept := connect(t, adapter, address, Config{})
		accepted := accept(t, listener)
		unclaimed := connect(t, adapter, address, Config{})
		require.NoError(t, listener.Close())

		_, err = listener.Accept()
		requireOpError(t, err, "accept", net.ErrClosed)
		requireOpError(t, listener.Close(), "close", net.ErrClosed)
		_, err = unclaimed.Read(make([]byte, 1))
		requireOpError(t, err, "read", syscall.ECONNRESET)
		write(t, kept, []byte("x"))
		_, err = accepted.Read(make([]byte, 1))
		require.NoError(t, err)
	})
}

func TestListenerBoundsUnclaimedConnections(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	config := Config{Window: minWindow}
	listener := listen(t, adapter, config)
	for range ahead {
		connect(t, adapter, listener.Addr().String(), config)
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := Dial(brief, adapter, listener.Addr().String(), config)
	requireOpError(t, err, "dial", context.DeadlineExceeded)

	for range ahead {
		accept(t, listener)
	}
	connect(t, adapter, listener.Addr().String(), config)
}

func TestListenerThatCannotAcceptEnds(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{Transport: dat.TransportOptions{Retries: 99}})
	_, err := Dial(bounded(t), adapter, listener.Addr().String(), Config{})
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	defer context.AfterFunc(bounded(t), func() { listener.Close() })()
	for range 2 {
		_, err = listener.Accept()
		requireOpError(t, err, "accept", dat.ErrInvalidParameter)
	}
}

func TestAddressesAndSettings(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{})
	address := "localhost:" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	assert.Equal(t, listener.Addr(), connect(t, adapter, address, Config{}).RemoteAddr())

	for _, bad := range []string{"127.0.0.1", "127.0.0.1:65536"} {
		_, err := Dial(t.Context(), adapter, bad, Config{})
		require.ErrorAs(t, err, new(*net.AddrError))
	}
	for _, bad := range []Config{{Window: 1}, {Window: maxWindow + 1}, {CloseTimeout: -1}} {
		_, err := Listen(adapter, 0, bad)
		requireOpError(t, err, "listen", dat.ErrInvalidParameter)
	}
	_, err := Dial(t.Context(), nil, address, Config{})
	requireOpError(t, err, "dial", dat.ErrInvalidHandle)

	// The port of a connection's active end is in use, and has no listener.
	_, err = Dial(bounded(t), adapter, connect(t, adapter, address, Config{}).LocalAddr().String(), Config{})
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
}
