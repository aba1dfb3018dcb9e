package dtest

import (
	"context"
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
)

// The connection-rate test is dtestcm's: endpoints are made beforehand, connected
// a batch at a time, all held open, and then disconnected by the client.

// pool is the endpoints of that test. They move no data.
type pool []*ep.EP

func (p *pool) grow(e *end, events *evd.EVD, size int) error {
	for len(*p) < size {
		endpoint, err := ep.New(e.zone, ep.Config{EVD: events, MaxRequests: 1, MaxRecvs: 1, MaxRequestSegments: 1, MaxRecvSegments: 1})
		if err != nil {
			return fmt.Errorf("endpoint %d of %d: %w", len(*p)+1, size, err)
		}
		*p = append(*p, endpoint)
	}
	return nil
}

func (p *pool) close() error { return closeAll(*p) }

// measureConnections is the client's side. Its first connection is not timed: it
// settles the terms, and finds the server listening.
func (c *client) measureConnections(ctx context.Context, l *link) (err error) {
	var endpoints pool
	defer func() { err = firstError(err, endpoints.close()) }()
	defer c.observer.Show(c.adapter)
	if err := endpoints.grow(c.end, l.waiter.EVD, l.connections-1); err != nil {
		return err
	}
	options := ep.ConnectOptions{Timeout: c.Timeout, PrivateData: c.request()}
	l.waiter.SetTimeout(c.Timeout + eventGrace)
	if err := c.inBatches(ctx, l.waiter, testConnect, endpoints, dat.Established, func(endpoint *ep.EP) error {
		return endpoint.Connect(c.server.addr, c.server.qualifier, options)
	}); err != nil {
		return err
	}
	disconnect := func(endpoint *ep.EP) error { return endpoint.Disconnect(dat.Abrupt) }
	if err := c.inBatches(ctx, l.waiter, testDisconnect, endpoints, dat.Disconnected, disconnect); err != nil {
		return err
	}
	if err := disconnect(l.endpoint); err != nil {
		return err
	}
	_, err = l.waiter.Expect(ctx, dat.Disconnected)
	return err
}

// inBatches times each endpoint from the start of a call to the event that answers it.
func (c *client) inBatches(ctx context.Context, waiter *cli.Waiter, name testName, endpoints pool, want dat.EventNumber, call func(*ep.EP) error) error {
	samples := newSampler(len(endpoints))
	progress := c.progress(name, len(endpoints))
	defer progress.Stop()
	pending := map[dat.EP]time.Time{}
	start := time.Now()
	for done := 0; done < len(endpoints); done += c.batch {
		for _, endpoint := range endpoints[done:min(done+c.batch, len(endpoints))] {
			pending[endpoint] = time.Now()
			if err := call(endpoint); err != nil {
				return err
			}
		}
		for len(pending) > 0 {
			event, err := waiter.Expect(ctx, want)
			began, asked := pending[event.EP]
			if err == nil && !asked {
				err = &cli.EventError{Event: event}
			}
			if err != nil {
				return fmt.Errorf("%s, after %d of %d: %w", name, samples.seen, len(endpoints), err)
			}
			samples.add(time.Since(began))
			delete(pending, event.EP)
			progress.Add(1)
		}
	}
	c.report.Tests = append(c.report.Tests, measured(name, 0, len(endpoints), time.Since(start), samples))
	return nil
}

// serveConnections is the server's side, from a client's first request.
func (s *server) serveConnections(ctx context.Context, first connectRequest) (err error) {
	var endpoints pool
	defer func() { err = firstError(err, endpoints.close()) }()
	defer s.observer.Show(s.adapter)
	total := first.plan.connections
	if err := endpoints.grow(s.end, s.requests.EVD, total); err != nil {
		return err
	}
	if err := s.accept(endpoints[0], first); err != nil {
		return err
	}
	accepted, established, ended := 1, 0, 0
	s.requests.SetTimeout(s.Timeout)
	for ended < total {
		event, err := s.requests.Next(ctx)
		switch {
		case err != nil:
		case event.Number == dat.ConnectionRequest:
			next, ok := s.identify(event)
			if ok && next.terms == first.terms && accepted < total {
				err = s.accept(endpoints[accepted], next)
				accepted++
			} else if ok {
				s.refuse(next, nil)
			}
		case event.Number == dat.Established:
			established++
		case event.Number == dat.Disconnected && event.Err == nil && accepted == total:
			ended++
		default:
			err = &cli.EventError{Event: event}
		}
		if err != nil {
			return fmt.Errorf("after %d of %d connections: %w", established, total, err)
		}
	}
	s.report.Tests = append(s.report.Tests, result{Name: testConnect, Count: established})
	return nil
}
