package soft

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// socket is a TCP connection on which no call blocks. It belongs to one conn,
// whose lock guards it, and calls that conn's serve when it is ready.
type socket interface {
	// serveFrom names the poller that watches the socket from now on.
	serveFrom(*poller)
	// watch says what the conn waits for.
	watch(input, room bool) error
	// read fills first, then second. It returns 0 and nil if nothing has arrived.
	read(first, second []byte) (int, error)
	// write takes as much as fits, which may be nothing.
	write(pieces [][]byte) (int, error)
	// flushed reports whether the system has all that write took.
	flushed() bool
	// undelivered counts the bytes that write took and the peer is known to lack.
	undelivered() int
	// hungUp reports whether the peer is known to have closed, behind unread input.
	hungUp() bool
	setTOS(uint8)
	closeWrite()
	close()
}

// connState is where a connection is in its life.
//
//	dialling ──┬─► confirming ─► open ─► closing ─► closed
//	requested ─┘
//
// Any state may skip ahead.
type connState uint8

const (
	dialling   connState = iota // a goroutine connects and waits for the reply
	requested                   // the application has yet to answer
	confirming                  // the ready-to-receive message has yet to pass
	open
	closing // no new frame starts; it ends when both sides have sent everything
	closed
)

// conn is one connection and its frame engine. It outlives its ID and its queue
// pair while it lingers.
type conn struct {
	dev    *adapter
	id     *cmID
	remote netip.AddrPort

	mu    sync.Mutex // release it with unlock
	state connState
	sock  socket
	local netip.AddrPort
	qp    *queuePair
	tx    sender
	rx    receiver

	cancelDial        context.CancelFunc
	request           *wire.Handshake // until it is answered
	rtr               wire.RTR        // the agreed ready-to-receive message, if any
	reminders         int             // repeats of it that are left
	crc               bool
	readsIn, readsOut int

	wasOpen   bool
	stopped   bool // the queue pair is no longer touched, and input is discarded
	concluded bool // the last event has been raised
	clock     clock
}

// unlock acts on whatever changed under the lock. Nothing else frees a socket or
// a buffer, so a fault found deep in the engine pulls nothing from under it.
func (c *conn) unlock() {
	if c.state == open && c.rx.ended && c.tx.ended {
		c.state = closed
	}
	if c.state == closing {
		c.linger()
	}
	if c.sock != nil && c.state != closed {
		if err := c.sock.watch(!c.rx.ended && !c.rx.starved, c.tx.wantsRoom()); err != nil {
			c.lose(err)
		}
		c.watchPeer()
	}
	if c.sock != nil && c.state == closed {
		c.release()
	}
	c.mu.Unlock()
}

// serve runs the engine, and reports whether anything arrived. The caller has
// taken the lock, which serve releases.
func (c *conn) serve(input, room bool) bool {
	before := c.rx.bytes
	if input && c.state != closed {
		c.receive()
	}
	// What arrived may ask for a response, or lift a fence.
	arrived := c.rx.bytes != before
	if room || arrived && len(c.tx.backlog) == 0 {
		c.transmit()
	}
	c.unlock()
	return arrived
}

// conclude raises the connection's last event.
func (c *conn) conclude(event device.Event) {
	if !c.concluded {
		c.concluded, event.ID = true, c.id
		c.dev.events.raise(event)
	}
}

// stop parts the connection from its queue pair.
func (c *conn) stop() {
	if c.stopped {
		return
	}
	c.stopped = true
	if c.rx.starved {
		c.rx.starved = false
		c.qp.recvs.forget(c)
	}
	c.finishReceive(device.Completion{Status: device.StatusFlushed}, true)
	c.dropSends()
}

// startClosing gives the peer some time to read what is left and to close.
func (c *conn) startClosing(limit time.Duration) {
	if c.state < closing {
		c.state, c.tx.more, c.clock.output.seen = closing, false, c.delivered()
		c.setDeadline(limit)
	}
}

// linger finishes the frames that have begun, half-closes, and keeps reading to
// the end, since closing with input unread would reset what is still on its way.
func (c *conn) linger() {
	if !c.tx.ended && c.drainBacklog() && c.sock.flushed() {
		c.sock.closeWrite()
		c.tx.ended = true
	}
	if c.tx.ended && c.rx.ended {
		c.state = closed
	}
}

func (c *conn) release() {
	c.stop()
	c.clock.stop()
	c.sock.close()
	c.sock = nil
	c.tx.dropBacklog()
	c.rx.dropInput()
	c.dev.untrack(c)
}

func (c *conn) disconnect() error {
	c.mu.Lock()
	defer c.unlock()
	if c.state == requested {
		return errNotConnected
	}
	c.hangUp(c.dev.config.PeerTimeout)
	return nil
}

// hangUp begins an orderly end. Messages still arrive until the peer answers.
func (c *conn) hangUp(limit time.Duration) {
	switch c.state {
	case dialling:
		c.cancelDial()
		c.dialFailed(device.Event{Kind: device.Disconnected})
	case requested:
		c.sendRejection(nil)
	case confirming, open:
		c.tx.held = false
		c.transmit()
		if c.startClosing(limit); c.rx.starved || !c.wasOpen {
			c.stop()
		}
	}
}

// abandon ends the connection for an owner that is going away, within limit.
func (c *conn) abandon(limit time.Duration) {
	c.mu.Lock()
	defer c.unlock()
	c.hangUp(limit)
	c.stop()
	if c.state == closing && limit < c.clock.deadline-now() {
		c.setDeadline(limit)
	}
}

// peerClosed handles the end of the input.
func (c *conn) peerClosed() {
	c.rx.ended = true
	switch {
	case c.tx.err != nil:
		c.lose(c.tx.err)
	case c.state == closing:
		c.stop()
		c.conclude(device.Event{Kind: device.Disconnected})
	case c.state != open:
		c.lose(errRequesterLeft)
	case c.rx.midFrame():
		c.lose(fmt.Errorf("the peer closed it in the middle of a frame: %w", syscall.ECONNRESET))
	default:
		// The peer still reads, so sends and writes go on until this side answers.
		c.finishReceive(device.Completion{Status: device.StatusFlushed}, true)
		if c.reminders = 0; c.tx.reads > 0 {
			c.giveUpSending()
		}
		c.conclude(device.Event{Kind: device.Disconnected})
	}
}

// giveUpSending answers the peer's disconnect early, for work that cannot finish.
func (c *conn) giveUpSending() {
	c.stop()
	c.startClosing(c.dev.config.PeerTimeout)
}
