package stream

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pool"
)

const (
	// ringSize is a power of two, so that a message's place survives its number wrapping.
	ringSize = 32
	// batchSize is the most that is posted in one call.
	batchSize = 8
	// A receive is this share of the peer's demand, or the next size up.
	receivesPerDemand = 16
	// So many messages may keep their buffers however little they hold.
	sparseMessages = 4
)

type receiver struct {
	posted [ringSize]*pool.Buffer // by the number of the message that will fill it
	// unposted has those of the connection's own small buffers that are not in use.
	// They are enough to keep the fewest receives posted when the pool has nothing.
	unposted []*pool.Buffer
	inbox    queue

	receives        [batchSize]dat.Receive
	receiveSegments [batchSize]dat.Segment
}

// receive takes the next message.
func (s *Stream) receive(length int) error {
	slot := &s.posted[s.flow.now.seen%ringSize]
	buffer := *slot
	h, err := parseHeader(buffer.Bytes[:length])
	if err != nil {
		return err
	}
	payload := buffer.Bytes[headerSize:length]
	if err := s.flow.receive(&h, len(payload)); err != nil {
		return err
	}
	*slot = nil
	switch {
	case len(payload) == 0 || s.flow.now.stage == Closed || s.flow.now.discarding:
	case s.mayKeep(buffer, len(payload)):
		s.inbox.adopt(buffer, length)
		return nil
	default:
		err = engine.WithErrno(s.inbox.write(payload))
	}
	if buffer.Class == pool.Size1K {
		s.unposted = append(s.unposted, buffer)
	} else {
		buffer.Free()
	}
	return err
}

// mayKeep reports whether a payload can wait for its reader where it is.
func (s *Stream) mayKeep(buffer *pool.Buffer, payload int) bool {
	if buffer.Class == pool.Size1K || payload <= pool.Size1K.Payload() {
		return false
	}
	return (payload >= buffer.Class.Payload()/2 || s.inbox.count() < sparseMessages) && !s.conn.Engine.Pool.Rationed()
}

// wantedReceives returns the size and the number of receives that suit the peer's
// demand, as far as the window lets it send.
func (s *Stream) wantedReceives() (pool.Class, int) {
	f := &s.flow
	demand := min(f.peer.demand, int(f.window))
	if demand == 0 || f.peer.stage != Open || f.now.stage == Closed {
		return pool.Size1K, minReceives
	}
	class := max(pool.ClassFor(demand/receivesPerDemand), pool.Size8K)
	count := min(demand, int(f.window)-f.unread())/class.Payload() + reservedCredits
	return class, min(max(count, minReceives), maxReceives)
}

func (s *Stream) postReceives() {
	f := &s.flow
	class, count := s.wantedReceives()
	for more := f.peer.stage != Closed; more && s.conn.Err == nil && f.now.receives.count < count; {
		n := 0
		for ; n < batchSize && f.now.receives.count < count; n++ {
			buffer := s.receiveBuffer(class)
			if buffer == nil {
				more = false
				break
			}
			s.posted[(f.now.seen+uint32(f.now.receives.count))%ringSize] = buffer
			f.now.receives = f.now.receives.add(buffer.Class)
			s.receiveSegments[n] = buffer.Segment(len(buffer.Bytes))
			s.receives[n].Segments = s.receiveSegments[n : n+1]
		}
		if n > 0 {
			_, err := s.conn.Endpoint.PostRecvs(s.receives[:n])
			s.conn.CheckPost(err)
		}
	}
}

// receiveBuffer returns nil only if the fewest receives are posted already.
func (s *Stream) receiveBuffer(class pool.Class) *pool.Buffer {
	if class > pool.Size1K {
		if buffer := s.conn.Engine.Pool.Borrow(class, pool.Size8K); buffer != nil {
			return buffer
		}
	}
	if s.flow.now.receives.count >= minReceives {
		return nil
	}
	last := len(s.unposted) - 1
	buffer := s.unposted[last]
	s.unposted = s.unposted[:last]
	return buffer
}

func (s *Stream) freeReceives() {
	for _, buffer := range s.posted {
		if buffer != nil {
			buffer.Free()
		}
	}
	for _, buffer := range s.unposted {
		buffer.Free()
	}
	s.posted, s.unposted = [ringSize]*pool.Buffer{}, nil
}

// Buffered returns how many bytes can be read.
func (s *Stream) Buffered() int { return s.inbox.length }

// Front returns the first of them in place. They last until they are consumed or discarded.
func (s *Stream) Front() []byte { return s.inbox.front() }

// Peek copies the first of them to b.
func (s *Stream) Peek(b []byte) int { return s.inbox.peek(b, 0) }

// PeekAt is Peek from an offset.
func (s *Stream) PeekAt(b []byte, offset int) int { return s.inbox.peek(b, offset) }

// Consume drops the first n bytes, and hands their room back to the peer.
func (s *Stream) Consume(n int) {
	s.inbox.skip(n)
	s.flow.now.consumed += uint64(n)
	s.update()
}
