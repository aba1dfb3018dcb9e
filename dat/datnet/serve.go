package datnet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/udapl/udapl/dat"
)

// start makes a connection of a link whose peer has said hello. The connection's
// goroutine owns the link from now on.
func start(l *link, peer hello, local, remote netip.AddrPort, config Config, dialled bool) *Conn {
	l.peerRing = peer.ring
	ctx, stop := context.WithCancelCause(context.Background())
	c := &Conn{
		link: l, local: net.TCPAddrFromAddrPort(local), remote: net.TCPAddrFromAddrPort(remote),
		closeTimeout: config.CloseTimeout, stop: stop, released: make(chan struct{}),
		flow: newFlow(min(config.Window, peer.ring.Length), dialled),
	}
	c.reading.changed.L, c.writing.changed.L = &c.mu, &c.mu
	c.flush()
	go c.serve(ctx)
	return c
}

// serve handles the connection's events until it ends. It runs whether or not the
// application is in a call, since the peer needs its credits and its Close an answer.
func (c *Conn) serve(ctx context.Context) {
	defer close(c.released)
	defer c.link.close()
	defer c.stop(nil)
	var events [credits / 2]dat.Event
	for ended := false; !ended; {
		n, err := c.link.events.WaitBatch(ctx, events[:], 1)
		if err != nil {
			err = cmp.Or(context.Cause(ctx), error(&socketError{syscall.ECONNABORTED, err}))
		}
		c.mu.Lock()
		before := c.flow.peer
		for i := 0; i < n && err == nil; i++ {
			err = c.handle(&events[i])
		}
		if err == nil && c.flow.parted() {
			err = net.ErrClosed
		}
		c.err, ended = err, err != nil
		c.flush()
		// Waking a call for nothing would cost a small message as much as its delivery.
		ending := ended || c.flow.peer.stage != before.stage
		if ending || c.flow.peer.written != before.written {
			c.reading.changed.Broadcast()
		}
		if ending || c.flow.peer.consumed != before.consumed {
			c.writing.changed.Broadcast()
		}
		c.mu.Unlock()
	}
}

// handle returns an error to end the connection.
func (c *Conn) handle(event *dat.Event) error {
	switch {
	case event.Number.Final():
		return finalError(event)
	case event.Number == dat.Established:
	case event.Err != nil:
		// The final event follows, with the cause.
	case event.Op == dat.OpSend:
		c.flow.completed = uint64(event.Cookie)
	case event.Op == dat.OpRecv:
		s, err := parseStatus(c.link.slot(int(event.Cookie)).Bytes()[:event.Length])
		if err == nil {
			err = c.flow.receive(s)
		}
		if err == nil {
			c.checkPost(c.link.postRecv(event.Cookie))
		}
		return err
	default:
		return protocolError("the peer sent %v", event.Op)
	}
	return nil
}

// flush sends a status if one is due. If one cannot go yet, the event that
// allows it will bring serve here.
func (c *Conn) flush() {
	if c.err == nil && c.flow.due() {
		c.checkPost(c.link.postStatus(&c.flow))
		c.flow.send()
	}
}

// checkPost ends the connection after a failed post. If it is ending already, serve
// is left to find the statuses that are still queued, and the true cause.
func (c *Conn) checkPost(err error) {
	if err != nil && !errors.Is(err, dat.ErrInvalidState) {
		c.stop(&socketError{syscall.ECONNABORTED, err})
	}
}

// abort ends a connection that the application never had.
func (c *Conn) abort() {
	c.stop(net.ErrClosed)
	<-c.released
}
