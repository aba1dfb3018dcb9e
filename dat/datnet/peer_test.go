package datnet

import (
	"context"
	"encoding/binary"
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
	"github.com/udapl/udapl/dat/internal/stream"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// hello1 is the private data of version 1 of the wire.
func hello1(version uint16, ring dat.Remote) []byte {
	return append(binary.BigEndian.AppendUint16([]byte("DATN"), version), ring.Encode()...)
}

// status is version 1's message.
type status struct {
	written, consumed, seen uint64
	stage                   uint8
}

func (s status) bytes() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, s)
	return b
}

// rawPeer is an endpoint that the test drives itself.
type rawPeer struct {
	t        *testing.T
	events   *evd.EVD
	endpoint *ep.EP
	in, out  *ia.LMR
	used     int
}

func newRawPeer(t *testing.T, adapter *ia.IA) *rawPeer {
	const receives, receiveSize = 32, 2 << 10
	zone := owned[*ia.PZ](t)(adapter.NewPZ())
	p := &rawPeer{t: t, events: owned[*evd.EVD](t)(evd.New(adapter, evd.Config{}))}
	p.in = owned[*ia.LMR](t)(zone.Register(make([]byte, minWindow), dat.AllPrivileges))
	p.out = owned[*ia.LMR](t)(zone.Register(make([]byte, 4*minWindow), dat.LocalAccess))
	inbox := owned[*ia.LMR](t)(zone.Register(make([]byte, receiveSize), dat.LocalAccess))
	p.endpoint = owned[*ep.EP](t)(ep.New(zone, ep.Config{EVD: p.events}))
	for range receives {
		require.NoError(t, p.endpoint.PostRecv(0, inbox.All()))
	}
	return p
}

// owned checks a constructor's result, and closes it when the test ends.
func owned[T io.Closer](t *testing.T) func(T, error) T {
	return func(handle T, err error) T {
		require.NoError(t, err)
		t.Cleanup(func() { handle.Close() })
		return handle
	}
}

func (p *rawPeer) hello() []byte { return hello1(1, p.in.Remote()) }

func (p *rawPeer) hello2(version uint16) []byte {
	return dialect.Encode(stream.Hello{Version: version, Probe: p.in.Remote().Slice(0, 1), Limit: minWindow, SpeaksFirst: true})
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
			{hello1(0, dat.Remote{Length: minWindow}), "version 0"},
			{hello1(1, dat.Remote{Length: minWindow - 1}), "window"},
			{hello1(1, dat.Remote{Length: -1}), "window"},
		} {
			event := newRawPeer(t, adapter).connect(listener, bad.hello)
			assert.Equal(t, dat.PeerRejected, event.Number)
			assert.Contains(t, string(event.PrivateData), bad.reason)
		}

		later := newRawPeer(t, adapter)
		event := later.connect(listener, append(hello1(9, later.in.Remote()), "more"...))
		assert.Equal(t, "DATN\x00\x01", string(event.PrivateData[:6]), "a later version that offers a ring is given version 1")

		later = newRawPeer(t, adapter)
		answer, err := dialect.Parse(later.connect(listener, append(later.hello2(9), "more"...)).PrivateData)
		require.NoError(t, err)
		assert.Equal(t, dialect.Version, answer.Version, "a later version is offered this one")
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
		"unknown stage":   {status{stage: 3}.bytes()},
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
	// Each peer has promised to speak first, and does not.
	first, second := newRawPeer(t, adapter), newRawPeer(t, adapter)
	for peer, hello := range map[*rawPeer][]byte{first: first.hello(), second: second.hello2(2)} {
		require.Equal(t, dat.Established, peer.connect(listener, hello).Number)
		conn := accept(t, listener)
		write(t, conn, []byte("never confirmed"))
		requireOpError(t, conn.Close(), "close", syscall.ETIMEDOUT)
	}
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
	for _, reply := range [][]byte{nil, hello1(dialect.Version+1, dat.Remote{Length: minWindow}), dialect.Encode(stream.Hello{Version: dialect.Version + 1, Probe: dat.Remote{Length: 1}, Limit: minWindow})} {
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
	const ahead = 16
	config := Config{Window: minWindow, Backlog: ahead}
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

func TestListenRefusesOptionsThatCannotAccept(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		for _, bad := range []dat.TransportOptions{{Retries: 99}, {RNRRetries: 99}, {AckTimeout: -1}} {
			_, err := Listen(adapter, 0, Config{Transport: bad})
			requireOpError(t, err, "listen", dat.ErrInvalidParameter)
		}
	})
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
	for _, bad := range []Config{{Window: 1}, {Window: maxWindow + 1}, {CloseTimeout: -1}, {Backlog: -1}, {Backlog: 1 << 20}} {
		_, err := Listen(adapter, 0, bad)
		requireOpError(t, err, "listen", dat.ErrInvalidParameter)
	}
	_, err := Dial(t.Context(), nil, address, Config{})
	requireOpError(t, err, "dial", dat.ErrInvalidHandle)

	// The port of a connection's active end is in use, and has no listener.
	_, err = Dial(bounded(t), adapter, connect(t, adapter, address, Config{}).LocalAddr().String(), Config{})
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
}
