package soft

import (
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// checksPerTimeout is how often in one PeerTimeout a wait on the peer is checked.
const checksPerTimeout = 8

// clock holds a connection's time limits. Neither timer runs while it idles.
type clock struct {
	// The limit of the present state, or of the wait for a receive.
	deadline      time.Time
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

func (c *conn) setDeadline(after time.Duration) {
	c.clock.deadline = time.Now().Add(after)
	if c.clock.deadlineTimer == nil {
		c.clock.deadlineTimer = time.AfterFunc(after, c.deadlinePassed)
	} else {
		c.clock.deadlineTimer.Reset(after)
	}
}

func (c *conn) clearDeadline() {
	if !c.clock.deadline.IsZero() {
		c.clock.deadline = time.Time{}
		c.clock.deadlineTimer.Stop()
	}
}

func (c *conn) deadlinePassed() {
	c.mu.Lock()
	defer c.unlock()
	// The deadline may have moved while this call waited for the lock.
	if c.state == closed || c.clock.deadline.IsZero() || time.Now().Before(c.clock.deadline) {
		return
	}
	config := &c.dev.config
	switch {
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
		c.tx.held = false
		c.transmit()
	}
}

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
	progress := c.rx.bytes
	if c.tx.reads > 0 {
		progress += c.tx.bytes
	}
	switch limit := c.dev.config.PeerTimeout; {
	case c.clock.output.expired(len(c.tx.backlog) > 0, c.tx.bytes):
		c.lose(fmt.Errorf("the peer read nothing for %v: %w", limit, syscall.ETIMEDOUT))
	case c.clock.input.expired(c.owedInput(), progress):
		c.lose(fmt.Errorf("the peer left a message unfinished or a read unanswered for %v: %w", limit, syscall.ETIMEDOUT))
	}
}
