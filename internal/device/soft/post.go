package soft

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// sendEntry is a request in the send queue.
type sendEntry struct {
	device.SendWR
	binding  *grant // of a bind that has yet to happen
	length   int
	msn      uint32 // of its untagged message, once that has begun
	answered bool
	internal bool // the ready-to-receive message, which has no completion
}

// opBind is the opcode of a bind, as verbs numbers it.
const opBind device.Opcode = 8

func (e *sendEntry) awaitsResponse() bool {
	return e.Opcode == device.OpRead || e.isAtomic()
}

func (e *sendEntry) isAtomic() bool {
	return e.Opcode == device.OpCompareSwap || e.Opcode == device.OpFetchAdd
}

// discardBinding frees the key of a bind that will never happen.
func (e *sendEntry) discardBinding() {
	if g := e.binding; g != nil {
		e.binding = nil
		g.pd.dev.keys.revoke(g)
	}
}

func (c *conn) post(wrs []device.SendWR, sges []device.SGE) (n int, err error) {
	c.mu.Lock()
	defer c.unlock()
	if !c.wasOpen {
		return 0, errNotConnected
	}
	for ; n < len(wrs); n++ {
		if err = c.enqueue(&wrs[n], sges); err != nil {
			break
		}
		sges = sges[wrs[n].NumSGE:]
	}
	if c.stopped {
		c.dropSends()
	} else if len(c.tx.backlog) == 0 && !c.postpone() {
		c.transmit()
		c.tx.burst.wrote()
	}
	return n, err
}

func (c *conn) enqueue(wr *device.SendWR, sges []device.SGE) error {
	if most := min(c.qp.sendSGE, len(sges)); int(wr.NumSGE) > most {
		return errSegments(wr.NumSGE, most)
	}
	sges = sges[:wr.NumSGE]
	length := totalLength(sges)
	switch wr.Opcode {
	case device.OpSend, device.OpSendInvalidate, device.OpWrite, device.OpWriteImm, device.OpRead,
		device.OpLocalInvalidate:
		if length > maxMessage {
			return invalid("a message of %d bytes is over the limit of %d", length, maxMessage)
		}
	case device.OpCompareSwap, device.OpFetchAdd:
		if length != atomicSize || len(sges) != 1 {
			return invalid("an atomic operation needs one segment of %d bytes", atomicSize)
		}
	default:
		return invalid("there is no operation %d", wr.Opcode)
	}
	if c.sendQueueFull() {
		return errQueueFull
	}
	*c.tx.queue.push(sges) = sendEntry{SendWR: *wr, length: int(length)}
	c.tx.burst.bytes += min(int(length), burstBytes) + frameOverhead
	return nil
}

func totalLength(sges []device.SGE) (length uint64) {
	for i := range sges {
		length += uint64(sges[i].Length)
	}
	return length
}

func (c *conn) sendQueueFull() bool {
	queue := &c.tx.queue
	return queue.len() > c.qp.sendDepth || queue.len() == c.qp.sendDepth && !queue.at(queue.head).internal
}

func (c *conn) postBind(wr device.BindWR) (device.Key, error) {
	c.mu.Lock()
	defer c.unlock()
	if !c.wasOpen {
		return 0, errNotConnected
	}
	if c.sendQueueFull() {
		return 0, errQueueFull
	}
	g, err := newBinding(c.qp, wr)
	if err != nil {
		return 0, err
	}
	*c.tx.queue.push(nil) = sendEntry{SendWR: device.SendWR{ID: wr.ID, Opcode: opBind, Flags: wr.Flags}, binding: g}
	if c.stopped {
		c.dropSends()
	} else {
		c.transmit()
	}
	return g.key, nil
}

// A system call costs as much as some fifty small posts, so posts that come in
// a burst share one. The first few go at once, and so does a post that answers
// a message, which leaves a request and its reply as fast as without this.
const (
	burstGap   = 3 * time.Microsecond // a longer pause ends a burst
	burstStart = 2                    // posts that are written at once
	burstBytes = 16 << 10             // as much as this is worth a call of its own
	// When postponed posts were left to the timer, the program does not come back
	// for them by itself, and so many posts are then written at once.
	strandedAfter   = 100 * time.Microsecond
	strandedPenalty = 1024
)

// burst tracks how closely posts follow each other.
type burst struct {
	last    time.Duration // when the last one returned
	posts   int
	bytes   int // not yet written
	penalty int
	listed  bool // with the poller
}

func (b *burst) wrote() { b.last = now() }

// postpone reports whether the latest posts can wait for more. The poller has
// them written once their program polls in vain or waits, or else from a timer.
func (c *conn) postpone() bool {
	b := &c.tx.burst
	if b.penalty > 0 {
		b.penalty--
		return false
	}
	if b.posts++; b.posts <= burstStart {
		return false
	}
	posted := now()
	if posted-b.last > burstGap {
		b.posts = 1
		return false
	}
	if b.bytes >= burstBytes || c.sendQueueFull() || c.qp.straddles() {
		return false
	}
	b.last = posted
	b.listed = c.qp.poller.postpone(c, b.listed)
	return b.listed
}

// writePostponed is the poller's call for what postpone left.
func (c *conn) writePostponed(byTimer bool) {
	c.mu.Lock()
	defer c.unlock()
	b := &c.tx.burst
	if b.listed = false; b.bytes == 0 {
		return
	}
	if byTimer && now()-b.last > strandedAfter {
		b.penalty = strandedPenalty
	}
	c.transmit()
	b.wrote()
}
