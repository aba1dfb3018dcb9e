// Package stream carries bytes both ways on a connection, in messages.
//
// A receiver posts buffers from its engine's pool, and tells the sender their sizes.
// The sender says how much it would like posted, so memory follows the traffic. No
// peer gets a key to any of it.
//
// A [Stream] is guarded by its connection's lock, and none of its methods blocks.
package stream

import (
	"context"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pool"
	"github.com/udapl/udapl/ep"
)

const (
	// MinWindow is the least window: the bytes that may be written and not yet read.
	MinWindow = 4 << 10
	// MaxWindow is the greatest.
	MaxWindow = 1 << 30
	// MaxRequests is the stream's share of an endpoint's request queue: its messages,
	// and a few requests that carry none.
	MaxRequests = maxInFlight + 4
	// CookieLimit is above every cookie that the stream gives to a request.
	CookieLimit = 1 << 32
)

// Stream is an [engine.Protocol].
type Stream struct {
	conn    *engine.Conn
	dialect *Dialect
	limit   int
	// Peer is the peer's hello.
	Peer Hello

	flow flow
	receiver
	sender
	// probing means that a read follows the last message, and probed that it has completed.
	proofChosen, probing, probed bool
}

// New returns a stream for conn whose hello gives limit. [Stream.Prepare] follows.
func New(conn *engine.Conn, dialect *Dialect, limit, window int) *Stream {
	s := &Stream{conn: conn, dialect: dialect, limit: limit, flow: newFlow()}
	s.flow.window = uint64(window)
	s.decaying = chore.New(conn, decayInterval, s.decay)
	return s
}

// EndpointConfig returns the queues that a stream needs.
func EndpointConfig() ep.Config { return ep.Config{MaxRecvs: maxReceives, MaxRequests: MaxRequests} }

// Prepare takes the memory with which the stream can always go on, and posts its
// first receives. It may wait for memory, and aborts the connection if it fails. It
// takes the lock.
func (s *Stream) Prepare(ctx context.Context) error {
	s.conn.Lock()
	s.flow.now.receives = receiveList{}
	s.conn.Unlock()
	err := s.conn.Engine.Pool.Insist(ctx, s.takeMemory)
	if err != nil {
		s.conn.Abort()
	}
	return err
}

// takeMemory goes on from where it last failed.
func (s *Stream) takeMemory() (err error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	source := s.conn.Engine.Pool
	for s.conn.Err == nil && len(s.unposted) < minReceives {
		buffer, err := source.Get(pool.Size1K)
		if err != nil {
			return err
		}
		s.unposted = append(s.unposted, buffer)
	}
	if s.conn.Err != nil {
		return s.conn.Err
	}
	s.reserve, err = source.Get(pool.Size256)
	if err != nil {
		return err
	}
	s.postReceives()
	return s.conn.Err
}

// speaksFirst reports whether the acceptor must wait for this end's first message.
// Some iWARP devices fail a connect if data comes on the heels of the accept.
func (s *Stream) speaksFirst() bool {
	return s.conn.Dialled && s.conn.Engine.IWARP() && !s.conn.Engine.Embedded()
}

// Hello implements [engine.Protocol].
func (s *Stream) Hello() []byte {
	return s.dialect.Encode(Hello{s.dialect.Version, s.conn.Engine.Probe(), s.limit, s.speaksFirst()})
}

// TakeHello implements [engine.Protocol].
func (s *Stream) TakeHello(data []byte) (err error) {
	s.Peer, err = s.dialect.Parse(data)
	if err != nil {
		return err
	}
	if s.conn.Dialled && s.Peer.Version != s.dialect.Version {
		return engine.ProtocolError("the peer chose version %d, when offered %d", s.Peer.Version, s.dialect.Version)
	}
	s.flow.greeting = s.speaksFirst()
	s.flow.mute = s.Peer.SpeaksFirst && !s.conn.Dialled
	return nil
}

// NarrowWindow lowers the window to the peer's, before any traffic.
func (s *Stream) NarrowWindow(window int) { s.flow.window = min(s.flow.window, uint64(window)) }

// Complete implements [engine.Protocol].
func (s *Stream) Complete(event *dat.Event) error {
	switch event.Op {
	case dat.OpRecv:
		return s.receive(event.Length)
	case dat.OpSend:
		s.retire(uint32(event.Cookie))
	case dat.OpWrite:
		s.signalling = false
		s.retire(uint32(event.Cookie))
	case dat.OpRead:
		s.probed = true
	default:
		return engine.ProtocolError("the peer sent %v", event.Op)
	}
	return nil
}

// Flush implements [engine.Protocol].
func (s *Stream) Flush() {
	s.update()
	if s.inbox.length > 0 || s.flow.peer.stage != Open {
		s.conn.Wake(&s.conn.Readable)
	}
	s.conn.Wake(&s.conn.Writable)
}

// update posts the receives and the messages that are due.
func (s *Stream) update() {
	s.postReceives()
	s.transmit(nil)
}

// Ended implements [engine.Protocol].
func (s *Stream) Ended() {
	s.freeReceives()
	s.freeSends()
}

// Discard implements [engine.Protocol].
func (s *Stream) Discard() { s.inbox.discard() }

// PeerFinished reports whether the peer's last byte has arrived.
func (s *Stream) PeerFinished() bool { return s.flow.peer.stage != Open }

// PeerClosed reports whether the peer reads no more.
func (s *Stream) PeerClosed() bool { return s.flow.peer.stage == Closed || s.flow.peer.discarding }

// Finish ends the stream to the peer, behind what was written.
func (s *Stream) Finish() {
	s.flow.now.stage = max(s.flow.now.stage, Finished)
	s.transmit(nil)
}

// StopReading tells the peer that nothing more will be read, ahead of [Stream.Shut].
func (s *Stream) StopReading() {
	s.flow.now.discarding = true
	s.transmit(nil)
}

// CountFetch adds one to a count that reaches the peer whatever the window.
func (s *Stream) CountFetch() { s.flow.now.fetched++ }

// PeerFetched returns the peer's count of [Stream.CountFetch], modulo 2^32.
func (s *Stream) PeerFetched() uint32 { return s.flow.peer.fetched }

// Shut implements [engine.Protocol].
func (s *Stream) Shut() {
	s.flow.now.stage = Closed
	s.transmit(nil)
}

// chooseProof decides how a closing end will learn that its last message has arrived.
// Only on iWARP does that take more than the message's completion.
func (s *Stream) chooseProof() {
	s.proofChosen = true
	if s.conn.Engine.IWARP() {
		s.probing = !s.conn.SeesAcknowledgements()
		s.flow.now.confirm = s.probing || !s.Confirmed()
	}
}

// Sent implements [engine.Protocol].
func (s *Stream) Sent() bool {
	f := &s.flow
	if !f.finished {
		return f.peer.stage == Closed && !f.peer.confirm
	}
	if s.probing && f.peer.stage != Closed {
		return s.probed || f.peer.seen == f.sent
	}
	return s.retired == f.sent
}

// Confirmed implements [engine.Protocol].
func (s *Stream) Confirmed() bool {
	switch {
	case s.PeerClosed() || s.probed:
		return true
	case s.held.length > 0 || s.dropped:
		return false
	}
	return s.flow.unseen == 0 || !s.conn.Engine.IWARP() && s.retired == s.flow.sent
}
