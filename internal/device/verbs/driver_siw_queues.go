//go:build linux && cgo

package verbs

import (
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/internal/device"
)

const (
	// ownRequest is the ID of the requests that the caller did not post.
	ownRequest device.WRID = math.MaxUint64

	// While requests are held, a CQ is polled for them at gaps between these two, since
	// its consumer may be waiting for something else.
	minHeldPoll = time.Millisecond
	maxHeldPoll = 16 * time.Millisecond
)

// siwSendQueue stands before a send queue, for three of siw's faults.
//
// siw completes a send or a write once TCP has it, ahead of earlier reads that still
// await their answers. So every read is signalled, and completions wait their turn.
//
// A request that must wait for a read, because it is fenced or is one read too many,
// also holds up the answers to the peer's reads. Two such peers would wait for each
// other for ever. So it waits here, and siw never sees a reason to.
//
// siw lends TCP the pages of an unsignalled request, which a later completion then does not
// give back. So such a request is signalled, which makes siw copy it.
//
// Locks are taken in this order: siwCQ.polling, posting, mu, siwCQ.mu.
type siwSendQueue struct {
	num    device.QPNum
	submit func([]device.SendWR, []device.SGE) (int, error)
	cq     *siwCQ

	// spoken is set by the first post, and heard by the first sign of the peer.
	spoken, heard atomic.Bool

	// posting is held over each call of submit.
	posting  sync.Mutex
	held     []device.SendWR
	heldSGEs []device.SGE
	amended  []device.SendWR
	isOver   bool

	mu        sync.Mutex
	readDepth int
	reads     int // submitted, and not yet answered
	// awaited is the requests that were signalled here, and the signalled ones behind them.
	awaited []awaitedRequest
}

type awaitedRequest struct {
	id                 device.WRID
	read, wanted, done bool
}

func (s *siwSendQueue) setReadDepth(depth int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDepth = depth
}

func (s *siwSendQueue) post(wrs []device.SendWR, sges []device.SGE) (int, error) {
	s.posting.Lock()
	defer s.posting.Unlock()
	s.spoken.Store(true)
	done := 0
	if len(s.held) == 0 {
		var err error
		done, err = s.submitReady(wrs, sges)
		if err != nil || done == len(wrs) {
			return done, err
		}
		s.cq.startHolding(s)
	}
	s.heldSGEs = append(s.heldSGEs, sges[countSGEs(wrs[:done]):countSGEs(wrs)]...)
	for _, wr := range wrs[done:] {
		wr.Flags &^= device.SendInline // The library would copy later, checking no key.
		s.held = append(s.held, wr)
	}
	return len(wrs), nil
}

// postOwn posts a request of no bytes, ahead of any that are held. Its failure would mean
// that the connection has ended, which shows elsewhere.
func (s *siwSendQueue) postOwn(opcode device.Opcode) {
	s.posting.Lock()
	defer s.posting.Unlock()
	if !s.isOver {
		_, _ = s.submitReady([]device.SendWR{{ID: ownRequest, Opcode: opcode, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr}}, nil)
	}
}

func countSGEs(wrs []device.SendWR) (n int) {
	for i := range wrs {
		n += int(wrs[i].NumSGE)
	}
	return n
}

var pageSize = uint64(os.Getpagesize())

func countBytes(sges []device.SGE) (n uint64) {
	for _, sge := range sges {
		n += uint64(sge.Length)
	}
	return n
}

// submitReady submits requests up to the first that must wait. It needs posting.
func (s *siwSendQueue) submitReady(wrs []device.SendWR, sges []device.SGE) (int, error) {
	ready := s.admit(wrs, sges)
	if len(ready) == 0 {
		return 0, nil
	}
	done, err := s.submit(ready, sges)
	if err != nil {
		s.withdraw(ready[done:])
	}
	return done, err
}

