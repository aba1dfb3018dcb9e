package openibcma

import (
	"errors"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// This file watches over a live connection, and takes it down in order.

const (
	// flushGrace is how long a flush waits for the event that explains it, such as
	// a disconnect on iWARP or a link that went down.
	flushGrace = 2 * time.Second
	// timewaitLimit outlasts the kernel's retries of a disconnect request, about
	// 77 seconds, after which TIMEWAIT_EXIT is not coming.
	timewaitLimit = 90 * time.Second
)

var errStopped = errors.New("the queue pair stopped, and the device gave no reason")

// Review runs in a goroutine of its own, since its caller holds locks that come
// after the owner's.
func (c *conn) Review() {
	if c.reviewDue.CompareAndSwap(false, true) {
		c.m.tasks.Go(func() {
			defer c.lock().Unlock()
			c.reviewDue.Store(false)
			c.review()
		})
	}
}

func (c *conn) review() {
	if c.phase&(accepting|connected|draining) == 0 {
		return
	}
	outstanding := 0
	if c.phase == draining {
		c.owner.Quiesce()
		outstanding = c.owner.Traffic().Outstanding
	}
	switch health := c.owner.Health(); {
	case c.phase == accepting:
		if health.EarlyData && !c.notified {
			c.notified = true
			c.m.note("notifying the CM", c.id.Notify())
		}
	case c.answerDue && (outstanding == 0 || health.Fault != nil || health.Stopped):
		c.step(happened(disconnectDone, nil))
	case health.Fault != nil:
		c.step(happened(transportFault, health.Fault))
	case health.Stopped:
		if !c.suspect {
			c.suspect = true
			c.tick.set(c, flushGrace, func() { c.step(happened(transportFault, errStopped)) })
		}
	case c.phase == connected:
	case outstanding == 0:
		c.requestDisconnect()
	case outstanding != c.outstanding:
		c.outstanding = outstanding
		c.limitDrain()
	}
}

// limitDrain bounds the wait for one more request to complete.
func (c *conn) limitDrain() {
	if c.answerDue {
		c.deadline.set(c, c.m.config.DisconnectTimeout, func() { c.step(happened(disconnectDone, nil)) })
		return
	}
	limit := c.m.config.DrainTimeout
	c.deadline.set(c, limit, func() {
		c.step(happened(transportFault, fmt.Errorf("a graceful disconnect gave up: no posted request completed for %v", limit)))
	})
}

func (c *conn) scheduleKeepalive() {
	if c.terms.Keepalive > 0 {
		c.keepaliveIn(c.terms.Keepalive, c.owner.Traffic(), false)
	}
}

func (c *conn) keepaliveIn(delay time.Duration, before spi.Traffic, probed bool) {
	interval := c.terms.Keepalive
	c.tick.set(c, delay, func() {
		// An iWARP write completes when TCP has it, so only a read proves anything,
		// and nothing times it out. Elsewhere the transport's retries do both.
		iwarp := c.m.attr.Transport == device.IWARP
		now := c.owner.Traffic()
		if iwarp && now.Arrived != before.Arrived {
			// A message is proof enough, and an empty read breaks a soft iWARP peer that
			// is busy sending. Looking again sooner still finds a loss within two intervals.
			c.keepaliveIn(interval/2, now, false)
			return
		}
		opcode := device.OpWrite
		if iwarp && c.terms.ReadsOut > 0 {
			opcode = device.OpRead
		}
		if iwarp && probed && now.Completed == before.Completed {
			c.step(happened(transportFault, fmt.Errorf("no answer to a keepalive within %v; the peer has gone, or a message is waiting for a receive: %w", interval, dat.StatusTransport)))
			return
		}
		c.owner.Probe(opcode)
		c.keepaliveIn(interval, now, true)
	})
}

func (c *conn) Disconnect(flags dat.CloseFlags) {
	switch {
	case flags == dat.Abrupt || c.phase&live == 0:
		c.step(happened(disconnectDone, nil))
	case c.phase == connected:
		c.phase = draining
		c.review()
	}
}

// requestDisconnect leaves the queue pair in service until the peer answers, so
// that what the peer has sent is still received and acknowledged.
func (c *conn) requestDisconnect() {
	c.phase = disconnecting
	c.tick.stop()
	done := func() { c.step(happened(disconnectDone, nil)) }
	if err := c.id.Disconnect(); err != nil {
		c.m.note("disconnecting", err)
		done()
		return
	}
	c.deadline.set(c, c.m.config.DisconnectTimeout, done)
}

// stepTimewait follows the final event, when only the identifier is left.
func (c *conn) stepTimewait(in *input) {
	switch in.Kind {
	case device.TimewaitExit, device.DeviceRemoval:
		c.release()
	case device.Disconnected:
		// It may be the peer's own request, which crossed ours and needs an answer.
		c.m.note("disconnecting", c.id.Disconnect())
	default:
	}
}
