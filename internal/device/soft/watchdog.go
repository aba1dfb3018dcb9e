package soft

import (
	"fmt"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device/emul"
)

// checksPerTimeout is how often in one PeerTimeout a wait on the peer is checked.
const checksPerTimeout = 8

// watchdog gives up on a peer that has stopped. It compares counters now and then, so
// that moving data never reads the time, and it has no timer while the connection idles.
type watchdog struct {
	conn          *conn
	tolerant      bool       // only the peer's machine has to answer
	stallTimer    emul.Timer // runs while an open connection's peer owes bytes, or room for them
	closingTimer  emul.Timer // bounds the state closing
	input, output stall
}

// stall counts the checks in a row that found a wait no further on.
type stall struct {
	seen   uint64
	checks int
}

func (s *stall) expired(waiting bool, progress uint64) bool {
	s.checks++
	if !waiting || progress != s.seen {
		*s = stall{seen: progress}
	}
	return s.checks >= checksPerTimeout
}

func (w *watchdog) init(c *conn) {
	w.conn = c
	w.stallTimer = emul.NewTimer(c, w.checkStall)
	w.closingTimer = emul.NewTimer(c, w.checkClosing)
}

func (w *watchdog) stop() {
	w.stallTimer.Stop()
	w.closingTimer.Stop()
}

// review starts the checks if the connection waits on the peer.
func (w *watchdog) review() {
	if c := w.conn; !w.stallTimer.IsSet() && c.state == open && w.waitsOnPeer() {
		w.stallTimer.Set(c.dev.config.PeerTimeout / checksPerTimeout)
	}
}

func (w *watchdog) waitsOnPeer() bool {
	c := w.conn
	if w.tolerant {
		return c.writer.bytes != w.output.seen
	}
	return c.writer.blocked() || c.reader.owed()
}

func (w *watchdog) checkStall() {
	c := w.conn
	if c.state != open {
		return
	}
	// A read request may wait behind other output, so that counts as progress.
	progress, delivered := c.reader.bytes, c.writer.delivered()
	if c.writer.unanswered > 0 {
		progress += delivered
	}
	switch limit := c.dev.config.PeerTimeout; {
	case w.tolerant:
		w.output.seen = delivered
		if c.transport.silence() >= limit {
			c.lose(fmt.Errorf("the peer's machine answered nothing for %v: %w", limit, syscall.ETIMEDOUT))
		}
	case w.output.expired(c.writer.blocked(), delivered):
		c.lose(fmt.Errorf("the peer read nothing for %v: %w", limit, syscall.ETIMEDOUT))
	case w.input.expired(c.reader.owed(), progress):
		c.lose(fmt.Errorf("the peer left a message unfinished or a read unanswered for %v: %w", limit, syscall.ETIMEDOUT))
	}
}

// limitClosing sets the time for closing, or shortens it.
func (w *watchdog) limitClosing(limit time.Duration) {
	if !w.closingTimer.IsSet() {
		w.output.seen = w.conn.writer.delivered()
	} else if w.closingTimer.Left() <= limit {
		return
	}
	w.closingTimer.Set(limit)
}

func (w *watchdog) checkClosing() {
	c := w.conn
	if c.state != closing {
		return
	}
	delivered := c.writer.delivered()
	stillReading := delivered != w.output.seen && delivered < c.writer.bytes
	if stillReading && c.dev.ctx.Err() == nil {
		w.limitClosing(c.dev.config.PeerTimeout)
		return
	}
	c.lose(fmt.Errorf("the peer did not read to the end after a disconnect: %w", syscall.ETIMEDOUT))
}