// admit returns the requests that can go now, as siw must see them, and awaits them.
func (s *siwSendQueue) admit(wrs []device.SendWR, sges []device.SGE) []device.SendWR {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.amended = s.amended[:0]
	for _, wr := range wrs {
		read, wanted := wr.Opcode == device.OpRead, wr.Flags&device.SendSignaled != 0
		// A read needs no fence, because iWARP answers reads in order.
		mustWait := read && s.reads >= s.readDepth || !read && wr.Flags&device.SendFence != 0
		if mustWait && s.reads > 0 {
			break
		}
		wr.Flags &^= device.SendFence
		if read {
			s.reads++
		}
		wouldBeLent := !wanted && countBytes(sges[:wr.NumSGE]) >= pageSize
		sges = sges[wr.NumSGE:]
		if read || wouldBeLent || wanted && len(s.awaited) > 0 {
			wr.Flags |= device.SendSignaled
			s.awaited = append(s.awaited, awaitedRequest{id: wr.ID, read: read, wanted: wanted})
		}
		s.amended = append(s.amended, wr)
	}
	return s.amended
}

// withdraw undoes admit for the requests that the device refused.
func (s *siwSendQueue) withdraw(wrs []device.SendWR) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, wr := range slices.Backward(wrs) {
		last := len(s.awaited) - 1
		if last < 0 || s.awaited[last].id != wr.ID {
			continue
		}
		if s.awaited[last].read {
			s.reads--
		}
		s.awaited = s.awaited[:last]
	}
}

// complete takes a completion of the send queue, and appends those whose turn has come.
func (s *siwSendQueue) complete(c device.Completion, ready []device.Completion) []device.Completion {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.awaited, func(r awaitedRequest) bool { return r.id == c.ID })
	switch {
	case at < 0:
		return appendCallers(ready, c)
	case c.Status != device.StatusSuccess:
		// The connection has ended, and what this overtakes counts as flushed.
		s.awaited = slices.Delete(s.awaited, 0, at+1)
		return appendCallers(ready, c)
	case s.awaited[at].read:
		s.reads--
		s.heard.Store(true)
	}
	s.awaited[at].done = true
	n := 0
	for ; n < len(s.awaited) && s.awaited[n].done; n++ {
		if s.awaited[n].wanted {
			ready = append(ready, device.Completion{ID: s.awaited[n].id, QP: s.num})
		}
	}
	s.awaited = slices.Delete(s.awaited, 0, n)
	return ready
}

// appendCallers appends c, unless the caller did not post its request.
func appendCallers(ready []device.Completion, c device.Completion) []device.Completion {
	if c.ID == ownRequest {
		return ready
	}
	return append(ready, c)
}

// resume submits the held requests that need wait no longer. If the device refuses one,
// it appends a failed completion, and the rest are left to be flushed.
func (s *siwSendQueue) resume(ready []device.Completion) []device.Completion {
	s.posting.Lock()
	defer s.posting.Unlock()
	done, err := s.submitReady(s.held, s.heldSGEs)
	if err != nil {
		ready = append(ready, device.Completion{ID: s.held[done].ID, QP: s.num, Status: device.StatusLocalQPOperation})
		done = len(s.held)
	}
	s.heldSGEs = slices.Delete(s.heldSGEs, 0, countSGEs(s.held[:done]))
	s.held = slices.Delete(s.held, 0, done)
	if len(s.held) == 0 {
		s.cq.stopHolding(s)
	}
	return ready
}

// stop returns once nothing more will be submitted but by the caller.
func (s *siwSendQueue) stop() {
	s.posting.Lock()
	defer s.posting.Unlock()
	s.isOver, s.held, s.heldSGEs = true, nil, nil
	s.cq.stopHolding(s)
}

// siwCQ implements [cqHooks].
type siwCQ struct {
	take func([]device.Completion) (int, error)
	wake func()

	// polling keeps the consumer and the timer apart.
	polling sync.Mutex
	ready   []device.Completion // in order
	taken   int                 // of ready
	scratch [16]device.Completion
	resumed []*siwSendQueue
	closed  bool

	mu      sync.Mutex
	queues  map[device.QPNum]*siwSendQueue
	holding map[*siwSendQueue]struct{}
	timer   *time.Timer
	gap     time.Duration
}

