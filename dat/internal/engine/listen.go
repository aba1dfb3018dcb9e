package engine

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

const (
	// costlyBacklog is the backlog of connections that take their memory in advance.
	costlyBacklog = 16
	// minWaiting is how many requests may wait beyond the backlog, at the least.
	minWaiting = 1024
	// confirmTimeout is how long a dialler may take to confirm, on any device.
	confirmTimeout = 30 * time.Second
)

// Offer is how a service would answer a request.
type Offer struct {
	// Open makes the connection, which has yet to take the peer's hello.
	Open func(context.Context, *Engine) (*Conn, error)
	// Costly means that it takes much memory before any traffic.
	Costly bool
}

// Listener makes connections ahead of Accept, as a kernel does. Each holds a place
// in the backlog until Accept has returned it and its peer has confirmed it. Further
// requests wait at the service point, where they hold no buffers.
type Listener struct {
	engine   *Engine
	settings Settings
	// screen reads a request's private data. Its error is the reason for a refusal.
	screen func(hello []byte) (Offer, error)
	events *evd.EVD
	point  *ia.ServicePoint

	stop     context.CancelCauseFunc
	closed   atomic.Bool
	arrivals chan arrival // closed when serve has freed everything
	err      error        // why it did
}

type request struct {
	dat.CR
	dat.CRParam
	Offer
}

type arrival struct {
	conn     *Conn
	accepted func()
}

// Listen listens on a port of the adapter's address. An error is a *net.OpError.
func Listen(adapter *ia.IA, service Service, port uint16, settings Settings, screen func(hello []byte) (Offer, error)) (*Listener, error) {
	e, err := Acquire(adapter, service)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: Network, Err: err}
	}
	l := &Listener{engine: e, settings: settings, screen: screen, arrivals: make(chan arrival, settings.Backlog+costlyBacklog)}
	if err := l.open(port); err != nil {
		e.Release()
		addr := net.TCPAddrFromAddrPort(netip.AddrPortFrom(adapter.Addr(), port))
		return nil, &net.OpError{Op: "listen", Net: Network, Addr: addr, Err: WithErrno(err)}
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancelCause(context.Background())
	go l.serve(ctx)
	return l, nil
}

func (l *Listener) maxWaiting() int { return max(l.settings.Backlog, minWaiting) }

func (l *Listener) open(port uint16) (err error) {
	l.events, err = evd.New(l.engine.Adapter, evd.Config{Length: l.maxWaiting(), Streams: dat.StreamCR})
	if err != nil {
		return err
	}
	err = l.checkTransport()
	if err == nil {
		l.point, err = l.engine.Adapter.Listen(dat.Qualifier(port), l.events, ia.ListenOptions{})
	}
	if err != nil {
		l.events.Close()
	}
	return err
}

// checkTransport has an endpoint judge the options, by a connect that cannot start
// because the endpoint has no EVD.
func (l *Listener) checkTransport() error {
	endpoint, err := ep.New(l.engine.Zone, ep.Config{})
	if err != nil {
		return err
	}
	defer endpoint.Close()
	err = endpoint.Connect(netip.IPv6Loopback(), 1, ep.ConnectOptions{Transport: l.settings.Transport})
	if errors.Is(err, dat.ErrInvalidParameter) || errors.Is(err, dat.ErrModelNotSupported) {
		return err
	}
	return nil
}

// serve answers requests. The costly ones queue apart, so that they delay no other.
func (l *Listener) serve(ctx context.Context) {
	defer close(l.arrivals)
	defer l.events.Close()
	defer l.point.Close()
	var answering sync.WaitGroup
	defer answering.Wait()
	defer l.stop(nil)

	costly := make(chan *request, l.maxWaiting())
	defer close(costly)
	answering.Go(func() {
		places := make(chan struct{}, min(l.settings.Backlog, costlyBacklog))
		for r := range costly {
			l.admit(ctx, r, places)
		}
	})
	for places := make(chan struct{}, l.settings.Backlog); ; {
		event, err := l.events.Wait(ctx)
		if err != nil || event.Number != dat.ConnectionRequest {
			l.err = &Error{syscall.ECONNABORTED, cmp.Or(context.Cause(ctx), err, event.Err, errors.New(event.Number.String()))}
			return
		}
		switch r := l.read(event.CR); {
		case r == nil:
		case r.Costly:
			costly <- r
		default:
			l.admit(ctx, r, places)
		}
	}
}

// read returns nil for a request that it has refused. Here and below, to reject
// fails only when the request has gone, and that is as good.
func (l *Listener) read(cr dat.CR) *request {
	param, err := cr.Query()
	if err != nil {
		return nil
	}
	offer, err := l.screen(param.PrivateData)
	if err != nil {
		_ = cr.Reject([]byte(err.Error()))
		return nil
	}
	return &request{cr, param, offer}
}

// admit waits for a place in the backlog, and answers. It does not wait for the peer,
// so a slow one delays no other. A shortage, or a fault of the peer's, costs this request
// alone. Any other failure would refuse every peer unseen, so it ends the listener.
func (l *Listener) admit(ctx context.Context, r *request, places chan struct{}) {
	select {
	case places <- struct{}{}:
	case <-ctx.Done():
		return
	}
	c, err := r.Open(ctx, l.engine)
	if err != nil {
		_ = r.Reject([]byte("the listener is out of resources"))
		<-places
		return
	}
	var steps atomic.Int32
	step := func() {
		if steps.Add(1) == 2 {
			<-places
		}
	}
	if err := c.accept(r, l.settings.Transport, step); err != nil {
		c.Abort()
		step()
		pending := r.Reject([]byte("the listener cannot accept")) == nil
		if pending && !errors.Is(err, dat.ErrInsufficientResources) && !errors.Is(err, syscall.EPROTO) {
			l.stop(err)
		}
		return
	}
	l.arrivals <- arrival{c, step}
}

// accept takes the lock.
func (c *Conn) accept(r *request, transport dat.TransportOptions, handshakeOver func()) error {
	c.Lock()
	defer c.Unlock()
	if c.Err != nil {
		handshakeOver()
		return c.Err
	}
	c.Local, c.Remote, c.handshakeOver = r.Local, r.Remote, handshakeOver
	if err := c.Protocol.TakeHello(r.PrivateData); err != nil {
		return err
	}
	return c.Endpoint.Accept(r.CR, ep.AcceptOptions{Timeout: confirmTimeout, PrivateData: c.Protocol.Hello(), Transport: transport})
}

// Accept returns the next connection, which its peer may have yet to confirm.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	select {
	case <-ctx.Done():
		return nil, l.opError("accept", ctx.Err())
	case next, serving := <-l.arrivals:
		if !serving && l.closed.Load() {
			return nil, l.opError("accept", net.ErrClosed)
		}
		if !serving {
			return nil, l.opError("accept", l.err)
		}
		next.accepted()
		if l.closed.Load() {
			next.conn.Abort()
			return nil, l.opError("accept", net.ErrClosed)
		}
		return next.conn, nil
	}
}

// Close resets the connections that Accept has not returned.
func (l *Listener) Close() error {
	if l.closed.Swap(true) {
		return l.opError("close", net.ErrClosed)
	}
	l.stop(nil)
	for next := range l.arrivals {
		next.conn.Abort()
	}
	l.engine.Release()
	return nil
}

// Addr returns the adapter's address and the port, as a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.point.Addr()) }

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: Network, Addr: l.Addr(), Err: err}
}
