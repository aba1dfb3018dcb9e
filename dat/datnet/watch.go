package datnet

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
)

// lease is how long the events are left to an application that has just waited
// for them, in the hope that it comes back.
const lease = 2 * time.Millisecond

// watch says who waits on the EVD, which takes one waiter.
//
// A blocked Read or Write does so itself, since a hand-over between goroutines costs
// as much as a message. A second call waits for the first. When no call has come by
// for a lease, the connection's own goroutine, the keeper, takes over: the peer
// needs its credits, and its Close an answer, whatever the application is doing.
type watch struct {
	waiter  waiter
	nudged  bool // a software event is on its way to the waiter
	visited bool // by a call, since the keeper last looked
	dormant bool // the keeper waits for its bell alone
	changed sync.Cond
	bell    chan struct{}
	events  [credits / 2]dat.Event // the waiter's
}

type waiter uint8

const (
	nobody waiter = iota
	aCall
	theKeeper
)

// await blocks a call until something may have changed. Like all that follows, it
// needs the lock, which it lets go of meanwhile.
func (c *Conn) await() {
	w := &c.watch
	w.visited = true
	switch w.waiter {
	case nobody:
		c.wait(aCall)
		if w.visited = true; w.dormant {
			c.ring()
		}
	case theKeeper:
		c.nudge()
		fallthrough
	case aCall:
		w.changed.Wait()
	}
}

func (c *Conn) wait(who waiter) {
	w := &c.watch
	w.waiter = who
	c.mu.Unlock()
	n, err := c.link.events.WaitBatch(context.Background(), w.events[:], 1)
	c.mu.Lock()
	w.waiter, w.nudged = nobody, false
	if err != nil {
		c.end(&socketError{syscall.ECONNABORTED, err})
	}
	c.apply(w.events[:n])
	w.changed.Broadcast()
}

// nudge ends the wait on the EVD, and so has every blocked call look again. To post
// fails only if the EVD is full or closed, and then the wait ends anyway.
func (c *Conn) nudge() {
	if w := &c.watch; w.waiter != nobody && !w.nudged {
		w.nudged = true
		_ = c.link.events.PostSoftware(0)
	}
}

// rouseKeeper ends the lease, for when the events matter and no call may come.
func (c *Conn) rouseKeeper() {
	if c.watch.visited = false; c.watch.waiter == nobody || c.flow.now.stage == closed || c.err != nil {
		c.ring()
	}
}

func (c *Conn) ring() {
	c.watch.dormant = false
	select {
	case c.watch.bell <- struct{}{}:
	default:
	}
}

// keep is the keeper. It frees the link when the connection ends.
func (c *Conn) keep() {
	defer close(c.released)
	defer c.link.close()
	timer := time.NewTimer(lease)
	defer timer.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := &c.watch; c.err == nil; {
		switch {
		case w.visited && c.flow.now.stage != closed:
			w.visited = false
			timer.Reset(lease)
		case w.waiter == nobody:
			c.wait(theKeeper)
			continue
		default:
			w.dormant = true
			timer.Stop()
		}
		c.mu.Unlock()
		select {
		case <-timer.C:
		case <-w.bell:
		}
		c.mu.Lock()
	}
}
