package ibcm

import "github.com/udapl/udapl/internal/device"

// This file is what a connection does with each message, state by state. A message
// that has no case for the state is a late copy, and is dropped.

func (c *Conn) receive(in received) {
	switch in.kind {
	case req:
		// In repSent, the REP's own timer answers.
		if c.state == reqReceived {
			c.send(&message{kind: mra, subject: aboutREQ, serviceTimeout: serviceTimeout})
		}
	case mra:
		if c.state == reqSent && in.subject == aboutREQ || c.state == repSent && in.subject == aboutREP {
			c.unanswered.extend(in.serviceTimeout.Duration())
		}
	case rej:
		c.receiveRejection(in)
	case rep:
		c.receiveReply(in)
	case rtu:
		c.confirm()
	case dreq:
		if in.QP == c.localQP {
			c.receiveDisconnect(in)
		}
	case drep:
		if c.state == dreqSent {
			c.enter(timewait)
			c.raise(Event{Kind: device.Disconnected})
		}
	}
}

func (c *Conn) receiveRejection(in received) {
	switch c.state {
	case reqSent, reqReceived, repSent:
		c.enter(closed)
	case established:
		// The acceptor gave up before it had the RTU.
		c.enter(timewait)
	case dreqSent:
		// The peer has gone, which is all that was asked of it.
		c.enter(timewait)
		c.raise(Event{Kind: device.Disconnected})
		return
	case dreqReceived, timewait, closed:
		return
	}
	c.raise(Event{Kind: device.Rejected, Reason: in.reason, Info: in.info, Terms: Terms{PrivateData: in.PrivateData}})
}

func (c *Conn) receiveReply(in received) {
	switch {
	case c.passive:
	case c.state == established, c.state == dreqSent:
		c.m.answer(in.via(c), &message{kind: rtu}) // The first was lost.
	case c.state != reqSent, in.localID == 0:
	case c.m.endStale(in):
		c.m.refuse(in.via(c), device.RejectStale)
		c.enter(closed)
		c.raise(Event{Kind: device.Rejected, Reason: device.RejectStale})
	default:
		c.remoteID = in.localID
		c.learnRemoteQP(in)
		c.enter(established)
		c.raise(Event{Kind: device.Established, Terms: in.Terms})
		c.send(&message{kind: rtu})
	}
}

func (c *Conn) receiveDisconnect(in received) {
	c.confirm() // Only a peer that has the REP can name this queue pair.
	switch c.state {
	case established:
		c.tid = in.tid
		c.enter(dreqReceived)
		c.raise(Event{Kind: device.Disconnected})
	case dreqSent:
		// The two requests crossed, and each answers the other.
		c.tid = in.tid
		c.answerDisconnect()
		c.raise(Event{Kind: device.Disconnected})
	case timewait:
		c.m.answer(in.via(c), &message{kind: drep})
	case reqSent, reqReceived, repSent, dreqReceived, closed:
	}
}

// via makes an answer go the way of c's own messages, whose Q_Key may differ from
// the one that came.
func (in received) via(c *Conn) received {
	in.from = c.peer
	return in
}
