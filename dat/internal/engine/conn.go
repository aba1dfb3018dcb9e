package engine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// Protocol is what a connection speaks. Its methods are called with the connection
// locked, and do not block.
type Protocol interface {
	// Hello returns this end's private data, and TakeHello takes the peer's.
	Hello() []byte
	TakeHello(data []byte) error
	// Complete takes a successful completion. An error ends the connection.
	Complete(event *dat.Event) error
	// Flush follows each run of events. It posts what is due, and wakes the calls
	// that can go on.
	Flush()
	// Ended says that the endpoint is closed, so that its memory is free again.
	Ended()
	// Discard frees what has arrived and will never be read. It comes last.
	Discard()

	// Shut begins to close. Closing then waits until Sent, and until the peer's
	// machine acknowledges it all or Confirmed says that it need not.
	Shut()
	// Sent reports whether the last request has completed.
	Sent() bool
	// Confirmed reports whether the peer has all that was written, or wants no more.
	Confirmed() bool
}

// Conn is an endpoint on an engine. Its lock guards its protocol too, and its
// methods need that lock unless they say otherwise.
type Conn struct {
	sync.Mutex
	Engine   *Engine
	Endpoint *ep.EP
	Protocol Protocol

	Local, Remote netip.AddrPort
	Dialled       bool
	Established   bool
	// Err says why the connection ended, if it has.
	Err error
	// Readable is for calls that await input, and Writable for any other progress.
	Readable, Writable Cond

	dispatcher  *dispatcher
	idleWaiters []*waiter
	// handshakeOver, if set, is called once: when it is established, or ends first.
	handshakeOver func()
}

// NewConn makes an unconnected endpoint in zone, with the protocol that speak returns.
// It holds the engine until [Conn.Abort] or [Conn.Close].
func (e *Engine) NewConn(zone *ia.PZ, config ep.Config, speak func(*Conn) Protocol) (*Conn, error) {
	c := &Conn{Engine: e}
	c.Protocol = speak(c)
	c.Lock()
	defer c.Unlock()
	var err error
	c.dispatcher, err = e.join(c)
	if err != nil {
		return nil, err
	}
	config.EVD, config.MaxRecvSegments, config.MaxRequestSegments = c.dispatcher.events, 1, 1
	c.Endpoint, err = ep.New(zone, config)
	if err != nil {
		c.Err = err
		c.dispatcher.remove(c)
		return nil, err
	}
	c.Endpoint.SetConsumerContext(c)
	e.retain()
	return c, nil
}

// handle takes the lock, and acts on a run of the connection's events.
func (c *Conn) handle(events []dat.Event) {
	c.Lock()
	defer c.Unlock()
	for i := 0; i < len(events) && c.Err == nil; i++ {
		if err := c.handleOne(&events[i]); err != nil {
			c.End(err)
		}
	}
	if c.Err == nil {
		c.Protocol.Flush()
	}
}

func (c *Conn) handleOne(event *dat.Event) error {
	switch {
	case event.Number.Final():
		return finalError(event)
	case event.Err != nil:
		return nil // the final event follows, with the cause
	case event.Number == dat.DTOCompletion:
		return c.Protocol.Complete(event)
	case event.Number != dat.Established:
		return nil
	}
	if c.Dialled {
		if err := c.Protocol.TakeHello(event.PrivateData); err != nil {
			return err
		}
		ends, err := c.Endpoint.Query()
		if err != nil {
			return &Error{syscall.ECONNABORTED, err}
		}
		c.Local, c.Remote = ends.Local, ends.Remote
	}
	c.Established = true
	c.endHandshake()
	c.Wake(&c.Writable)
	return nil
}

func (c *Conn) endHandshake() {
	if c.handshakeOver != nil {
		c.handshakeOver()
		c.handshakeOver = nil
	}
}

// CheckPost ends the connection after a failed post. If it is ending already, the
// queued events still hold the last messages, and the true cause.
func (c *Conn) CheckPost(err error) {
	if err != nil && !errors.Is(err, dat.ErrDisconnected) {
		c.End(&Error{syscall.ECONNABORTED, err})
	}
}

// End closes the endpoint at once, and keeps the first cause.
func (c *Conn) End(cause error) {
	if c.Err != nil {
		return
	}
	c.Err = cause
	c.Endpoint.Close() // which fails only if the adapter has closed it
	c.dispatcher.remove(c)
	c.endHandshake()
	c.Protocol.Ended()
	c.Wake(&c.Readable)
	c.Wake(&c.Writable)
}

// Abort ends and frees a connection that the program never had. It takes the lock.
func (c *Conn) Abort() {
	c.Lock()
	c.End(net.ErrClosed)
	c.Protocol.Discard()
	c.Unlock()
	c.Engine.Release()
}

// Cond is a condition that calls wait for. The zero value is ready.
type Cond struct{ waiters []*waiter }

// Wait lets go of the lock until cond is woken or ctx ends. The calling goroutine
// may handle events meanwhile.
func (c *Conn) Wait(ctx context.Context, cond *Cond) {
	w := c.takeWaiter()
	cond.waiters = append(cond.waiters, w)
	c.Unlock()
	c.dispatcher.wait(ctx, w)
	c.Lock()
	if i := slices.Index(cond.waiters, w); i >= 0 {
		cond.waiters = slices.Delete(cond.waiters, i, i+1)
	}
	w.woken = false
	c.idleWaiters = append(c.idleWaiters, w)
}

func (c *Conn) takeWaiter() *waiter {
	last := len(c.idleWaiters) - 1
	if last < 0 {
		return &waiter{wakeUp: make(chan struct{}, 1)}
	}
	w := c.idleWaiters[last]
	c.idleWaiters = c.idleWaiters[:last]
	return w
}

// Wake ends every wait for cond.
func (c *Conn) Wake(cond *Cond) {
	for _, w := range cond.waiters {
		c.dispatcher.wake(w)
	}
	cond.waiters = cond.waiters[:0]
}

// Poll lets go of the lock to handle the events that are ready, without blocking.
func (c *Conn) Poll() {
	c.Unlock()
	c.dispatcher.poll()
	c.Lock()
}

// Urge has events handled without delay, even if no call waits for them.
func (c *Conn) Urge() { c.dispatcher.urge() }
