package datmsg

import (
	"errors"
	"runtime"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/stream"
)

const (
	// maxBatched is the longest message that is copied aside to join a batch, and
	// maxBatchBytes is as much of them as is worth a post of its own.
	maxBatched, maxBatchBytes = 1 << 10, 8 << 10

	// replyLimit bounds a reply's wait for a program that does not come back.
	replyLimit = time.Millisecond
	// Each time that replies wait for longer than slowReplies, twice as many go singly
	// before the next try, up to maxUnbatched.
	slowReplies, maxUnbatched = 100 * time.Microsecond, 1024
)

// batch is output that waits for more, because a post can cost as much as fifty calls.
// Its short messages are held in the stream. More is expected in two cases:
//
//   - Completions wake their callers together, so each is about to call again. The first
//     to do so gathers: it lets the others run, and then posts for all.
//   - A program that answers each message has more to answer.
type batch struct {
	requests  []dat.Request
	gathering bool

	mayReply           bool      // a Recv has returned since the last Send
	repliesSince       time.Time // zero unless replies wait
	penalty, unbatched int       // the replies that were last made to go singly, and how many of those are left
	overdue            chore.Chore
}

// submit has request posted, by this call or by one that is gathering.
func (s *session) submit(request dat.Request) {
	b := &s.batch
	b.requests = append(b.requests, request)
	if b.gathering {
		return
	}
	if s.calls > 1 && s.operations.inUse() > 1 {
		b.gathering = true
		s.conn.Unlock()
		runtime.Gosched()
		s.conn.Lock()
		b.gathering = false
	}
	s.postBatch()
}

// writeFrame puts a frame into the stream, which has the room.
func (s *session) writeFrame(head, body []byte) {
	b := &s.batch
	reply := b.mayReply
	b.mayReply = false
	short := len(body) <= maxBatched && s.Held() < maxBatchBytes
	if short && (b.gathering || reply && s.holdReply()) {
		s.Defer(head, body)
		return
	}
	s.endReplies()
	s.WriteAll(head, body)
}

// holdReply reports whether a reply should wait for the next. Only on an embedded device
// is a post slow enough for that.
func (s *session) holdReply() bool {
	b := &s.batch
	if s.Buffered() == 0 || s.calls > 1 || !s.conn.Engine.Embedded() {
		return false
	}
	if b.unbatched > 0 {
		b.unbatched--
		return false
	}
	if b.repliesSince.IsZero() {
		b.repliesSince = time.Now()
		b.overdue.Schedule()
	}
	return true
}

// sendReplies is for when no further reply is to be expected soon.
func (s *session) sendReplies() {
	if !s.batch.repliesSince.IsZero() {
		s.postBatch()
	}
}

func (s *session) endReplies() {
	b := &s.batch
	switch {
	case b.repliesSince.IsZero():
	case time.Since(b.repliesSince) > slowReplies:
		b.penalty = min(2*b.penalty+1, maxUnbatched)
		b.unbatched = b.penalty
	default:
		b.penalty /= 2
	}
	b.repliesSince = time.Time{}
}

// postBatch fails only the operations that are refused. If the connection is ending, the
// waits for the rest end with the cause.
func (s *session) postBatch() {
	b := &s.batch
	s.endReplies()
	b.requests = s.AppendDeferred(b.requests)
	for rest := b.requests; len(rest) > 0 && s.conn.Err == nil; {
		n, err := s.conn.Endpoint.Post(rest)
		if err == nil || errors.Is(err, dat.ErrDisconnected) {
			break
		}
		if rest[n].Cookie < stream.CookieLimit {
			s.conn.CheckPost(err)
		} else {
			s.complete(rest[n].Cookie, err)
		}
		rest = rest[n+1:]
	}
	b.requests = b.requests[:0]
	if s.Held() > 0 {
		s.WriteAll(nil, nil)
	}
}
