package openibcma

import (
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// This file has the actions that report a connection's outcomes, and counts those.

func (c *conn) reportEstablished(privateData []byte) *input {
	c.terms.PrivateData = nil
	c.m.outcomes.of(dat.Established).Add(1)
	c.owner.Established(privateData, int(c.terms.ReadsOut))
	if c.terms.Keepalive > 0 {
		c.keepalive.arrived = c.owner.Traffic().Arrived
	}
	return resume(c, nil)
}

// fail ends an attempt that never connected.
func fail(c *conn, in *input) *input {
	c.destroyID()
	c.reportFinal(in)
	return release(c, in)
}

// end ends a connection. The peer is told before the queue pair stops.
func end(c *conn, in *input) *input {
	answerPeer(c, in)
	c.reportFinal(in)
	if !c.m.attr.Caps.Has(device.CapTimewait) || in.kind.is(deviceLost) {
		return happened(noTimewait, nil)
	}
	return nil
}

func (c *conn) reportFinal(in *input) {
	c.m.route(c, c.id, nil)
	final := dat.Event{Number: in.number}
	if in.event != EventDisconnected {
		final.Err = c.explain(in)
		c.m.log.Info("connection failed", "conn", c.serial, "error", final.Err)
	}
	if in.event == EventRejectedWithData {
		final.PrivateData = in.PrivateData[wordSize:]
	}
	c.m.outcomes.of(final.Number).Add(1)
	if in.kind == qpError {
		c.owner.Faulted(final.Err)
	}
	c.owner.Ended(final)
}

func (c *conn) explain(in *input) *Cause {
	cause := &Cause{Number: in.number, Event: in.event, Remote: c.remote, Err: in.Err}
	if cause.Err == nil && c.postponed != nil {
		cause.Err = c.postponed.Err
	}
	cause.Status, _ = errors.AsType[syscall.Errno](cause.Err)
	source := in
	if in.kind == redirectRefused {
		cause.Redirect, source = c.dial.redirect, c.dial.rejection
	}
	if source.kind.is(fromDevice &^ callFailed) {
		cause.CMEvent, cause.Reason = source.kind.String(), RejectReason(source.Reason)
	}
	return cause
}

// release is the last action on every path.
func release(c *conn, _ *input) *input {
	c.destroyID()
	c.m.forget(c)
	if c.owner != nil {
		c.owner.Released()
	}
	return nil
}

func (c *conn) destroyID() {
	if id := c.id; id != nil {
		c.m.route(c, nil, nil)
		c.m.note("destroying a CM identifier", id.Destroy())
	}
}

// outcomes counts those of one adapter.
type outcomes struct {
	events                 [dat.Unreachable - dat.Established + 1]atomic.Uint64
	redirects, backlogFull atomic.Uint64
}

func (o *outcomes) of(number dat.EventNumber) *atomic.Uint64 {
	return &o.events[number-dat.Established]
}

func (m *manager) Outcomes() spi.Outcomes {
	o := &m.outcomes
	return spi.Outcomes{
		Established:     o.of(dat.Established).Load(),
		Disconnected:    o.of(dat.Disconnected).Load(),
		Broken:          o.of(dat.Broken).Load(),
		PeerRejected:    o.of(dat.PeerRejected).Load(),
		NonPeerRejected: o.of(dat.NonPeerRejected).Load(),
		Unreachable:     o.of(dat.Unreachable).Load(),
		TimedOut:        o.of(dat.TimedOut).Load(),
		AcceptFailed:    o.of(dat.AcceptCompletionError).Load(),
		Redirected:      o.redirects.Load(),
		BacklogFull:     o.backlogFull.Load(),
	}
}
