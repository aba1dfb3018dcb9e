package openibcma

import (
	"sync"
	"sync/atomic"
)

// inbox holds, in order, the inputs whose senders cannot wait for the connection's lock:
// the device's events, completions and timers. A goroutine serves it while it has any.
// So a connection that waits, as for an adapter to destroy its queue pair, delays no other.
type inbox struct {
	reviewDue atomic.Bool // a review is among the inputs

	mu      sync.Mutex // a leaf
	inputs  []*input
	serving bool
}

// add reports whether the caller must have the inbox served.
func (b *inbox) add(in *input) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inputs = append(b.inputs, in)
	first := !b.serving
	b.serving = true
	return first
}

// take returns all the inputs. If there are none, the serving has ended.
func (b *inbox) take() []*input {
	b.mu.Lock()
	defer b.mu.Unlock()
	inputs := b.inputs
	b.inputs, b.serving = nil, len(inputs) > 0
	return inputs
}

func (b *inbox) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.serving
}

// Review's caller holds locks that come after the owner's.
func (c *conn) Review() {
	if c.inbox.reviewDue.CompareAndSwap(false, true) {
		c.post(happened(review, nil))
	}
}

// post has in delivered soon, and does not wait.
func (c *conn) post(in *input) {
	if !c.inbox.add(in) {
		return
	}
	select {
	case c.m.handover <- c:
	default:
		c.m.tasks.Go(c.serve)
	}
}

// serveInboxes takes an inbox whenever it is free. That spares most endings a new
// goroutine, whose stack would have to grow.
func (m *manager) serveInboxes() {
	for {
		select {
		case c := <-m.handover:
			c.serve()
		case <-m.closed:
			return
		}
	}
}

// dispatch is post for the manager's goroutine. The steps of a handshake that goes well
// are quick, so that goroutine takes them itself if it can, which saves a hand-over.
func (c *conn) dispatch(in *input) {
	const quick = addrResolved | routeResolved | established
	mu := c.mu.Load()
	if !in.kind.is(quick) || !c.inbox.empty() || !mu.TryLock() {
		c.post(in)
		return
	}
	defer mu.Unlock()
	if c.mu.Load() == mu {
		c.deliver(in)
	} else {
		c.post(in)
	}
}

func (c *conn) serve() {
	for {
		inputs := c.inbox.take()
		if len(inputs) == 0 {
			return
		}
		c.m.serving <- struct{}{}
		for _, in := range inputs {
			mu := c.lock()
			c.deliver(in)
			mu.Unlock()
			if in.waiter != nil {
				in.waiter.Done()
			}
		}
		<-c.m.serving
	}
}

// lock takes the lock of whoever owns c by the time that it is had.
func (c *conn) lock() *sync.Mutex {
	for {
		mu := c.mu.Load()
		mu.Lock()
		if c.mu.Load() == mu {
			return mu
		}
		mu.Unlock()
	}
}

// deliver steps c, unless in is from a timer, an identifier or a queue pair that c has let
// go of meanwhile.
func (c *conn) deliver(in *input) {
	current := true
	switch {
	case in.timer != nil:
		current = c.takeExpiry(in.timer)
	case in.kind == review:
		c.inbox.reviewDue.Store(false)
	case in.kind == qpError:
		current = in.QP == c.qp
	case !in.kind.is(portDown | deviceLost):
		current = in.ID == c.id
	}
	if current {
		c.step(in)
	}
}
