package ep

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/reservation"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/workq"
)

const (
	defaultRedirects = 4
	maxRedirects     = 64
)

// ConnectOptions hold the settings of one outgoing attempt.
type ConnectOptions struct {
	// Timeout bounds the whole attempt, redirects included; two minutes by default,
	// and no bound if negative. The device may give up sooner.
	Timeout time.Duration
	// PrivateData goes to the peer's application. Its limit is in the adapter's
	// attributes.
	PrivateData []byte
	Transport   dat.TransportOptions

	// MaxRedirects is how many redirects are followed: 4 by default, or [dat.None].
	MaxRedirects int
	// RedirectWithin, unless it is empty, lists the networks that a redirect may
	// lead to. One that is not followed ends the attempt as [dat.NonPeerRejected].
	RedirectWithin []netip.Prefix
}

// AcceptOptions hold the settings for accepting one request. They are as in
// [ConnectOptions].
type AcceptOptions struct {
	Timeout     time.Duration
	PrivateData []byte
	Transport   dat.TransportOptions
}

// Connect starts to connect an unconnected endpoint, and does not block. Unless
// the call fails, the connection EVD gets [dat.Established] or a final event that
// says why not.
func (e *EP) Connect(addr netip.Addr, qualifier dat.Qualifier, options ConnectOptions) error {
	return e.connect("ep.Connect", netip.AddrPortFrom(addr.Unmap(), qualifier.Port()), options)
}

// DupConnect is [EP.Connect] to the place that like is connected to.
func (e *EP) DupConnect(like dat.EP, options ConnectOptions) error {
	const op = "ep.DupConnect"
	inner, ok := handle.Inner[*endpoint](like)
	if !ok {
		return daterr.Refuse(op, dat.ErrInvalidHandle, "the endpoint to copy is nil")
	}
	to, err := (*EP)(inner).destination(op)
	if err != nil {
		return err
	}
	return e.connect(op, to, options)
}

func (e *EP) destination(op string) (netip.AddrPort, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expect(op, dat.StateConnected); err != nil {
		return netip.AddrPort{}, err
	}
	if !e.latest.active {
		return netip.AddrPort{}, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint to copy accepted its connection, so its peer has no qualifier")
	}
	_, remote := e.latest.conn.Addrs()
	return remote, nil
}

func (e *EP) connect(op string, to netip.AddrPort, options ConnectOptions) error {
	if e.member.Closed() {
		return daterr.Closed(op)
	}
	if err := daterr.CheckDestination(op, to.Addr()); err != nil {
		return err
	}
	if to.Port() == 0 {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "qualifier 0 names no service")
	}
	hops, err := daterr.CountOrNone(op, "MaxRedirects", options.MaxRedirects, defaultRedirects, maxRedirects)
	if err != nil {
		return err
	}
	terms, err := e.newTerms(op, AcceptOptions{options.Timeout, options.PrivateData, options.Transport}, e.adapter.Attr.MaxConnectData)
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expect(op, dat.StateUnconnected); err != nil {
		return err
	}
	a, err := e.newAttempt(op, &terms)
	if err != nil {
		return err
	}
	a.active = true
	e.begin(a, e.adapter.CM.NewConn(a), dat.StateActivePending)
	a.conn.Connect(to, terms, spi.RedirectPolicy{MaxHops: hops, Within: slices.Clone(options.RedirectWithin)})
	return nil
}

// Accept answers a connection request with this endpoint, and does not block.
// Unless the call fails, which leaves the request as it was, the connection EVD
// gets [dat.Established] or [dat.AcceptCompletionError]. The endpoint must be
// unconnected, or the one that the request names.
func (e *EP) Accept(request dat.CR, options AcceptOptions) error {
	const op = "ep.Accept"
	ticket, ok := handle.Inner[*reservation.Ticket](request)
	if !ok || ticket.Adapter != e.adapter {
		return daterr.Refuse(op, dat.ErrInvalidHandle, "the request is nil or belongs to another adapter")
	}
	terms, err := e.newTerms(op, options, e.adapter.Attr.MaxAcceptData)
	if err != nil {
		return err
	}
	if !ticket.Request.Pending() {
		return daterr.Wrap(op, daterr.ErrAnswered)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch ticket.Reservation {
	case nil:
		err = e.expect(op, dat.StateUnconnected)
	case e.reservation:
		err = e.expect(op, dat.StatePassivePending, dat.StateTentativePending)
	default:
		err = daterr.Refuse(op, dat.ErrInvalidParameter, "the request must be accepted by the endpoint that it names")
	}
	if err != nil {
		return err
	}
	a, err := e.newAttempt(op, &terms)
	if err != nil {
		return err
	}
	conn, err := ticket.Request.Claim(a)
	if err != nil {
		a.closeLink(workq.KeepReceives)
		return daterr.Wrap(op, err)
	}
	ticket.Reservation.End()
	e.begin(a, conn, dat.StateCompletionPending)
	conn.Accept(terms)
	return nil
}

// Disconnect ends the connection, or cancels the attempt at one, and does not
// block. [dat.Disconnected] follows in bounded time, whether or not the peer
// answers, unless a fault comes first.
//
// [dat.Graceful] takes no more requests, and first delivers those that are
// posted, for as long as the peer will take them. [dat.Abrupt] flushes them, and can
// cut a graceful disconnect short. On a disconnected endpoint the call does nothing,
// so both sides may make it.
func (e *EP) Disconnect(flags dat.CloseFlags) error {
	const op = "ep.Disconnect"
	if flags != dat.Abrupt && flags != dat.Graceful {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "unknown flags %v", flags)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	err := e.expect(op, dat.StateActivePending, dat.StateCompletionPending, dat.StateConnected, dat.StateDisconnectPending, dat.StateDisconnected)
	if err != nil || e.state == dat.StateDisconnected {
		return err
	}
	if e.state == dat.StateConnected {
		e.state = dat.StateDisconnectPending
	}
	e.latest.conn.Disconnect(flags)
	return nil
}

// WaitTimewait blocks until the latest attempt has ended and left timewait, the
// time for which InfiniBand and RoCE let stray packets die out, and returns when
// it did. On iWARP, and for an attempt that never connected, that is when it
// ended. No other call needs this one first. It fails as [evd.EVD.Wait] does.
func (e *EP) WaitTimewait(ctx context.Context) (time.Time, error) {
	const op = "ep.WaitTimewait"
	e.mu.Lock()
	a, closed := e.latest, e.member.Closed()
	e.mu.Unlock()
	switch {
	case closed:
		return time.Time{}, daterr.Closed(op)
	case a == nil:
		return time.Time{}, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint has never connected")
	}
	select {
	case <-a.released:
	case <-ctx.Done():
		return time.Time{}, daterr.Wrap(op, ctx.Err())
	}
	if a.releasedAt.IsZero() {
		return time.Time{}, daterr.Refuse(op, dat.ErrAbort, "the endpoint was closed")
	}
	return a.releasedAt, nil
}
