package dtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// eventGrace lets a connect's own timeout come first, so that it has its DAT event.
const eventGrace = 5 * time.Second

type client struct {
	*end
	server  greeting
	greeted bool
}

func runClient(ctx context.Context, e *end) (err error) {
	c := &client{end: e}
	c.own.client = rand.Uint32()
	deadline := time.Now().Add(c.Timeout)
	silence := c.findServer(ctx)
	if !c.server.addr.IsValid() {
		return silence
	}
	c.report.Peer = netip.AddrPortFrom(c.server.addr, c.server.qualifier.Port()).String()

	l, err := c.connect(ctx, deadline)
	if err != nil {
		c.observer.Show(c.adapter)
		failure, isEvent := errors.AsType[*cli.EventError](err)
		switch {
		case isEvent && failure.Event.Number == dat.PeerRejected:
			// The server was reached, so neither hint applies.
		case silence != nil:
			err = fmt.Errorf("%w; %w", err, silence)
		case isEvent && c.server.adapter != c.report.Adapter:
			err = fmt.Errorf("%w (the server names the adapter %q, and this side has %q)", err, c.server.adapter, c.report.Adapter)
		}
		return fmt.Errorf("connecting to %s: %w", c.report.Peer, err)
	}
	defer func() { err = firstError(err, l.close()) }()
	c.announcePeer(l.goPeer)
	if l.mode() == modeConnections {
		return c.measureConnections(ctx, l)
	}
	defer c.observer.Show(c.adapter, l.endpoint)
	return l.transfer(ctx)
}

// findServer sets c.server. If the side channel is silent it returns why, but still
// sets an address where there is one to try: the connection may well work behind
// a firewall, and otherwise its event says more.
func (c *client) findServer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout/2)
	defer cancel()
	addrs, err := cli.LookupHost(ctx, c.host)
	if err != nil {
		return err
	}
	addrs, err = cli.WithZones(addrs, c.adapter.Addr())
	if err != nil {
		return err
	}
	g, err := fetchGreeting(ctx, addrs, c.port)
	c.greeted = err == nil
	if c.greeted {
		c.tracef("the server has the adapter %q at %v", g.adapter, g.addr)
	} else {
		err = fmt.Errorf("no server answers on the side channel (is dtest -s running there?): %w", err)
		if c.qualifier == 0 || errors.Is(err, errNotDtest) {
			return err
		}
		// C listens only once it has greeted, so whoever accepts now is not C.
		g.addr, g.fromGo = addrs[0], true
	}
	if c.ownQualifier || !c.greeted {
		g.qualifier = dat.Qualifier(c.qualifier)
	}
	if g.addr.Is6() && g.addr.IsLinkLocalUnicast() && g.addr.Zone() == "" {
		g.addr = g.addr.WithZone(cmp.Or(c.adapter.Addr().Zone(), addrs[0].Zone()))
	}
	c.server = g
	return err
}

func (c *client) request() []byte {
	if c.server.fromGo {
		return c.own.encode()
	}
	return cRequest
}

// connect returns an established link with its plan.
func (c *client) connect(ctx context.Context, deadline time.Time) (*link, error) {
	for start := time.Now(); ; {
		l, err := newLink(c.end)
		if err != nil {
			return nil, err
		}
		event, err := c.attempt(ctx, l, deadline)
		if err == nil {
			return l, nil
		}
		_ = l.close() // the attempt's failure is the one to report
		// C starts to listen only after its greeting.
		early := event.Number == dat.NonPeerRejected && c.greeted && !c.server.fromGo
		if !early || time.Since(start) > startUpGrace || time.Until(deadline) < 2*retryEvery {
			return nil, err
		}
		if pause(ctx, retryEvery) != nil {
			return nil, err
		}
	}
}

func (c *client) attempt(ctx context.Context, l *link, deadline time.Time) (dat.Event, error) {
	defer c.report.timeCall("connect")()
	timeout := max(time.Until(deadline), time.Millisecond)
	if err := l.endpoint.Connect(c.server.addr, c.server.qualifier, ep.ConnectOptions{Timeout: timeout, PrivateData: c.request()}); err != nil {
		return dat.Event{}, err
	}
	l.waiter.SetTimeout(timeout + eventGrace)
	defer l.waiter.SetTimeout(c.Timeout)
	event, err := l.waiter.Expect(ctx, dat.Established)
	peer, notGo := parseTerms(event.PrivateData)
	switch {
	case event.Number == dat.PeerRejected && notGo == nil:
		if _, disagreement := agree(c.own, peer); disagreement != nil {
			err = fmt.Errorf("%w: %w", disagreement, err)
		}
	case err != nil:
	case !c.server.fromGo && bytes.HasPrefix(event.PrivateData, cAnswer):
		l.plan = cPlan(c.own, c.iWARP)
		err = l.checkSteps(l.size)
	case notGo != nil:
		err = notGo
	default:
		l.plan, err = goPlan(c.own, peer)
	}
	return event, err
}
