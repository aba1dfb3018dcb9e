package openibcma

import (
	"errors"
	"math"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// This file has the conditions and actions that take a connection down in order.

// maxFlushWaits bounds how often the flush timer runs, to half a minute in all.
const maxFlushWaits = 15

// endingState is what was seen when the flush, drain or answer timer last started.
type endingState struct {
	traffic      spi.Traffic
	delivered    uint64 // by the device's count, if it has one
	arrivalLimit uint64 // traffic.Arrived once the peer has sent a whole queue

	disconnects uint64 // of the whole adapter
	flushWaits  int
}

// inspect turns what the completions show into an input. It counts before it looks for
// failures, so that work which failed cannot pass for work that is done.
func inspect(c *conn, _ *input) *input {
	var traffic spi.Traffic
	if c.phase.is(delivering) {
		c.owner.Quiesce()
		traffic = c.owner.Traffic()
	}
	health := c.owner.Health()
	switch {
	case health.Fault != nil:
		return happened(workFailed, health.Fault)
	case health.Stopped:
		return happened(workFlushed, nil)
	case !c.phase.is(delivering):
		return nil
	case traffic.Outstanding == 0:
		return happened(workDone, nil)
	case traffic.Completed != c.ending.traffic.Completed:
		return happened(workCompleted, nil)
	}
	return nil
}

func workHasFailed(c *conn, _ *input) bool   { return c.owner.Health().Fault != nil }
func unacknowledged(_ *conn, in *input) bool { return errors.Is(in.Err, dat.StatusTransport) }

func awaitReason(c *conn, _ *input) *input {
	c.ending.disconnects = c.m.disconnects.Load()
	c.ending.flushWaits++
	return nil
}

// iwarpDisconnectsLag holds while the disconnects of other connections keep coming. A CM
// reports them one by one, long after their flushes, so this one's may be further behind.
func iwarpDisconnectsLag(c *conn, _ *input) bool {
	return c.onIWARP() && c.m.disconnects.Load() != c.ending.disconnects && c.ending.flushWaits < maxFlushWaits
}

func refuseRequests(c *conn, _ *input) *input {
	c.owner.Quiesce()
	return nil
}

func beginDrain(c *conn, in *input) *input {
	extendDrain(c, in)
	return inspect(c, in)
}

func extendDrain(c *conn, _ *input) *input {
	c.ending.traffic = c.owner.Traffic()
	c.ending.delivered = c.delivered()
	c.stopTimer(drainTimer)
	return nil
}

func peerIsTaking(c *conn, _ *input) bool {
	return c.delivered() != c.ending.delivered || c.owner.Traffic().Completed != c.ending.traffic.Completed
}

func (c *conn) delivered() uint64 {
	if metered, ok := c.qp.(device.MeteredQP); ok {
		return metered.Delivered()
	}
	return 0
}

// drainPeriod is how long a drain may go with no sign of progress.
func drainPeriod(c *conn) time.Duration {
	period := c.m.config.DrainTimeout
	if c.phase == crossing {
		period = c.m.config.DisconnectTimeout // the peer waits no longer
	}
	if keepalive := c.terms.Keepalive; c.onIWARP() && keepalive > 0 && keepalive < period/2 {
		period = 2 * keepalive // in which the keepalive would have found a dead peer
	}
	if _, metered := c.qp.(device.MeteredQP); metered {
		return period
	}
	// Nothing shows an unsignalled request going, so each gets a period of its own.
	requests := time.Duration(c.ending.traffic.Unsignalled + 1)
	return min(period, math.MaxInt64/requests) * requests
}

func mayAnswerLate(c *conn, _ *input) bool { return c.m.attr.Caps.Has(device.CapLateAnswer) }

// askPeer leaves the queue pair in service until the peer answers, so that what the peer
// has sent is still received and acknowledged.
func askPeer(c *conn, _ *input) *input {
	c.ending.traffic = c.owner.Traffic()
	c.ending.arrivalLimit = c.ending.traffic.Arrived + uint64(c.m.attr.MaxQPDepth)
	return failure(callFailed, c.id.Disconnect())
}

// peerIsDraining holds while messages keep coming from a peer that puts off its answer.
// One that sends more than a queue can hold is not draining.
func peerIsDraining(c *conn, _ *input) bool {
	arrived := c.owner.Traffic().Arrived
	return arrived != c.ending.traffic.Arrived && arrived <= c.ending.arrivalLimit
}

func extendWait(c *conn, _ *input) *input {
	c.ending.traffic = c.owner.Traffic()
	return nil
}

// acceptorClosed is how an acceptor that closes before its own ESTABLISHED looks to the
// side that has had one. No DISCONNECTED follows a rejection.
func acceptorClosed(_ *conn, in *input) bool { return in.Reason == device.RejectConsumer }

// answerPeer asks the peer to disconnect, or answers its request. It is right to repeat
// it: when requests cross, Linux raises no TIMEWAIT_EXIT otherwise.
func answerPeer(c *conn, _ *input) *input {
	c.m.note("disconnecting", c.id.Disconnect())
	return nil
}
