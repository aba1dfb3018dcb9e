package soft

import (
	"fmt"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
)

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

// conn is one connection. It outlives its ID and its queue pair while it lingers.
type conn struct {
	dev    *adapter
	id     *cmID
	remote netip.AddrPort

	mu        sync.Mutex // release it with Unlock
	state     connState
	transport transport
	local     netip.AddrPort
	qp        *emul.QP
	buffers   *bufferCache // of qp's poller

	// The terms, which only the handshake sets.
	shared, crc       bool // Shared memory needs no CRC.
	readsIn, readsOut int

	handshake handshake
	reader    reader
	writer    writer
	watchdog  watchdog

	wasOpen   bool
	stopped   bool // the queue pair is no longer touched, and input is discarded
	concluded bool // the last event has been raised
}

func newConn(id *cmID, state connState, remote netip.AddrPort) *conn {
	c := &conn{dev: id.dev, id: id, state: state, remote: remote}
	c.handshake.init(c)
	c.reader.init(c)
	c.writer.conn = c
	c.watchdog.init(c)
	return c
}

// attach gives c its queue pair.
func (c *conn) attach(q *emul.QP, tolerateStalls bool) error {
	return q.Attach(c, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.qp != nil {
			return emul.Invalid("the request has been answered already")
		}
		c.qp, c.buffers = q, c.dev.buffers[q.Poller()]
		c.watchdog.tolerant = tolerateStalls
		return nil
	})
}

// startServing puts the transport to work, once the connection has its queue pair.
func (c *conn) startServing() {
	c.transport.serveFrom(c.qp.Poller())
	if !c.watchdog.tolerant {
		c.transport.limitStalls(c.dev.config.PeerTimeout)
	}
}

func (c *conn) Lock() { c.mu.Lock() }

// Unlock acts on whatever changed under the lock. Nothing else frees a transport or
// a buffer, so a fault found deep in the reader or writer pulls nothing from under it.
func (c *conn) Unlock() {
	if c.state == closing {
		c.writer.finish()
	}
	if c.reader.ended && c.writer.ended && c.state >= open {
		c.state = closed
	}
	if c.transport != nil && c.state != closed {
		if err := c.transport.want(c.reader.wants() | c.writer.wants()); err != nil {
			c.lose(err)
		}
		c.watchdog.review()
	}
	if c.transport != nil && c.state == closed {
		c.release()
	}
	c.mu.Unlock()
}

// Serve implements [emul.Source].
func (c *conn) Serve(ready emul.Readiness) bool {
	if ready&emul.IfIdle == 0 {
		c.mu.Lock()
	} else if !c.mu.TryLock() {
		return false
	}
	if c.transport == nil {
		c.mu.Unlock()
		return false
	}
	polled := ready == emul.IfIdle
	ready = c.transport.ready(ready)
	if polled && ready == 0 {
		c.mu.Unlock() // Nothing has changed.
		return false
	}
	arrived := ready&emul.Readable != 0 && c.reader.receive()
	// What arrived may ask for a response, or lift a fence.
	if ready&emul.Writable != 0 || arrived && !c.writer.blocked() {
		c.writer.transmit()
	}
	c.Unlock()
	return arrived || polled
}

// conclude raises the connection's last event.
func (c *conn) conclude(event device.Event) {
	if !c.concluded {
		c.concluded, event.ID = true, c.id
		c.dev.Raise(event)
	}
}

// stop parts the connection from its queue pair.
func (c *conn) stop() {
	if c.stopped {
		return
	}
	c.stopped = true
	if c.qp != nil {
		c.reader.stop()
		c.writer.stop()
	}
}

// startClosing gives the peer some time to read what is left and to close. The reader
// goes on to the end, since closing with input unread would reset what is on its way.
func (c *conn) startClosing(limit time.Duration) {
	if c.state < closing {
		c.state = closing
		c.handshake.stop()
		c.watchdog.limitClosing(limit)
	}
}

func (c *conn) release() {
	c.stop()
	c.handshake.stop()
	c.watchdog.stop()
	c.transport.close()
	c.transport = nil
	c.writer.dropBacklog()
	c.reader.input.free()
	c.dev.untrack(c)
}

func (c *conn) disconnect() error {
	c.Lock()
	defer c.Unlock()
	if c.state == requested {
		return emul.ErrNotConnected
	}
	c.hangUp(c.dev.config.PeerTimeout)
	return nil
}

// hangUp begins an orderly end. Messages still arrive until the peer answers.
func (c *conn) hangUp(limit time.Duration) {
	switch c.state {
	case dialling:
		c.handshake.cancel()
	case requested:
		c.handshake.sendRejection(nil)
	case confirming, open:
		c.handshake.stop()
		c.writer.transmit()
		c.startClosing(limit)
		if c.reader.waiting || !c.wasOpen {
			c.stop()
		}
	}
}

// Abandon implements [emul.Conn].
func (c *conn) Abandon() { c.abandon(c.dev.config.PeerTimeout) }

// abandon ends the connection for an owner that is going away, within limit.
func (c *conn) abandon(limit time.Duration) {
	c.Lock()
	defer c.Unlock()
	c.hangUp(limit)
	c.stop()
	if c.state == closing {
		c.watchdog.limitClosing(limit)
	}
}

// peerClosed handles the end of the input.
func (c *conn) peerClosed() {
	switch {
	case c.writer.err != nil:
		c.lose(c.writer.err)
	case c.state == closing:
		c.stop()
		c.conclude(device.Event{Kind: device.Disconnected})
	case c.state != open:
		c.lose(errRequesterLeft)
	case c.reader.midFrame():
		c.lose(fmt.Errorf("the peer closed it in the middle of a frame: %w", syscall.ECONNRESET))
	default:
		// The peer still reads, so sends and writes go on until this side answers.
		c.qp.Inbox.Flush()
		c.handshake.stopReminding()
		if c.writer.unanswered > 0 {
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
