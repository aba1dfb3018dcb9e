package soft

import (
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// checksPerTimeout is how often in one PeerTimeout a wait on the peer is checked.
	checksPerTimeout = 8
	// longestWait keeps a deadline from overflowing.
	longestWait = 100 * 365 * 24 * time.Hour
)

// clock holds a connection's time limits. Neither timer is started again while it idles.
type clock struct {
	// The limit of the present state, or of the wait for a receive.
	deadline      time.Duration // as now() counts; zero for none
	due           time.Duration // when the timer fires, which may be earlier
	deadlineTimer *time.Timer

	// The watch on a peer that owes bytes or room for them. It compares counters
	// now and then, so that moving data never reads the time.
	watchTimer    *time.Timer
	watching      bool
	input, output stall
}

// stall counts the checks in a row that found a wait no further on.
type stall struct {
	seen   uint64
	checks int
}

func (s *stall) expired(waiting bool, progress uint64) bool {
	if s.checks++; !waiting || progress != s.seen {
		*s = stall{seen: progress}
	}
	return s.checks >= checksPerTimeout
}

func (k *clock) stop() {
	for _, timer := range [...]*time.Timer{k.deadlineTimer, k.watchTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
}

var epoch = time.Now()

// now reads the monotonic clock alone, at half the cost of time.Now.
func now() time.Duration { return time.Since(epoch) }

// setDeadline leaves alone a timer that will fire early, and sets it again then:
// a program that is slow to post receives moves the deadline with each message.
func (c *conn) setDeadline(after time.Duration) {
	k := &c.clock
	if k.deadline = now() + min(after, longestWait); k.due != 0 && k.due <= k.deadline {
		return
	}
	if k.due = k.deadline; k.deadlineTimer == nil {
		k.deadlineTimer = time.AfterFunc(after, c.deadlinePassed)
	} else {
		k.deadlineTimer.Reset(after)
	}
}

func (c *conn) clearDeadline() {
	if k := &c.clock; k.due != 0 {
		k.deadline, k.due = 0, 0
		k.deadlineTimer.Stop()
	}
}

func (c *conn) deadlinePassed() {
	c.mu.Lock()
	defer c.unlock()
	k := &c.clock
	if k.due = 0; c.state == closed || k.deadline == 0 {
		return
	}
	if left := k.deadline - now(); left > 0 {
		c.setDeadline(left)
		return
	}
	k.deadline = 0
	config := &c.dev.config
	switch {
	case c.state == closing && c.dev.ctx.Err() == nil && c.sock.undelivered() > 0 && c.delivered() != k.output.seen:
		k.output.seen = c.delivered() // the peer is slow, but still reading
		c.setDeadline(config.PeerTimeout)
	case c.state == closing:
		c.lose(fmt.Errorf("the peer did not read to the end after a disconnect: %w", syscall.ETIMEDOUT))
	case c.state == confirming:
		c.lose(fmt.Errorf("the requester did not confirm within %v: %w", config.HandshakeTimeout, syscall.ETIMEDOUT))
	case c.rx.starved:
		if c.sock.hungUp() {
			// The peer ended in order, and this side never asked for the message.
			c.stop()
			c.conclude(device.Event{Kind: device.Disconnected})
		}
		c.terminate(wire.Terminate{Code: wire.NoBuffer, Frame: c.rx.frame, HasFrame: true},
			fmt.Errorf("this side ended the connection because a message found no receive posted within %v: %w",
				config.ReceiveWait, syscall.ENOBUFS))
	default:
		c.firstFrameLate()
	}
}

// delivered grows while the peer reads. What was written would not do: the system
// asks for more only once much of its buffer is free.
func (c *conn) delivered() uint64 { return c.tx.bytes - uint64(c.sock.undelivered()) }

// owedInput reports whether the peer has begun something that it must finish.
func (c *conn) owedInput() bool {
	return !c.rx.starved && (c.tx.reads > 0 || c.rx.midFrame() || c.rx.inbox.taken)
}

// watchPeer starts the watch if the connection waits on the peer.
func (c *conn) watchPeer() {
	k := &c.clock
	if k.watching || c.state != open || len(c.tx.backlog) == 0 && !c.owedInput() {
		return
	}
	k.watching = true
	if interval := c.dev.config.PeerTimeout / checksPerTimeout; k.watchTimer == nil {
		k.watchTimer = time.AfterFunc(interval, c.checkPeer)
	} else {
		k.watchTimer.Reset(interval)
	}
}

func (c *conn) checkPeer() {
	c.mu.Lock()
	defer c.unlock()
	c.clock.watching = false
	if c.state != open {
		return
	}
	// A read request may wait behind other output, so that counts as progress.
	progress, delivered := c.rx.bytes, c.delivered()
	if c.tx.reads > 0 {
		progress += delivered
	}
	switch limit := c.dev.config.PeerTimeout; {
	case c.clock.output.expired(len(c.tx.backlog) > 0, delivered):
		c.lose(fmt.Errorf("the peer read nothing for %v: %w", limit, syscall.ETIMEDOUT))
	case c.clock.input.expired(c.owedInput(), progress):
		c.lose(fmt.Errorf("the peer left a message unfinished or a read unanswered for %v: %w", limit, syscall.ETIMEDOUT))
	}
}
