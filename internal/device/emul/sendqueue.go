package emul

import "github.com/udapl/udapl/internal/device"

// opBind is the opcode of a bind, as verbs numbers it.
const opBind device.Opcode = 8

// Request is an entry of a send queue.
type Request struct {
	device.SendWR
	Length int // of its buffer

	// These are the wire's to set.
	Seq, LastSeq uint32 // its sequence numbers
	Answered     bool   // its response has been placed

	internal bool
	binding  *grant // of a bind that has yet to happen
}

// IsAtomic reports whether r is an atomic operation.
func (r *Request) IsAtomic() bool {
	return r.Opcode == device.OpCompareSwap || r.Opcode == device.OpFetchAdd
}

// AwaitsResponse reports whether r is a read or an atomic operation.
func (r *Request) AwaitsResponse() bool { return r.Opcode == device.OpRead || r.IsAtomic() }

// IsLocal reports whether r sends nothing, and is for [SendQueue.RunLocal].
func (r *Request) IsLocal() bool { return r.Opcode == opBind || r.Opcode == device.OpLocalInvalidate }

// SendQueue holds a queue pair's requests until they complete. A request keeps its index
// for life, and a pointer to it is valid until the next post.
type SendQueue struct {
	qp             *QP
	queue          workQueue[Request]
	sources, sinks localKeys
}

func (s *SendQueue) init(q *QP, depth, maxSGE int) {
	s.qp = q
	s.queue.depth, s.queue.maxSGE = depth, maxSGE
	s.sources = localKeys{pd: q.pd}
	s.sinks = localKeys{pd: q.pd, need: device.AccessLocalWrite}
}

// Head is the index of the oldest request.
func (s *SendQueue) Head() uint64 { return s.queue.head }

// Tail is the index that the next request will get.
func (s *SendQueue) Tail() uint64 { return s.queue.tail }

// Len is the number of requests.
func (s *SendQueue) Len() int { return s.queue.Len() }

// At returns request i.
func (s *SendQueue) At(i uint64) *Request { return s.queue.at(i) }

// Source is the memory that request i sends or writes.
func (s *SendQueue) Source(i uint64) Buffer {
	return Buffer{s.queue.list(i, int(s.At(i).NumSGE)), &s.sources}
}

// Sink is the memory that takes request i's response.
func (s *SendQueue) Sink(i uint64) Buffer {
	return Buffer{s.queue.list(i, int(s.At(i).NumSGE)), &s.sinks}
}

// Full reports whether a post would be refused for want of room.
func (s *SendQueue) Full() bool {
	n := s.Len()
	return n > s.queue.depth || n == s.queue.depth && !s.queue.First().internal
}

// Post checks and adds requests, as [device.QP.PostSend] says, and counts the bytes of
// their buffers.
func (s *SendQueue) Post(wrs []device.SendWR, sges []device.SGE) (n int, bytes uint64, _ error) {
	for i := range wrs {
		wr := &wrs[i]
		if most := min(s.queue.maxSGE, len(sges)); int(wr.NumSGE) > most {
			return i, bytes, errSegments(wr.NumSGE, most)
		}
		own := sges[:wr.NumSGE]
		length := totalLength(own)
		switch wr.Opcode {
		case device.OpSend, device.OpSendInvalidate, device.OpWrite, device.OpWriteImm, device.OpRead,
			device.OpLocalInvalidate:
			if length > MaxMessage {
				return i, bytes, Invalid("a message of %d bytes is over the limit of %d", length, MaxMessage)
			}
		case device.OpCompareSwap, device.OpFetchAdd:
			if length != AtomicSize || len(own) != 1 {
				return i, bytes, Invalid("an atomic operation needs one segment of %d bytes", AtomicSize)
			}
		default:
			return i, bytes, Invalid("there is no operation %d", wr.Opcode)
		}
		if s.Full() {
			return i, bytes, errQueueFull
		}
		*s.queue.add(own) = Request{SendWR: *wr, Length: int(length)}
		bytes += length
		sges = sges[wr.NumSGE:]
	}
	return len(wrs), bytes, nil
}

// PostBind checks and adds a bind. Its key gives no access until RunLocal.
func (s *SendQueue) PostBind(wr device.BindWR) (device.Key, error) {
	if s.Full() {
		return 0, errQueueFull
	}
	g, err := newBinding(s.qp, wr)
	if err != nil {
		return 0, err
	}
	*s.queue.add(nil) = Request{SendWR: device.SendWR{ID: wr.ID, Opcode: opBind, Flags: wr.Flags}, binding: g}
	return g.key, nil
}

// PostInternal starts the queue with a request of the wire's own, of no bytes, which
// takes no room and has no completion.
func (s *SendQueue) PostInternal(wr device.SendWR) {
	*s.queue.add(nil) = Request{SendWR: wr, internal: true}
}

// RunLocal carries out a bind or an invalidation. A second call does nothing, so a wire
// may pass over r again. If it fails, the status is [device.StatusWindowBind]. It waits
// for the old key's users, so the caller must hold no [Span].
func (s *SendQueue) RunLocal(r *Request) error {
	if r.Opcode != opBind {
		return s.qp.invalidateLocal(r.RKey)
	}
	if r.binding == nil {
		return nil
	}
	err := r.binding.bind()
	if err == nil {
		r.binding = nil
	}
	return err
}

// Retire completes the requests at the head that have succeeded: reads and atomics that
// are answered, and others whose index is below done.
func (s *SendQueue) Retire(done uint64) {
	var batch [8]device.Completion
	n := 0
	for queue := &s.queue; queue.head < queue.tail; queue.head++ {
		r := queue.First()
		if !r.Answered && (queue.head >= done || r.AwaitsResponse()) {
			break
		}
		if r.Flags&device.SendSignaled == 0 {
			continue
		}
		batch[n] = device.Completion{ID: r.ID, QP: s.qp.num}
		n++
		if n == len(batch) {
			s.qp.sendCQ.push(false, batch[:]...)
			n = 0
		}
	}
	if n > 0 {
		s.qp.sendCQ.push(false, batch[:n]...)
	}
}

// Fail completes request i with status. Those before it are flushed, or its completion
// would pass them off as successes.
func (s *SendQueue) Fail(i uint64, status device.Status) {
	for s.queue.head <= i {
		completion := device.Completion{QP: s.qp.num, Status: device.StatusFlushed}
		if s.queue.head == i {
			completion.Status = status
		}
		r := s.drop()
		if !r.internal {
			completion.ID = r.ID
			s.qp.sendCQ.push(true, completion)
		}
	}
}

// Flush forgets the requests that are left. The oldest completes as flushed, signalled
// or not, which marks where success ended.
func (s *SendQueue) Flush() {
	if s.Len() > 0 && s.queue.First().internal {
		s.drop()
	}
	if s.Len() > 0 {
		s.Fail(s.queue.head, device.StatusFlushed)
	}
	for s.Len() > 0 {
		s.drop()
	}
}

// drop removes the oldest request, and frees the key of a bind that will never happen.
func (s *SendQueue) drop() *Request {
	r := s.queue.First()
	s.queue.Pop()
	if r.binding != nil {
		s.qp.pd.dev.keys.revoke(r.binding)
		r.binding = nil
	}
	return r
}
