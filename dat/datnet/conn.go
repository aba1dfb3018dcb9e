package datnet

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Conn is a [net.Conn] that can also be half-closed. Its methods may be called
// concurrently, and none keeps the caller's slice.
type Conn struct {
	link          *link
	local, remote *net.TCPAddr
	closeTimeout  time.Duration
	released      chan struct{} // closed once the connection has ended, and the link is freed

	mu               sync.Mutex
	flow             flow
	reading, writing gate
	watch            watch
	err              error // why the connection ended, if it has
}

var _ net.Conn = (*Conn)(nil)

// Read blocks until it has some bytes. It returns io.EOF once the peer has
// closed and all that it wrote has been read. A stream that ends in any other
// way, as when the peer's process dies, gives an error instead.
func (c *Conn) Read(b []byte) (int, error) {
	if c.link == nil {
		return 0, syscall.EINVAL
	}
	c.reading.turn.Lock()
	defer c.reading.turn.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for f := &c.flow; ; c.await() {
		switch {
		case f.now.stage == closed:
			return 0, c.opError("read", net.ErrClosed)
		case len(b) == 0:
			return 0, nil
		case c.reading.expired():
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case f.readable() > 0:
			return c.take(b), nil
		case f.peer.stage != open:
			return 0, io.EOF
		case c.err != nil:
			return 0, c.opError("read", c.err)
		}
	}
}

// take empties the ring into b, and hands the room back as it goes.
func (c *Conn) take(b []byte) (n int) {
	for f := &c.flow; n < len(b) && f.readable() > 0; {
		piece := c.piece(c.link.in.Bytes(), f.now.consumed, f.readable())
		copied := c.copyUnlocked(b[n:], piece)
		f.now.consumed += uint64(copied)
		n += copied
		c.flush()
	}
	return n
}

// Write blocks until all of b is within the peer's window. As with TCP, it may
// return before the peer has it, and a Write that timed out may have sent a part.
func (c *Conn) Write(b []byte) (n int, err error) {
	if c.link == nil {
		return 0, syscall.EINVAL
	}
	c.writing.turn.Lock()
	defer c.writing.turn.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for f := &c.flow; ; {
		switch err := c.writeError(); {
		case err != nil:
			return n, c.opError("write", err)
		case len(b) == 0:
			return 0, nil
		case f.writable() == 0:
			c.await()
			continue
		}
		// The peer has consumed what was here, so the device is done with it.
		copied := c.copyUnlocked(c.piece(c.link.out.Bytes(), f.now.written, f.writable()), b[n:])
		if f.now.stage != open {
			continue
		}
		f.now.written += uint64(copied)
		c.flush()
		if f.told.written != f.now.written {
			c.rouseKeeper() // these bytes wait for a credit, and the caller may not be back
		}
		if n += copied; n == len(b) {
			return n, nil
		}
	}
}

func (c *Conn) writeError() error {
	switch {
	case c.flow.now.stage == closed:
		return net.ErrClosed
	case c.writing.expired():
		return os.ErrDeadlineExceeded
	case c.flow.now.stage == finished:
		return errWriteClosed
	case c.flow.peer.stage == closed:
		return errPeerClosed
	}
	return c.err
}

// piece returns the part of a ring that starts at a position of its stream: at
// most limit bytes, and at most a stride.
func (c *Conn) piece(ring []byte, position uint64, limit int) []byte {
	rest := ring[position%c.flow.window : c.flow.window]
	return rest[:min(len(rest), limit, c.flow.stride())]
}

// copyUnlocked lets the other direction work meanwhile. The caller's turn keeps
// that part of the ring its own.
func (c *Conn) copyUnlocked(to, from []byte) int {
	c.mu.Unlock()
	defer c.mu.Lock()
	return copy(to, from)
}

// CloseWrite ends the stream to the peer, which reads io.EOF after what was
// written. Reading goes on. It does not block.
func (c *Conn) CloseWrite() error {
	if c.link == nil {
		return syscall.EINVAL
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.flow.now.stage == closed:
		return c.opError("close", net.ErrClosed)
	case c.err != nil && c.flow.peer.stage != closed:
		return c.opError("close", c.err)
	}
	c.advance(finished)
	return nil
}

// Close ends blocked calls at once, and discards what has not been read. It then
// blocks until the peer's end has all that was written, which takes a round trip
// whether or not the peer is reading, and frees the connection. So the program
// may exit or close the adapter straight away.
//
// Close fails if written bytes may not have arrived, because the connection broke
// or [Config.CloseTimeout] passed, unless the peer had closed and wanted no more.
// Deadlines do not apply to it.
func (c *Conn) Close() error {
	if c.link == nil {
		return syscall.EINVAL
	}
	c.mu.Lock()
	if c.flow.now.stage == closed {
		c.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	c.reading.stopTimer()
	c.writing.stopTimer()
	c.advance(closed)
	c.mu.Unlock()

	timer := time.AfterFunc(c.closeTimeout, func() {
		c.abort(&socketError{syscall.ETIMEDOUT, fmt.Errorf("the peer did not confirm the last bytes within %v", c.closeTimeout)})
	})
	defer timer.Stop()
	<-c.released

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flow.delivered() || c.flow.peer.stage == closed {
		return nil
	}
	return c.opError("close", c.err)
}

func (c *Conn) advance(to stage) {
	c.flow.now.stage = to
	c.flush()
	c.nudge()
	c.rouseKeeper()
}

// LocalAddr returns this end's address, a [*net.TCPAddr].
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the peer's address, a [*net.TCPAddr].
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets both deadlines, as [net.Conn] describes.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, &c.reading, &c.writing) }

// SetReadDeadline sets the deadline of Read, a blocked one included.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, &c.reading) }

// SetWriteDeadline sets the deadline of Write, a blocked one included.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.writing) }

func (c *Conn) setDeadline(t time.Time, gates ...*gate) error {
	if c.link == nil {
		return syscall.EINVAL
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flow.now.stage == closed {
		return c.opError("set", net.ErrClosed)
	}
	for _, g := range gates {
		c.setGate(g, t)
	}
	return nil
}

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Source: c.local, Addr: c.remote, Err: err}
}
