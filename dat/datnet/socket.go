package datnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
)

var errWriteClosed = &engine.Error{Errno: syscall.EPIPE, Cause: errors.New("CloseWrite has been called")}

// byteStream is either version of the wire. Its methods are as a [stream.Stream]'s.
type byteStream interface {
	Buffered() int
	Front() []byte
	Peek(b []byte) int
	Consume(n int)
	Write(b []byte) int
	Finish()
	PeerFinished() bool
	PeerClosed() bool
	Discard()
}

// socket gives a stream the blocking calls of a net.Conn.
type socket struct {
	conn          *engine.Conn
	local, remote *net.TCPAddr
	closeTimeout  time.Duration

	// writeTurn admits one Write at a time, for the whole call. Those in line need no
	// deadline of their own: whatever ends the first ends each in turn.
	writeTurn sync.Mutex

	// The connection's lock guards the rest.
	stream           byteStream
	reading, writing direction
	readTurnTaken    bool
	writeClosed      bool
	closed           bool
	// inboxUsers counts the socket until Close has finished, and a WriteTo that has
	// lent bytes to its writer. The last to leave frees what was not read.
	inboxUsers int
}

func newSocket(conn *engine.Conn, closeTimeout time.Duration) *socket {
	return &socket{
		conn: conn, stream: conn.Protocol.(byteStream), closeTimeout: closeTimeout, inboxUsers: 1,
		local: net.TCPAddrFromAddrPort(conn.Local), remote: net.TCPAddrFromAddrPort(conn.Remote),
		reading: direction{progress: &conn.Readable}, writing: direction{progress: &conn.Writable},
	}
}

func (s *socket) read(b []byte) (n int, err error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	if len(b) == 0 && !s.closed {
		return 0, nil
	}
	if err := s.takeReadTurn(); err != nil {
		return 0, err
	}
	defer s.endReadTurn()
	if err := s.awaitBytes(); err != nil {
		return 0, err
	}
	for n < len(b) && s.stream.Buffered() > 0 {
		copied := s.stream.Peek(b[n:min(len(b), n+stream.Stride)])
		s.stream.Consume(copied)
		n += copied
	}
	return n, nil
}

// takeReadTurn blocks until no other Read or WriteTo is in progress. It heeds the
// deadline and Close itself, because neither ends a WriteTo whose writer is blocked.
func (s *socket) takeReadTurn() error {
	for s.readTurnTaken {
		switch {
		case s.closed:
			return s.opError("read", net.ErrClosed)
		case s.reading.expired():
			return s.opError("read", os.ErrDeadlineExceeded)
		}
		s.conn.Wait(context.Background(), &s.conn.Readable)
	}
	s.readTurnTaken = true
	return nil
}

func (s *socket) endReadTurn() {
	s.readTurnTaken = false
	s.conn.Wake(&s.conn.Readable)
}

// awaitBytes blocks until something can be read.
func (s *socket) awaitBytes() error {
	for {
		switch {
		case s.closed:
			return s.opError("read", net.ErrClosed)
		case s.reading.expired():
			return s.opError("read", os.ErrDeadlineExceeded)
		case s.stream.Buffered() > 0:
			return nil
		case s.stream.PeerFinished():
			return io.EOF
		case s.conn.Err != nil:
			return s.opError("read", s.conn.Err)
		}
		s.conn.Wait(context.Background(), &s.conn.Readable)
	}
}

func (s *socket) write(b []byte) (n int, err error) {
	s.writeTurn.Lock()
	defer s.writeTurn.Unlock()
	s.conn.Lock()
	defer s.conn.Unlock()
	for {
		if err := s.writeError(); err != nil {
			return n, s.opError("write", err)
		}
		taken := s.stream.Write(b[n:])
		n += taken
		if taken >= stream.Stride {
			s.conn.Poll() // so that the next piece has the same buffers, which are in the cache
		}
		if n == len(b) {
			return n, nil
		}
		if taken == 0 && s.conn.Err == nil {
			s.conn.Wait(context.Background(), &s.conn.Writable)
		}
	}
}

func (s *socket) writeError() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.writing.expired():
		return os.ErrDeadlineExceeded
	case s.writeClosed:
		return errWriteClosed
	case s.stream.PeerClosed():
		return engine.ErrPeerClosed
	}
	return s.conn.Err
}

func (s *socket) closeWrite() error {
	s.conn.Lock()
	defer s.conn.Unlock()
	switch {
	case s.closed:
		return s.opError("close", net.ErrClosed)
	case s.conn.Err != nil && !s.stream.PeerClosed():
		return s.opError("close", s.conn.Err)
	}
	s.writeClosed = true
	s.stream.Finish()
	s.conn.Wake(&s.conn.Writable)
	s.conn.Urge()
	return nil
}

func (s *socket) close() error {
	if !s.markClosed() {
		return s.opError("close", net.ErrClosed)
	}
	err := s.conn.Close(s.closeTimeout)
	s.conn.Lock()
	defer s.conn.Unlock()
	s.leaveInbox()
	if err != nil {
		return s.opError("close", err)
	}
	return nil
}

// markClosed ends the blocked calls, and reports whether the socket was open.
func (s *socket) markClosed() bool {
	s.conn.Lock()
	defer s.conn.Unlock()
	if s.closed {
		return false
	}
	s.closed = true
	for _, d := range [...]*direction{&s.reading, &s.writing} {
		d.stopTimer()
		s.conn.Wake(d.progress)
	}
	return true
}

func (s *socket) leaveInbox() {
	s.inboxUsers--
	if s.inboxUsers == 0 {
		s.stream.Discard()
	}
}

func (s *socket) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: engine.Network, Source: s.local, Addr: s.remote, Err: err}
}
