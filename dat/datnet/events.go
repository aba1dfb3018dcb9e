package datnet

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/udapl/udapl/dat"
)

// start makes a connection of a link whose peer has said hello. The connection's
// keeper owns the link from now on.
func start(l *link, peer hello, local, remote netip.AddrPort, config Config, dialled bool) *Conn {
	l.peerRing = peer.ring
	c := &Conn{
		link: l, local: net.TCPAddrFromAddrPort(local), remote: net.TCPAddrFromAddrPort(remote),
		closeTimeout: config.CloseTimeout, released: make(chan struct{}),
		flow: newFlow(min(config.Window, peer.ring.Length), dialled),
	}
	c.watch.changed.L, c.watch.bell = &c.mu, make(chan struct{}, 1)
	c.flush()
	go c.keep()
	return c
}

// apply acts on the events of one wait.
func (c *Conn) apply(events []dat.Event) {
	for i := 0; i < len(events) && c.err == nil; i++ {
		if err := c.handle(&events[i]); err != nil {
			c.end(err)
		}
	}
	c.flush()
	if c.flow.parted() {
		c.end(net.ErrClosed)
	}
}

// handle returns an error to end the connection.
func (c *Conn) handle(event *dat.Event) error {
	switch {
	case event.Number.Final():
		return finalError(event)
	case event.Number != dat.DTOCompletion:
		// Established, or a wake-up.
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

// flush sends a status if one is due. If one cannot go yet, it goes after the
// event that allows it.
func (c *Conn) flush() {
	if c.err == nil && c.flow.due() {
		c.checkPost(c.link.postStatus(&c.flow))
		c.flow.send()
	}
}

// checkPost ends the connection after a failed post. If it is ending already, the
// queued events still hold the last statuses, and the true cause.
func (c *Conn) checkPost(err error) {
	if err != nil && !errors.Is(err, dat.ErrDisconnected) {
		c.end(&socketError{syscall.ECONNABORTED, err})
	}
}

// end keeps the first cause, and has the keeper free the link.
func (c *Conn) end(cause error) {
	if c.err == nil {
		c.err = cause
		c.nudge()
		c.rouseKeeper()
	}
}

// abort is end for a caller without the lock. It returns once the link is freed.
func (c *Conn) abort(cause error) {
	c.mu.Lock()
	c.end(cause)
	c.mu.Unlock()
	<-c.released
}
