package datnet

import (
	"context"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// longHello has more private data than any adapter accepts with.
type longHello struct{ engine.Protocol }

func (longHello) Hello() []byte { return make([]byte, 64<<10) }

// failingHello fails before the endpoint is asked to accept.
type failingHello struct {
	engine.Protocol
	err error
}

func (f failingHello) TakeHello([]byte) error { return f.err }

// listenWith returns a listener with a backlog of one, whose connections speak what
// alter makes of version 2.
func listenWith(t *testing.T, adapter *ia.IA, alter func(engine.Protocol) engine.Protocol) *engine.Listener {
	s, err := patient(Config{Backlog: 1}).complete()
	require.NoError(t, err)
	open := func(ctx context.Context, e *engine.Engine) (*engine.Conn, error) {
		conn, err := openVersion2(ctx, e, s.window)
		if err == nil {
			conn.Lock()
			defer conn.Unlock()
			conn.Protocol = alter(conn.Protocol)
		}
		return conn, err
	}
	screen := func([]byte) (engine.Offer, error) { return engine.Offer{Open: open}, nil }
	return owned[*engine.Listener](t)(engine.Listen(adapter, service, 0, s.Settings, screen))
}

func TestListenerThatCannotAcceptEnds(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listenWith(t, adapter, func(p engine.Protocol) engine.Protocol { return longHello{p} })
	_, err := Dial(bounded(t), adapter, listener.Addr().String(), Config{})
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	for range 2 {
		_, err = listener.Accept(bounded(t))
		requireOpError(t, err, "accept", dat.ErrInvalidParameter)
	}
}

// Each failure must give back the backlog's one place, or the next dial would wait.
func TestListenerOutlivesAShortageAndAPeersFault(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	failures := make(chan error, 1)
	listener := listenWith(t, adapter, func(p engine.Protocol) engine.Protocol {
		select {
		case err := <-failures:
			return failingHello{p, err}
		default:
			return p
		}
	})
	for _, failure := range []error{dat.ErrInsufficientResources, engine.ProtocolError("a bad hello")} {
		failures <- failure
		_, err := Dial(bounded(t), adapter, listener.Addr().String(), Config{})
		requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	}
	connect(t, adapter, listener.Addr().String(), Config{})
	conn, err := listener.Accept(bounded(t))
	require.NoError(t, err)
	conn.Abort()
}
