package datmsg

import (
	"context"
	"fmt"
	"io"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
)

func (s *session) send(ctx context.Context, message []byte) error {
	if len(message) > s.Peer.Limit {
		return fmt.Errorf("%w: the message has %d bytes, and the peer's MaxMessage is %d", dat.ErrLength, len(message), s.Peer.Limit)
	}
	h := head{Length: len(message)}
	if h.fetched() {
		return s.offer(ctx, message)
	}
	return s.sendFrame(ctx, h, message)
}

// sendFrame waits until the stream can take the whole frame, so that it is never cut.
func (s *session) sendFrame(ctx context.Context, h head, body []byte) error {
	if err := s.awaitSending(ctx, func() bool { return s.Room() >= h.frameSize() && s.Held() < maxInline }); err != nil {
		return err
	}
	var encoded [maxHeadSize]byte
	s.writeFrame(h.append(encoded[:0]), body)
	return s.conn.Err
}

func (s *session) awaitSending(ctx context.Context, ready func() bool) error {
	for {
		if err := s.interruption(ctx); err != nil {
			return err
		}
		switch {
		case s.PeerClosed():
			return engine.ErrPeerClosed
		case s.conn.Err != nil || ready():
			return s.conn.Err
		}
		s.conn.Wait(ctx, &s.conn.Writable)
	}
}

func (s *session) recv(ctx context.Context, buffer []byte) ([]byte, error) {
	for s.receiving {
		if err := s.interruption(ctx); err != nil {
			return nil, err
		}
		s.conn.Wait(ctx, &s.nextReceiver)
	}
	s.receiving = true
	defer func() {
		s.receiving = false
		s.conn.Wake(&s.nextReceiver)
	}()

	h, err := s.awaitFrame(ctx)
	if err != nil {
		return nil, err
	}
	if cap(buffer) < h.Length {
		buffer = make([]byte, h.Length)
	}
	message := buffer[:h.Length]
	if h.fetched() {
		if err := s.transfer(ctx, dat.OpRead, message, dat.Remote(h)); err != nil {
			return nil, err
		}
		s.CountFetch()
	} else {
		s.PeekAt(message, lengthSize)
	}
	s.Consume(h.frameSize())
	s.batch.mayReply = true
	return message, nil
}

// awaitFrame blocks until the next frame is whole.
func (s *session) awaitFrame(ctx context.Context) (head, error) {
	for {
		if err := s.interruption(ctx); err != nil {
			return head{}, err
		}
		var start [maxHeadSize]byte
		h, whole, err := parseHead(start[:s.Peek(start[:])], s.maxMessage)
		switch {
		case err != nil:
			s.conn.End(err)
			return head{}, err
		case whole && s.Buffered() >= h.frameSize():
			return h, nil
		case s.PeerFinished() && s.Buffered() == 0:
			return head{}, io.EOF
		case s.PeerFinished():
			return head{}, engine.ProtocolError("the peer closed in the middle of a message")
		case s.conn.Err != nil:
			return head{}, s.conn.Err
		}
		s.sendReplies()
		if s.conn.Err == nil {
			s.conn.Wait(ctx, &s.conn.Readable)
		}
	}
}
