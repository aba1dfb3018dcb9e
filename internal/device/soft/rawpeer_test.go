package soft

import (
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// rawPeer is a TCP connection through which a test speaks iWARP, well or badly.
type rawPeer struct {
	*net.TCPConn
	t   *testing.T
	crc bool
}

func newRawPeer(t *testing.T, tcp *net.TCPConn, err error) *rawPeer {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tcp.Close() })
	require.NoError(t, tcp.SetDeadline(time.Now().Add(patience)))
	return &rawPeer{TCPConn: tcp, t: t}
}

func dialRaw(t *testing.T, addr netip.AddrPort) *rawPeer {
	t.Helper()
	tcp, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	return newRawPeer(t, tcp, err)
}

func rawListen(t *testing.T) *net.TCPListener {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// rawRequester has the device accept request, and returns its reply.
func rawRequester(t *testing.T, request wire.Handshake) (*rawPeer, *end, wire.Handshake) {
	t.Helper()
	h := newHost(t, Settings{})
	p := dialRaw(t, h.Listen())
	p.write(request.Append(nil, wire.Request))
	e := h.NewEnd(device.QPConfig{}).Accept(terms)
	reply := p.handshake(wire.Reply)
	p.crc = reply.CRC
	return p, e, reply
}

// rawAcceptor has the device connect, and reads its request.
func rawAcceptor(t *testing.T, config Settings) (*rawPeer, *end) {
	t.Helper()
	l := rawListen(t)
	e := newHost(t, config).NewEnd(device.QPConfig{}).Connect(addrPort(l.Addr()), terms)
	tcp, err := l.AcceptTCP()
	p := newRawPeer(t, tcp, err)
	p.crc = p.handshake(wire.Request).CRC
	return p, e
}

// rawPair is an established connection on which nothing has been sent.
func rawPair(t *testing.T, config Settings) (*rawPeer, *end) {
	t.Helper()
	p, e := rawAcceptor(t, config)
	p.write((&wire.Handshake{Revision: 1, CRC: p.crc}).Append(nil, wire.Reply))
	e.Expect(device.Established)
	return p, e
}

func (p *rawPeer) write(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	require.NoError(p.t, err)
}

func (p *rawPeer) handshake(kind wire.Kind) wire.Handshake {
	p.t.Helper()
	h, err := wire.ReadHandshake(p, kind)
	require.NoError(p.t, err)
	return h
}

func (p *rawPeer) frame(h wire.Header, payload []byte) []byte {
	return wire.AppendFrame(nil, h, payload, p.crc)
}

func (p *rawPeer) readFrame() (h wire.Header, payload []byte) {
	p.t.Helper()
	frame := make([]byte, wire.MaxFrame)
	_, err := io.ReadFull(p, frame[:wire.LengthSize])
	require.NoError(p.t, err)
	frame = frame[:wire.FrameSize(frame)]
	_, err = io.ReadFull(p, frame[wire.LengthSize:])
	require.NoError(p.t, err)
	require.True(p.t, !p.crc || wire.SumMatches(frame), "bad CRC")
	size, code := h.Parse(frame)
	require.Equal(p.t, wire.OK, code)
	return h, frame[size:][:h.Length]
}

// expectTerminate skips to the Terminate, which must be the last frame.
func (p *rawPeer) expectTerminate(code wire.Code) {
	p.t.Helper()
	h, payload := p.readFrame()
	for h.Opcode != wire.OpTerminate {
		h, payload = p.readFrame()
	}
	require.Equal(p.t, code.String(), wire.ParseTerminate(payload).Code.String())
	p.expectEnd()
	_ = p.Close()
}

// expectEnd waits for the device to close or reset the connection, with no more to say.
func (p *rawPeer) expectEnd() {
	p.t.Helper()
	n, err := p.Read(make([]byte, 1))
	require.Zero(p.t, n)
	require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded, "the connection stayed open")
}
