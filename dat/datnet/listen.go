package datnet

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/udapl/udapl/dat/datnet/internal/version1"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
)

type listener struct {
	inner        *engine.Listener
	closeTimeout time.Duration
}

// Listen listens on a port of the adapter's address, or on a free one for port 0.
// It does not block. The listener's connections are of type [*Conn]. They outlive
// it, but not the adapter.
//
// If there is no memory for a connection, that peer is refused and the listener goes
// on. Any error from Accept is final: the listener or its adapter is closed, or the
// adapter could not accept for another reason.
func Listen(adapter *ia.IA, port uint16, config Config) (net.Listener, error) {
	s, err := config.complete()
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: engine.Network, Err: err}
	}
	inner, err := engine.Listen(adapter, service, port, s.Settings, s.screen)
	if err != nil {
		return nil, err
	}
	l := &listener{inner, s.CloseTimeout}
	runtime.AddCleanup(l, func(inner *engine.Listener) { go inner.Close() }, inner)
	return l, nil
}

// screen chooses the version of the wire.
func (s settings) screen(hello []byte) (engine.Offer, error) {
	offer := func(open opener, costly bool) engine.Offer {
		return engine.Offer{Costly: costly, Open: func(ctx context.Context, e *engine.Engine) (*engine.Conn, error) {
			return open(ctx, e, s.window)
		}}
	}
	if _, err := dialect.Parse(hello); err == nil {
		return offer(openVersion2, false), nil
	}
	return offer(version1.Open, true), version1.CheckHello(hello)
}

func (l *listener) Accept() (net.Conn, error) {
	defer runtime.KeepAlive(l)
	conn, err := l.inner.Accept(context.Background())
	if err != nil {
		return nil, err
	}
	return newConn(conn, l.closeTimeout), nil
}

// Close resets the connections that Accept has not returned.
func (l *listener) Close() error {
	defer runtime.KeepAlive(l)
	return l.inner.Close()
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }
