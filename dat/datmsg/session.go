package datmsg

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
)

// maxReads is how many reads and atomics are asked to be in flight, each way.
const maxReads = 64

// session is datmsg's [engine.Protocol]: frames in a stream, and one-sided operations
// beside it. The connection's lock guards it.
type session struct {
	*stream.Stream
	conn         *engine.Conn
	maxMessage   int
	closeTimeout time.Duration

	operations operations
	outbox     outbox
	batch      batch
	// receiving admits one Recv at a time, and nextReceiver is where the others wait.
	receiving    bool
	nextReceiver engine.Cond

	calls  int // in progress
	closed bool
	// shutDue means that the stream is to be shut once the outbox has been fetched.
	shutDue bool
}

// open returns an unconnected connection with its receives posted.
func (set settings) open(ctx context.Context, e *engine.Engine) (*engine.Conn, error) {
	config := stream.EndpointConfig()
	config.MaxRequests += maxOperations
	config.MaxReadsIn, config.MaxReadsOut = min(maxReads, e.Attributes.MaxReadsIn), min(maxReads, e.Attributes.MaxReadsOut)
	s := &session{maxMessage: set.maxMessage, closeTimeout: set.CloseTimeout}
	conn, err := e.NewConn(e.Zone, config, func(conn *engine.Conn) engine.Protocol {
		s.conn, s.Stream = conn, stream.New(conn, &dialect, set.maxMessage, window)
		s.outbox.trimming = chore.New(conn, idleInterval, s.outbox.trim)
		s.batch.overdue = chore.New(conn, replyLimit, s.sendReplies)
		return s
	})
	if err != nil {
		return nil, err
	}
	return conn, s.Prepare(ctx)
}

// interruption returns why a call should give up, whatever the peer has done.
func (s *session) interruption(ctx context.Context) error {
	if s.closed {
		return net.ErrClosed
	}
	return ctx.Err()
}

// failure returns why a call that needs the connection cannot go on.
func (s *session) failure(ctx context.Context) error { return cmp.Or(s.interruption(ctx), s.conn.Err) }

func (s *session) Complete(event *dat.Event) error {
	if event.Cookie < stream.CookieLimit {
		return s.Stream.Complete(event)
	}
	s.complete(event.Cookie, nil)
	return nil
}

func (s *session) Flush() {
	if err := s.retireFetched(); err != nil {
		s.conn.End(err)
		return
	}
	s.shutOnceFetched()
	s.Stream.Flush()
}

func (s *session) Ended() {
	s.Stream.Ended()
	s.endOperations()
	s.outbox.end()
	s.batch.overdue.Stop()
}

func (s *session) Shut() {
	s.sendReplies()
	s.shutDue = true
	s.shutOnceFetched()
	if s.shutDue {
		s.StopReading() // or two ends that both close would wait for each other
	}
}

func (s *session) shutOnceFetched() {
	if s.shutDue && s.outboxDelivered() {
		s.shutDue = false
		s.Stream.Shut()
	}
}

func (s *session) outboxDelivered() bool { return s.outbox.sent == s.outbox.fetched || s.PeerClosed() }

func (s *session) Sent() bool { return !s.shutDue && s.Stream.Sent() }

func (s *session) Confirmed() bool { return s.outboxDelivered() && s.Stream.Confirmed() }

func (s *session) endCall() {
	s.calls--
	if s.closed {
		s.conn.Wake(&s.conn.Writable)
	}
}

// close takes the lock.
func (s *session) close() error {
	if !s.endCalls() {
		return s.opError("close", net.ErrClosed)
	}
	err := s.conn.Close(s.closeTimeout)
	s.conn.Lock()
	defer s.conn.Unlock()
	s.Discard()
	if err != nil {
		return s.opError("close", err)
	}
	return nil
}

// endCalls returns once no call uses the engine, and reports whether the session was open.
func (s *session) endCalls() bool {
	s.conn.Lock()
	defer s.conn.Unlock()
	if s.closed {
		return false
	}
	s.closed = true
	s.conn.Wake(&s.conn.Readable)
	s.conn.Wake(&s.conn.Writable)
	s.wakeOperations()
	for s.calls > 0 {
		s.conn.Wait(context.Background(), &s.conn.Writable)
	}
	return true
}

func (s *session) opError(op string, err error) error {
	local, remote := net.TCPAddrFromAddrPort(s.conn.Local), net.TCPAddrFromAddrPort(s.conn.Remote)
	return &net.OpError{Op: op, Net: engine.Network, Source: local, Addr: remote, Err: err}
}
