package openibcma

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// This file has the conditions and actions of the keepalive. On InfiniBand and RoCE an
// empty write is enough, since the transport's retries time it out. On iWARP a write
// completes when TCP has it, so only a read proves anything, and nothing times that out.

// keepaliveState is what the keepalive timer saw and did when it last expired.
type keepaliveState struct {
	arrived   uint64
	completed uint32
	did       keepaliveStep
}

type keepaliveStep uint8

const (
	sentProbe keepaliveStep = iota + 1
	skippedProbe
)

func (c *conn) onIWARP() bool { return c.m.attr.Transport == device.IWARP }

// keepalivePeriod is shorter after a skipped probe, so that a loss is still found within
// two intervals.
func keepalivePeriod(c *conn) time.Duration {
	if c.keepalive.did == skippedProbe {
		return (c.terms.Keepalive + 1) / 2
	}
	return c.terms.Keepalive
}

// iwarpPeerIsSending is a rule of the wire: a peer that is sending gets no probe. Its
// messages are proof enough, and some iWARP peers fail on an empty read while they send.
func iwarpPeerIsSending(c *conn, _ *input) bool {
	return c.onIWARP() && c.owner.Traffic().Arrived != c.keepalive.arrived
}

// iwarpProbeUnanswered takes any completion for an answer, since the probe waits its turn.
func iwarpProbeUnanswered(c *conn, _ *input) bool {
	return c.onIWARP() && c.keepalive.did == sentProbe && c.owner.Traffic().Completed == c.keepalive.completed
}

func skipProbe(c *conn, _ *input) *input {
	c.noteKeepalive(skippedProbe)
	return nil
}

func probe(c *conn, _ *input) *input {
	c.noteKeepalive(sentProbe)
	if c.onIWARP() && c.terms.ReadsOut > 0 {
		c.owner.Probe(device.OpRead)
	} else {
		c.owner.Probe(device.OpWrite)
	}
	return nil
}

func (c *conn) noteKeepalive(did keepaliveStep) {
	traffic := c.owner.Traffic()
	c.keepalive = keepaliveState{arrived: traffic.Arrived, completed: traffic.Completed, did: did}
}
