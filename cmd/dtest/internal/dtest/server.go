package dtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// backlog is how many requests may wait, and so the largest --batch.
const backlog = 1024

type server struct {
	*end
	requests *cli.Waiter
}

// connectRequest is a request from some dtest.
type connectRequest struct {
	request dat.CR
	from    netip.AddrPort
	terms   terms // zero for C
	plan    plan
	// disagreement says why there is no plan.
	disagreement error
}

// runServer serves one client, or with --stay all that come, whose reports it
// then publishes itself. It calls ready with the side channel's address.
func runServer(ctx context.Context, e *end, ready func(netip.AddrPort)) error {
	s := &server{end: e}
	var err error
	// These last as long as the adapter, whose closing frees them.
	s.requests, _, err = e.newWaiter(2*maxConnections + backlog)
	if err != nil {
		return err
	}
	defer s.requests.Stop()
	point, err := s.listen()
	if err != nil {
		return fmt.Errorf("%w (--qualifier chooses another)", err)
	}
	g := greeting{adapter: s.report.Adapter, addr: s.adapter.Addr(), fromGo: true, qualifier: point.Qualifier()}
	if s.peerAdapter != "" {
		g.adapter = s.peerAdapter
	}
	// A fabric's side channel may come by another network. An embedded device keeps to its address.
	var host string
	if g.addr.IsUnspecified() {
		g.addr = netip.Addr{}
	} else if cli.IsEmbedded(s.adapter) {
		host = g.addr.String()
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(s.port)))
	if err != nil {
		return fmt.Errorf("opening the side channel: %w (--port chooses another)", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	greeted := make(chan error, 1)
	go func() {
		defer cancel()
		greeted <- greet(listener, g)
	}()

	at := listener.Addr().(*net.TCPAddr).AddrPort()
	s.sayf("Server ready: port %d, qualifier %d", at.Port(), g.qualifier)
	s.sayf(cWaiting)
	ready(at)
	if s.stay {
		err = s.serveAll(ctx)
	} else {
		err = s.serveOne(ctx)
	}
	listener.Close()
	return firstError(<-greeted, err)
}

// listen makes do without C's qualifier, which any outgoing connection may have
// been given as its port. The greeting tells a Go client.
func (s *server) listen() (*ia.ServicePoint, error) {
	options := ia.ListenOptions{Backlog: backlog}
	point, err := s.adapter.Listen(dat.Qualifier(s.qualifier), s.requests.EVD, options)
	if s.ownQualifier || !errors.Is(err, dat.ErrQualifierInUse) {
		return point, err
	}
	s.console.Warnf("qualifier %d is in use: taking another, which a C client cannot find", s.qualifier)
	return s.adapter.Listen(dat.AnyQualifier, s.requests.EVD, options)
}

func (s *server) serveOne(ctx context.Context) error {
	v, err := s.next(ctx)
	if err != nil {
		return err
	}
	return s.serve(ctx, v)
}

// serveAll takes an interrupt between clients as its proper end.
func (s *server) serveAll(ctx context.Context) error {
	for runs, failures := 0, 0; ; runs++ {
		v, err := s.next(ctx)
		switch {
		case ctx.Err() != nil && failures > 0:
			return cli.EarlierFailure(fmt.Sprintf("%d of %d runs failed", failures, runs))
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		s.report = &report{Role: roleServer, Adapter: s.report.Adapter}
		if err := s.report.publish(s.console, s.options, s.serve(ctx, v)); err != nil {
			if ctx.Err() != nil {
				return err
			}
			failures++
			s.console.Warnf("client %v: %v", v.from, err)
		}
	}
}

// next waits for a client.
func (s *server) next(ctx context.Context) (connectRequest, error) {
	// Polling is for the run: an idle server should not keep a core busy.
	idle := cli.Waiter{EVD: s.requests.EVD, Timeout: s.idleTimeout}
	defer idle.Stop()
	for {
		event, err := idle.Expect(ctx, dat.ConnectionRequest)
		if err != nil {
			return connectRequest{}, err
		}
		if v, ok := s.identify(event); ok {
			return v, nil
		}
	}
}

// identify reads a request, and rejects it unless it comes from a dtest.
func (s *server) identify(event dat.Event) (connectRequest, bool) {
	param, err := event.CR.Query()
	v := connectRequest{request: event.CR, from: param.Remote}
	if bytes.HasPrefix(event.PrivateData, cRequest) {
		v.plan = cPlan(s.own, s.iWARP)
		v.disagreement = v.plan.checkSteps(v.plan.size)
	} else if err == nil {
		v.terms, err = parseTerms(event.PrivateData)
		v.plan, v.disagreement = goPlan(s.own, v.terms)
	}
	if err != nil {
		s.console.Warnf("rejected a request from %v: %v", v.from, err)
		s.refuse(v, nil)
	}
	return v, err == nil
}

func (s *server) refuse(v connectRequest, reason []byte) {
	err := v.request.Reject(reason)
	if err != nil && !errors.Is(err, dat.ErrInvalidHandle) {
		s.console.Warnf("rejecting %v: %v", v.from, err)
	}
}

func (s *server) accept(endpoint *ep.EP, v connectRequest) error {
	answer := cAnswer
	if v.plan.goPeer {
		answer = s.own.encode()
	}
	return endpoint.Accept(v.request, ep.AcceptOptions{Timeout: s.Timeout, PrivateData: answer})
}

func (s *server) serve(ctx context.Context, v connectRequest) (err error) {
	// If the run ends before the accept, the client learns of it. These terms let
	// it work out a disagreement for itself.
	defer s.refuse(v, s.own.encode())
	s.report.Peer = v.from.String()
	if v.disagreement != nil {
		return v.disagreement
	}
	if err := pause(ctx, s.acceptDelay); err != nil {
		return err
	}
	if v.plan.mode() == modeConnections {
		s.announcePeer(v.plan.goPeer)
		return s.serveConnections(ctx, v)
	}

	l, err := newLink(s.end)
	if err != nil {
		return err
	}
	defer func() { err = firstError(err, l.close()) }()
	defer s.observer.Show(s.adapter, l.endpoint)
	l.plan = v.plan
	if err := s.accept(l.endpoint, v); err != nil {
		return err
	}
	if _, err := l.waiter.Expect(ctx, dat.Established); err != nil {
		return fmt.Errorf("accepting %v: %w", v.from, err)
	}
	s.announcePeer(l.goPeer)
	return l.transfer(ctx)
}
