package datnet

import (
	"io"
	"net"
	"runtime"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat/internal/engine"
)

// Conn is a [net.Conn] that can also be half-closed. Its methods may be called
// concurrently, and none keeps the caller's slice. One that the program drops is
// closed when it is collected.
type Conn struct {
	// The engine refers to the socket alone, so that the Conn can become unreachable.
	// Each method keeps it alive until it returns.
	socket  *socket
	cleanup runtime.Cleanup
}

var _ interface {
	net.Conn
	io.ReaderFrom
	io.WriterTo
} = (*Conn)(nil)

func newConn(conn *engine.Conn, closeTimeout time.Duration) *Conn {
	c := &Conn{socket: newSocket(conn, closeTimeout)}
	c.cleanup = runtime.AddCleanup(c, func(s *socket) { go s.close() }, c.socket)
	return c
}

// ok is false for a Conn that no dial or accept made.
func (c *Conn) ok() bool { return c != nil && c.socket != nil }

// Read blocks until it has some bytes. It returns io.EOF once the peer has
// closed and all that it wrote has been read. A stream that ends in any other
// way, as when the peer's process dies, gives an error instead.
func (c *Conn) Read(b []byte) (int, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.read(b)
}

// WriteTo writes to w all that arrives, until the peer closes, without the copy that
// Read makes. The read deadline applies.
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.writeTo(w)
}

// Write blocks until the peer has room for all of b. As with TCP, it may return
// before the peer has it, and a Write that timed out may have sent a part.
func (c *Conn) Write(b []byte) (n int, err error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.write(b)
}

// ReadFrom writes all of r, in large pieces if it is a file. The write deadline applies.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.readFrom(r)
}

// CloseWrite ends the stream to the peer, which reads io.EOF after what was
// written. Reading goes on. It does not block.
func (c *Conn) CloseWrite() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.closeWrite()
}

// Close ends blocked calls at once, and discards what has not been read. It then
// blocks until the peer's machine has acknowledged all that was written, which takes
// at most a round trip and needs nothing from the peer's program. So this program may
// exit or close the adapter straight away.
//
// Close fails if written bytes may not have arrived, because the connection broke
// or [Config.CloseTimeout] passed, unless the peer had closed and wanted no more.
// Deadlines do not apply to it.
func (c *Conn) Close() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	c.cleanup.Stop()
	return c.socket.close()
}

// LocalAddr returns this end's address, a [*net.TCPAddr].
func (c *Conn) LocalAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return c.socket.local
}

// RemoteAddr returns the peer's address, a [*net.TCPAddr].
func (c *Conn) RemoteAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return c.socket.remote
}

// SetDeadline sets both deadlines, as [net.Conn] describes.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of Read, a blocked one included.
func (c *Conn) SetReadDeadline(t time.Time) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.setDeadline(&c.socket.reading, t)
}

// SetWriteDeadline sets the deadline of Write, a blocked one included.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	return c.socket.setDeadline(&c.socket.writing, t)
}
