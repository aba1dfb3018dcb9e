package datmsg

import (
	"context"
	"io"
	"net"
	"runtime"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
)

// Conn is a connection. One that the program drops is closed when it is collected.
type Conn struct {
	// The engine refers to the session alone, so that the Conn can become unreachable.
	session *session
	cleanup runtime.Cleanup
}

func newConn(conn *engine.Conn) *Conn {
	c := &Conn{session: conn.Protocol.(*session)}
	c.cleanup = runtime.AddCleanup(c, func(s *session) { go s.close() }, c.session)
	return c
}

// ok is false for a Conn that no dial or accept made.
func (c *Conn) ok() bool { return c != nil && c.session != nil }

// call runs body with the connection locked, and names the call in its error.
func (c *Conn) call(op string, body func(*session) error) error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	s := c.session
	s.conn.Lock()
	defer s.conn.Unlock()
	s.calls++
	defer s.endCall()
	err := body(s)
	if err == nil || err == io.EOF { //nolint:errorlint // Only the bare value is the end of the messages.
		return err
	}
	return s.opError(op, err)
}

// Send sends a copy of message, which may be empty. It blocks while the peer is too
// far behind, and may return before the peer has the message. If it fails, the peer
// gets none of it. A message above the peer's [Config.MaxMessage] gives [dat.ErrLength].
func (c *Conn) Send(ctx context.Context, message []byte) error {
	return c.call("send", func(s *session) error { return s.send(ctx, message) })
}

// Recv blocks until it has the next message. It returns it in buffer if that has the
// capacity, and otherwise in a new slice; buffer may be nil. If ctx ends first, the
// message stays for the next call. The error is io.EOF once the peer has closed and
// all of its messages have been received.
func (c *Conn) Recv(ctx context.Context, buffer []byte) (message []byte, err error) {
	err = c.call("recv", func(s *session) (err error) {
		message, err = s.recv(ctx, buffer)
		return err
	})
	return message, err
}

// Read fills b from the start of the peer's memory. Use [dat.Remote.Slice] for an
// offset. It is not atomic: if the memory changes meanwhile, b may hold a mixture.
//
// Here and in the next three calls, a b that is longer than remote gives
// [dat.ErrLength]. A remote that the peer has not exposed for the purpose, or no
// longer does, breaks the connection.
func (c *Conn) Read(ctx context.Context, b []byte, remote dat.Remote) error {
	return c.call("read", func(s *session) error { return s.transfer(ctx, dat.OpRead, b, remote) })
}

// Write stores b at the start of the peer's memory, and returns once it is there. The
// peer's program is told nothing, so send a message after it. If ctx ends first, any
// part of b may still be stored.
func (c *Conn) Write(ctx context.Context, b []byte, remote dat.Remote) error {
	return c.call("write", func(s *session) error { return s.transfer(ctx, dat.OpWrite, b, remote) })
}

// FetchAdd atomically adds delta to the first eight bytes of remote, whose address
// must be a multiple of eight, and returns their old value. If ctx ends first, it may
// still happen. An adapter without atomics gives [dat.ErrModelNotSupported].
func (c *Conn) FetchAdd(ctx context.Context, remote dat.Remote, delta uint64) (old uint64, err error) {
	return c.atomic(ctx, "fetch-add", dat.Request{Op: dat.OpFetchAdd, Remote: remote, Operand: delta})
}

// CompareSwap is like [Conn.FetchAdd], but stores value if the bytes hold expected.
// It did so if old equals expected.
func (c *Conn) CompareSwap(ctx context.Context, remote dat.Remote, expected, value uint64) (old uint64, err error) {
	return c.atomic(ctx, "compare-swap", dat.Request{Op: dat.OpCompareSwap, Remote: remote, Compare: expected, Operand: value})
}

func (c *Conn) atomic(ctx context.Context, op string, request dat.Request) (old uint64, err error) {
	err = c.call(op, func(s *session) (err error) {
		old, err = s.atomic(ctx, request)
		return err
	})
	return old, err
}

// Close ends blocked calls at once, and discards the messages that have not been
// received. It then blocks until the peer has all that were sent, so the program may
// exit straight away. For a message above 64 KiB that means until the peer's program
// has received it, or closed.
//
// Close fails if a message may not have arrived, because the connection broke or
// [Config.CloseTimeout] passed, unless the peer had closed and wanted no more.
func (c *Conn) Close() error {
	if !c.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(c)
	c.cleanup.Stop()
	return c.session.close()
}

// LocalAddr returns this end's address, a [*net.TCPAddr].
func (c *Conn) LocalAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return net.TCPAddrFromAddrPort(c.session.conn.Local)
}

// RemoteAddr returns the peer's address, a [*net.TCPAddr].
func (c *Conn) RemoteAddr() net.Addr {
	if !c.ok() {
		return nil
	}
	return net.TCPAddrFromAddrPort(c.session.conn.Remote)
}
