package soft

import (
	"io"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
)

// scriptedTransport gives a connection the input that a test chooses, and moves at most
// step bytes a call.
type scriptedTransport struct {
	input, output []byte
	step, unread  int
	segment       int
	staysOpen     bool // when the input has run out
	silentFor     time.Duration
	closedWrite   bool
}

func (s *scriptedTransport) read(first, second []byte) (int, error) {
	if len(first) == 0 {
		panic("a read with no room")
	}
	if len(s.input) == 0 && !s.staysOpen {
		return 0, io.EOF
	}
	input := s.input[:min(s.step, len(s.input))]
	n := copy(first, input)
	n += copy(second, input[n:])
	s.input = s.input[n:]
	return n, nil
}

func (s *scriptedTransport) write(pieces [][]byte) (int, error) {
	if s.closedWrite {
		panic("a write after closeWrite")
	}
	n := 0
	for _, piece := range pieces {
		piece = piece[:min(len(piece), s.step-n)]
		s.output = append(s.output, piece...)
		n += len(piece)
	}
	return n, nil
}

func (*scriptedTransport) ready(reported emul.Readiness) emul.Readiness { return reported }
func (*scriptedTransport) room() int                                    { return largeSize }
func (*scriptedTransport) serveFrom(*emul.Poller)                       {}
func (*scriptedTransport) want(emul.Readiness) error                    { return nil }
func (s *scriptedTransport) segmentSize() int                           { return s.segment }
func (*scriptedTransport) flushed() bool                                { return true }
func (s *scriptedTransport) undelivered() (int, bool)                   { return s.unread, true }
func (*scriptedTransport) limitStalls(time.Duration)                    {}
func (s *scriptedTransport) silence() time.Duration                     { return s.silentFor }
func (*scriptedTransport) hungUp() bool                                 { return false }
func (*scriptedTransport) setTOS(uint8)                                 {}
func (s *scriptedTransport) closeWrite()                                { s.closedWrite = true }
func (*scriptedTransport) close()                                       {}

// scriptedPoller watches nothing, and serves every scripted device.
var scriptedPoller = sync.OnceValues(emul.NewPoller)

// scriptedHost is a device with no goroutine, whose timers a test fires.
func scriptedHost(t *testing.T) *host {
	poller, err := scriptedPoller()
	require.NoError(t, err)
	settings := Settings{PeerTimeout: time.Hour, ReceiveWait: time.Hour, HandshakeTimeout: time.Hour}
	h := &host{T: t, Dev: newAdapter(Config{Settings: settings}, []*emul.Poller{poller})}
	h.PD = h.NewPD()
	return h
}

// scriptedConn gives e a connection over sock, in that state.
func scriptedConn(e *end, sock transport, state connState) *conn {
	id := &cmID{dev: e.Dev.(*adapter)}
	c := newConn(id, state, netip.AddrPort{})
	e.ID, id.conn, c.transport = id, c, sock
	require.NoError(e.T, c.dev.track(c))
	e.T.Cleanup(func() {
		c.Lock()
		defer c.Unlock()
		c.state = closed
	})
	return c
}

// scriptedOpen gives e an open connection over sock.
func scriptedOpen(e *end, sock transport, crc bool) *conn {
	c := scriptedConn(e, sock, open)
	c.wasOpen, c.crc, c.readsIn, c.readsOut = true, crc, 2, 2
	require.NoError(e.T, join(c, e.QP, devicetest.Terms()))
	return c
}

func scriptedEnd(t *testing.T, sock transport, crc bool) (*end, *conn) {
	e := scriptedHost(t).NewEnd(device.QPConfig{})
	return e, scriptedOpen(e, sock, crc)
}
