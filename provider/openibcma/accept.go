package openibcma

import (
	"slices"

	"github.com/udapl/udapl/internal/device"
)

// This file has the conditions and actions of the passive side, up to its connection.

func listenerClosed(_ *conn, in *input) bool { return in.listener == nil }
func backlogFull(_ *conn, in *input) bool    { return in.listener.full() }

// hasData looks past the length, which InfiniBand and RoCE pad.
func hasData(_ *conn, in *input) bool {
	return slices.ContainsFunc(in.PrivateData, func(b byte) bool { return b != 0 })
}

func offer(c *conn, in *input) *input {
	c.terms.ReadsIn, c.terms.ReadsOut = in.ReadsIn, in.ReadsOut // the most that Accept may take
	if err := in.listener.offer(c, in.PrivateData); err != nil {
		in.listener.logRefusal(c, err)
		return happened(rejectCall, err)
	}
	return nil
}

func turnAway(c *conn, in *input) *input {
	in.listener.logRefusal(c, errBacklogFull)
	c.m.outcomes.backlogFull.Add(1)
	return refuse(c, rejection([]byte(backlogWord), nil))
}

// rejection is the input that refuses a request. With a classPortInfo it is a redirect of
// the CM's own, where the device can send one.
func rejection(privateData, classPortInfo []byte) *input {
	return &input{kind: rejectCall, Event: device.Event{PrivateData: privateData, RejectInfo: classPortInfo}}
}

// refuse sends a rejection. That fails if the peer has given up, which changes nothing here.
func refuse(c *conn, in *input) *input {
	redirecting, canRedirect := c.id.(device.RedirectingID)
	switch {
	case in.kind != rejectCall: // the data is the request's
		c.m.note("rejecting", c.id.Reject(nil))
	case in.RejectInfo != nil && canRedirect:
		c.m.note("redirecting", redirecting.Redirect(in.RejectInfo, in.PrivateData))
	default:
		c.m.note("rejecting", c.id.Reject(in.PrivateData))
	}
	return release(c, in)
}

func sendReply(c *conn, _ *input) *input {
	qp, err := c.owner.NewQP()
	if err != nil {
		return happened(callFailed, err)
	}
	c.m.route(c, c.id, qp)
	return failure(callFailed, c.id.Accept(qp, c.terms.ConnParam))
}

func dataArrived(c *conn, _ *input) bool { return c.owner.Health().EarlyData }

func notifyCM(c *conn, _ *input) *input {
	c.m.note("notifying the CM", c.id.Notify())
	return nil
}

func establish(c *conn, _ *input) *input { return c.reportEstablished(nil) }

// establishFirst lets the application have the connection, and its data, before in ends it.
func establishFirst(c *conn, in *input) *input {
	postpone(c, in)
	return establish(c, in)
}
