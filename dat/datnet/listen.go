package datnet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// ahead is how many connections are made before Accept asks for them, as a kernel
// does. Further requests wait at the service point, where they hold no buffers.
const ahead = 16

type listener struct {
	adapter *ia.IA
	config  Config
	events  *evd.EVD
	point   *ia.ServicePoint

	stop     context.CancelFunc
	closed   atomic.Bool
	arrivals chan arrival // closed when serve has freed everything
	err      error        // why it did
}

// An arrival is a connection, or the reason that a sound request did not become one.
type arrival struct {
	conn *Conn
	err  error
}

// Listen listens on a port of the adapter's address, or on a free one for port 0.
// It does not block. The listener's connections are of type [*Conn]. They outlive
// it, but not the adapter.
//
// If there is no memory for a connection, the peer is refused and Accept returns
// an error that is syscall.ENOBUFS and Temporary. Any other error from it is final.
func Listen(adapter *ia.IA, port uint16, config Config) (net.Listener, error) {
	if err := config.complete(adapter); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l := &listener{adapter: adapter, config: config, arrivals: make(chan arrival, ahead-1)}
	if err := l.open(port); err != nil {
		addr := net.TCPAddrFromAddrPort(netip.AddrPortFrom(adapter.Addr(), port))
		return nil, &net.OpError{Op: "listen", Net: network, Addr: addr, Err: err}
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	go l.serve(ctx)
	return l, nil
}

func (l *listener) open(port uint16) (err error) {
	if l.events, err = evd.New(l.adapter, evd.Config{Streams: dat.StreamCR}); err != nil {
		return err
	}
	if l.point, err = l.adapter.Listen(dat.Qualifier(port), l.events, ia.ListenOptions{}); err != nil {
		l.events.Close()
	}
	if errors.Is(err, dat.ErrQualifierInUse) {
		return &socketError{syscall.EADDRINUSE, err}
	}
	return err
}

func (l *listener) serve(ctx context.Context) {
	defer close(l.arrivals)
	defer l.events.Close()
	defer l.point.Close()
	for {
		event, err := l.events.Wait(ctx)
		if err != nil || event.Number != dat.ConnectionRequest {
			l.err = &socketError{syscall.ECONNABORTED, cmp.Or(err, event.Err, errors.New(event.Number.String()))}
			return
		}
		conn, err := l.answer(event.CR)
		if err != nil && !errors.Is(err, syscall.ENOBUFS) {
			l.err = err
			return
		}
		if conn != nil || err != nil {
			// Close keeps receiving until the channel is closed.
			l.arrivals <- arrival{conn, err}
		}
	}
}

// answer returns neither a connection nor an error if the fault is the peer's. The
// connection need not be established yet, so a slow peer delays no other. To
// reject fails only when the request has gone, and that is as good.
func (l *listener) answer(request dat.CR) (*Conn, error) {
	asked, err := request.Query()
	if err != nil {
		return nil, nil
	}
	peer, err := parseHello(asked.PrivateData)
	if err != nil {
		_ = request.Reject([]byte(err.Error()))
		return nil, nil
	}
	link, err := newLink(l.adapter, l.config.Window)
	if err != nil {
		_ = request.Reject([]byte("the listener is out of resources"))
		return nil, &socketError{syscall.ENOBUFS, err}
	}
	if err := link.endpoint.Accept(request, ep.AcceptOptions{PrivateData: link.hello(), Transport: l.config.Transport}); err != nil {
		link.close()
		if request.Reject([]byte("the listener cannot accept")) != nil {
			return nil, nil
		}
		if errors.Is(err, dat.ErrInsufficientResources) {
			err = &socketError{syscall.ENOBUFS, err}
		}
		return nil, err
	}
	return start(link, peer, asked.Local, asked.Remote, l.config, false), nil
}

func (l *listener) Accept() (net.Conn, error) {
	next, serving := <-l.arrivals
	switch {
	case l.closed.Load():
		next.discard()
		return nil, l.opError("accept", net.ErrClosed)
	case !serving:
		return nil, l.opError("accept", l.err)
	case next.err != nil:
		return nil, l.opError("accept", next.err)
	}
	return next.conn, nil
}

// Close resets the connections that Accept has not returned.
func (l *listener) Close() error {
	if l.closed.Swap(true) {
		return l.opError("close", net.ErrClosed)
	}
	l.stop()
	for next := range l.arrivals {
		next.discard()
	}
	return nil
}

func (a arrival) discard() {
	if a.conn != nil {
		a.conn.abort(net.ErrClosed)
	}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.point.Addr()) }

func (l *listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Addr: l.Addr(), Err: err}
}
