package link

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// Conn is an endpoint, and what its events have said so far.
type Conn struct {
	*ep.EP
	Group *Group
	// Qualifier is that of its service point, on a server.
	Qualifier dat.Qualifier
	// Latest is the completion of the latest receive.
	Latest dat.Event
	// Fault is the first failed completion that was more than a flush, if any.
	Fault dat.Status

	index       int       // in the session
	point       io.Closer // its service point, until the request is accepted
	request     dat.CR
	established dat.Event // Established, once it has come
	final       dat.Event

	outstanding int           // requests for which a completion is due
	arrived     int           // receives that have completed, and not been awaited
	expected    []dat.Segment // the buffers of Expect
}

// NewConn adds an unconnected endpoint to the group, on the group's EVD.
func (g *Group) NewConn(config ep.Config) (*Conn, error) {
	config.EVD = g.waiter.EVD
	endpoint, err := ep.New(g.Zone, config)
	if err != nil {
		return nil, err
	}
	c := &Conn{EP: endpoint, Group: g, index: len(g.session.conns)}
	c.SetConsumerContext(c)
	g.Conns = append(g.Conns, c)
	g.session.conns = append(g.session.conns, c)
	return c, nil
}

func (c *Conn) listen(first dat.Qualifier, reserved bool) error {
	options := ia.ListenOptions{}
	if reserved {
		options.Reserved = c.EP
	}
	c.Qualifier = first + dat.Qualifier(c.index)
	point, err := c.Group.Adapter().Listen(c.Qualifier, c.Group.waiter.EVD, options)
	if err != nil {
		return err
	}
	point.SetConsumerContext(c)
	c.point = point
	return nil
}

func (c *Conn) stopListening() error {
	point := c.point
	c.point = nil
	if point == nil {
		return nil
	}
	return point.Close()
}

// note accounts for an event. The cookie of a request is how many requests its
// completion stands for; that of a receive is the length expected.
func (c *Conn) note(event *dat.Event) error {
	switch {
	case event.Number == dat.ConnectionRequest:
		if c.request != nil {
			_ = event.CR.Reject(nil) // a stranger's, which is no concern of the test
			break
		}
		c.request = event.CR
	case event.Number == dat.Established:
		c.established = *event
	case event.Number.Final():
		c.final = *event
	case event.Status != dat.StatusSuccess:
		if c.Fault == dat.StatusSuccess && event.Status != dat.StatusFlushed {
			c.Fault = event.Status
		}
	case !isReceive(event.Op):
		c.outstanding -= int(event.Cookie)
	case event.Length != int(event.Cookie):
		return fmt.Errorf("the peer sent %d bytes where %d were due", event.Length, event.Cookie)
	default:
		c.arrived++
		c.Latest = *event
	}
	return nil
}

func isReceive(op dat.Op) bool {
	return op == dat.OpRecv || op == dat.OpRecvImmediate || op == dat.OpRecvInvalidate || op == dat.OpRecvSendImmediate
}

// await takes events until done holds, or the connection has ended.
func (c *Conn) await(what string, done func() bool) error {
	for !done() {
		err := c.ending()
		if err == nil {
			_, err = c.Group.Next()
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
	return nil
}

// ending says how the connection ended, if it has.
func (c *Conn) ending() error {
	switch {
	case !c.final.Number.Final():
		return nil
	case c.Fault != dat.StatusSuccess:
		return fmt.Errorf("%w, and then %w", c.Fault, &cli.EventError{Event: c.final})
	}
	return &cli.EventError{Event: c.final}
}

// explain replaces the error of a call that came too late by the reason why the
// connection ended.
func (c *Conn) explain(err error) error {
	if errors.Is(err, dat.ErrDisconnected) {
		if _, waitErr := c.AwaitEnd(); waitErr == nil {
			return c.ending()
		}
	}
	return err
}

// Dial connects to the target's qualifier for this connection, and returns the
// acceptor's private data. The adapter's timeout applies, unless options has one.
func (c *Conn) Dial(to Target, options ep.ConnectOptions) ([]byte, error) {
	qualifier := to.First + dat.Qualifier(c.index)
	if options.Timeout == 0 {
		options.Timeout = c.Group.Adapter().Timeout
	}
	err := c.Connect(to.Addr, qualifier, options)
	if err == nil {
		err = c.awaitEstablished()
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to %v, qualifier %d: %w", to.Addr, qualifier, err)
	}
	return c.established.PrivateData, nil
}

// AwaitRequest returns the request that comes to the connection's service point.
func (c *Conn) AwaitRequest() (dat.CR, error) {
	err := c.await("the client to connect", func() bool { return c.request != nil })
	return c.request, err
}

// Answer accepts the request that comes to the connection's service point.
func (c *Conn) Answer(options ep.AcceptOptions) error {
	request, err := c.AwaitRequest()
	if err != nil {
		return err
	}
	if err := c.Admit(request, options); err != nil {
		return err
	}
	return c.stopListening()
}

// Admit accepts request, and waits until the connection is established.
func (c *Conn) Admit(request dat.CR, options ep.AcceptOptions) error {
	options.Timeout = c.Group.Adapter().Timeout
	if err := c.Accept(request, options); err != nil {
		return err
	}
	return c.awaitEstablished()
}

// awaitEstablished leaves the time limit to the attempt, whose event says more.
func (c *Conn) awaitEstablished() error {
	defer c.Group.WaitWithoutLimit()()
	for c.established.Number != dat.Established {
		if err := c.ending(); err != nil {
			return err
		}
		if _, err := c.Group.Next(); err != nil {
			return err
		}
	}
	return nil
}

// AwaitEnd returns the connection's final event.
func (c *Conn) AwaitEnd() (dat.Event, error) {
	err := c.await("the connection to end", func() bool { return c.final.Number.Final() })
	return c.final, err
}

// Watch has another goroutine call ended if the connection ends. The group is that
// goroutine's until stop returns.
func (c *Conn) Watch(ended func()) (stop func()) {
	var stopping atomic.Bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer c.Group.WaitWithoutLimit()()
		if c.await("", stopping.Load) != nil {
			ended()
		}
	})
	return func() {
		stopping.Store(true)
		_ = c.Group.waiter.EVD.PostSoftware(0) // if the EVD is closed, the wait has ended
		watcher.Wait()
	}
}
