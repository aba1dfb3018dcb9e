package datmsg

import (
	"context"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pool"
	"github.com/udapl/udapl/dat/internal/stream"
)

// maxOperations is how many one-sided requests a connection may have posted.
const maxOperations = 96

// operation is one posted request. It works on a buffer from a pool, never on the
// caller's slice, so a cancelled call can leave it behind.
type operation struct {
	cookie    dat.Cookie
	buffer    *pool.Buffer
	length    int
	posted    bool // and not yet complete
	abandoned bool
	refusal   error // of the post
	segments  [1]dat.Segment
	completed engine.Cond
}

type operations struct {
	all, unused []*operation
	available   engine.Cond
}

func (o *operations) inUse() int      { return len(o.all) - len(o.unused) }
func (o *operations) exhausted() bool { return o.inUse() == maxOperations }

// reserve returns an operation for as much of size as a buffer from source holds. The
// caller must release it.
func (s *session) reserve(ctx context.Context, source *pool.Pool, size int) (*operation, error) {
	o := &s.operations
	for {
		if err := s.failure(ctx); err != nil {
			return nil, err
		}
		if s.conn.Established && !o.exhausted() {
			break
		}
		if s.conn.Established {
			s.conn.Wait(ctx, &o.available)
		} else {
			s.conn.Wait(ctx, &s.conn.Writable)
		}
	}
	if len(o.unused) == 0 {
		added := &operation{cookie: stream.CookieLimit + dat.Cookie(len(o.all))}
		o.all, o.unused = append(o.all, added), append(o.unused, added)
	}
	op := o.unused[len(o.unused)-1]
	o.unused = o.unused[:len(o.unused)-1]

	op.buffer = source.Borrow(min(pool.ClassFor(size), pool.Size64K), pool.Size256)
	if op.buffer == nil {
		if err := s.insistOnBuffer(ctx, source, op); err != nil {
			s.release(op)
			return nil, err
		}
	}
	op.length = min(size, op.buffer.Class.Payload())
	return op, nil
}

// insistOnBuffer lets go of the lock, since it may wait for memory.
func (s *session) insistOnBuffer(ctx context.Context, source *pool.Pool, op *operation) error {
	var buffer *pool.Buffer
	s.conn.Unlock()
	err := s.conn.Engine.Pool.Insist(ctx, func() (err error) {
		buffer, err = source.Get(pool.Size256)
		return err
	})
	s.conn.Lock()
	op.buffer = buffer
	if err != nil {
		return engine.WithErrno(err)
	}
	return s.failure(ctx)
}

func (op *operation) bytes() []byte { return op.buffer.Bytes[:op.length] }

func (s *session) post(op *operation, request dat.Request) {
	op.segments[0], op.posted, op.refusal = op.buffer.Segment(op.length), true, nil
	request.Cookie, request.Segments = op.cookie, op.segments[:]
	s.submit(request)
}

func (s *session) await(ctx context.Context, op *operation) error {
	for op.posted {
		if err := s.failure(ctx); err != nil {
			return err
		}
		s.conn.Wait(ctx, &op.completed)
	}
	return op.refusal
}

func (s *session) complete(cookie dat.Cookie, refusal error) {
	op := s.operations.all[cookie-stream.CookieLimit]
	op.posted, op.refusal = false, refusal
	if op.abandoned {
		s.release(op)
	}
	s.conn.Wake(&op.completed)
}

// release ends a call's use of op. If the device still has it, its completion does the rest.
func (s *session) release(op *operation) {
	op.abandoned = op.posted && s.conn.Err == nil
	if op.abandoned {
		return
	}
	if op.buffer != nil {
		op.buffer.Free()
	}
	op.buffer, op.posted = nil, false
	s.operations.unused = append(s.operations.unused, op)
	s.conn.Wake(&s.operations.available)
}

func (s *session) endOperations() {
	for _, op := range s.operations.all {
		if op.abandoned {
			s.release(op)
		}
	}
	s.wakeOperations()
}

func (s *session) wakeOperations() {
	for _, op := range s.operations.all {
		s.conn.Wake(&op.completed)
	}
	s.conn.Wake(&s.operations.available)
}
