package openibcma

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// This file has the conditions and actions of the active side, up to its connection.

const (
	maxRedials   = 8
	firstBackoff = 10 * time.Millisecond // doubled each time, for 2.5 s in all
)

// dialState is the active side's progress towards a connection.
type dialState struct {
	retries int // of the present resolution
	redials int // new requests to the same place
	hops    int // redirects followed
	policy  spi.RedirectPolicy

	// The latest redirect, and the rejection that brought it.
	redirect  *dat.Redirect
	rejection *input
}

// dial starts on a request. Neither an identifier nor a queue pair can serve a second one.
func dial(c *conn, _ *input) *input {
	c.destroyID()
	c.postponed, c.dial.retries = nil, 0
	if loss := c.m.lost(); loss != nil {
		return fromEvent(*loss)
	}
	qp, err := c.owner.NewQP()
	if err != nil {
		return happened(callFailed, err)
	}
	id, err := c.m.dev.CreateID()
	if err != nil {
		return happened(callFailed, err)
	}
	c.m.route(c, id, qp)
	return c.resolve()
}

func beginRoute(c *conn, _ *input) *input {
	c.local, c.dial.retries = c.id.LocalAddr(), 0
	return c.resolve()
}

// resolve makes one try at the address or the route.
func (c *conn) resolve() *input {
	config := &c.m.config
	if c.phase == resolvingAddr {
		return failure(addrError, c.id.ResolveAddr(c.remote, config.AddrTimeout))
	}
	err := c.id.ResolveRoute(c.dial.path(), c.terms.TOS, config.RouteTimeout)
	if errors.Is(err, errors.ErrUnsupported) && c.dial.redirect != nil {
		return happened(redirectRefused, fmt.Errorf("the redirect cannot be followed: %w", err))
	}
	return failure(routeError, err)
}

// mayRetryNow holds for a try that has taken its time, which a failed call has not.
func mayRetryNow(c *conn, in *input) bool {
	return c.hasRetries() && timedOut(c, in) && in.ID != nil
}

func mayRetryLater(c *conn, in *input) bool {
	return c.hasRetries() && (timedOut(c, in) || busy(c, in))
}

func (c *conn) hasRetries() bool {
	if c.phase == resolvingAddr {
		return c.dial.retries < c.m.config.AddrRetries
	}
	return c.dial.retries < c.m.config.RouteRetries
}

func retry(c *conn, _ *input) *input {
	c.dial.retries++
	return c.resolve()
}

func sendRequest(c *conn, _ *input) *input {
	if c.dial.path().GID != [16]byte{} {
		c.remote = cmp.Or(c.id.RemoteAddr(), c.remote) // on RoCE a GID is an address
	}
	return failure(callFailed, c.id.Connect(c.qp, c.terms.ConnParam))
}

// localPortTaken can hold on iWARP, which shares its ports with TCP, while the CM picks one
// without asking TCP: it may be in use, or in TIME_WAIT towards this very peer. Another
// identifier gets another port.
func localPortTaken(c *conn, in *input) bool {
	return addrInUse(c, in) && c.dial.redials < maxRedials
}

// staleQueuePair holds if the peer still knows this queue pair's number from an earlier
// connection. A new queue pair may well get the same number, hence the backoff.
func staleQueuePair(c *conn, in *input) bool {
	return in.Reason == device.RejectStale && c.dial.redials < maxRedials
}

func backoffPeriod(c *conn) time.Duration { return firstBackoff << c.dial.redials }

func redial(c *conn, in *input) *input {
	c.dial.redials++
	return dial(c, in)
}

func byApplication(_ *conn, in *input) bool { return applicationWord.starts(in.PrivateData) }
func byFullBacklog(_ *conn, in *input) bool { return backlogWord.starts(in.PrivateData) }

// takeReply establishes the connection on the terms of the acceptor's reply.
func takeReply(c *conn, in *input) *input {
	c.terms.ReadsOut = min(c.terms.ReadsOut, in.ReadsOut)
	c.local = cmp.Or(c.id.LocalAddr(), c.local)
	return c.reportEstablished(in.PrivateData)
}