func newSIWCQ(take func([]device.Completion) (int, error), wake func()) *siwCQ {
	return &siwCQ{take: take, wake: wake, queues: map[device.QPNum]*siwSendQueue{}, holding: map[*siwSendQueue]struct{}{}}
}

func (c *siwCQ) join(s *siwSendQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queues[s.num] = s
}

// leave first sorts what has arrived, which needs the queue's record of its requests.
func (c *siwCQ) leave(s *siwSendQueue) {
	c.polling.Lock()
	defer c.polling.Unlock()
	c.takeAll()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.queues, s.num)
}

func (c *siwCQ) startHolding(s *siwSendQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding[s] = struct{}{}
	c.gap = minHeldPoll
	if c.timer == nil {
		c.timer = time.AfterFunc(c.gap, c.pollForHeld)
	} else if len(c.holding) == 1 {
		c.timer.Reset(c.gap)
	}
}

func (c *siwCQ) stopHolding(s *siwSendQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.holding, s)
}

// pollForHeld hides nothing from a parked consumer, whose CQ was armed before the
// completions came.
func (c *siwCQ) pollForHeld() {
	c.polling.Lock()
	defer c.polling.Unlock()
	if c.closed {
		return
	}
	moved := c.takeAll()
	// A post may have begun to hold just after its read's completion was sorted.
	c.mu.Lock()
	for s := range c.holding {
		c.resumed = append(c.resumed, s)
	}
	c.mu.Unlock()
	c.resume()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.gap = min(2*c.gap, maxHeldPoll)
	if moved {
		c.gap = minHeldPoll
	}
	if len(c.holding) > 0 {
		c.timer.Reset(c.gap)
	}
}

// takeAll empties the device's queues, and reports whether they had anything. A failure
// comes again at the consumer's poll. It needs polling.
func (c *siwCQ) takeAll() (moved bool) {
	arrived := c.scratch[:]
	for {
		n, err := c.take(arrived)
		c.sort(arrived[:n])
		moved = moved || n > 0
		if err != nil || n < len(arrived) {
			return moved
		}
	}
}

func (c *siwCQ) poll(out []device.Completion) (n int, err error) {
	c.polling.Lock()
	defer c.polling.Unlock()
	for more := true; more && len(c.ready)-c.taken < len(out); {
		n, err = c.take(out)
		more = err == nil && n == len(out)
		c.sort(out[:n])
	}
	n = copy(out, c.ready[c.taken:])
	c.taken += n
	if 2*c.taken >= len(c.ready) {
		c.ready, c.taken = slices.Delete(c.ready, 0, c.taken), 0
	}
	return n, err
}

// sort needs polling.
func (c *siwCQ) sort(arrived []device.Completion) {
	for _, completion := range arrived {
		s := c.find(completion.QP)
		switch {
		case completion.Kind == markedReceive:
			completion.Kind = device.RecvPlain
			c.ready = append(c.ready, completion)
			if s != nil {
				s.heard.Store(true)
			}
		case s == nil || s.cq != c:
			c.ready = appendCallers(c.ready, completion)
		default:
			c.ready = s.complete(completion, c.ready)
			if c.isHolding(s) && !slices.Contains(c.resumed, s) {
				c.resumed = append(c.resumed, s)
			}
		}
	}
	c.resume()
}

// resume needs polling.
func (c *siwCQ) resume() {
	for _, s := range c.resumed {
		before := len(c.ready)
		c.ready = s.resume(c.ready)
		if len(c.ready) > before {
			c.wake() // The device knows nothing of this completion.
		}
	}
	c.resumed = slices.Delete(c.resumed, 0, len(c.resumed))
}

func (c *siwCQ) find(num device.QPNum) *siwSendQueue {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queues[num]
}

func (c *siwCQ) isHolding(s *siwSendQueue) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, holding := c.holding[s]
	return holding
}

func (c *siwCQ) close() {
	c.polling.Lock()
	defer c.polling.Unlock()
	c.closed = true
}
