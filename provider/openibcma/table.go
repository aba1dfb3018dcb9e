package openibcma

import "github.com/udapl/udapl/dat"

// row is one rule. A connection that is in one of the phases and gets one of the inputs
// moves to the next phase, if the condition holds, and then takes the action.
type row struct {
	in    phase
	on    inputKind
	when  condition
	next  phase
	do    action
	event Event // what the action reports, if anything
}

// table is all that a connection does. The first row that matches wins.
var table = []row{
	// phase, input, condition, next phase, action, provider event

	// The active side resolves the address, then the route.
	{idle, connectCall, always, resolvingAddr, dial, none},
	{resolvingAddr, addrResolved, always, resolvingRoute, beginRoute, none},
	{resolvingAddr, addrError, mayRetryNow, same, retry, none},
	{resolvingAddr, addrError, mayRetryLater, addrPaused, wait, none},
	{resolvingAddr, addrError, always, released, fail, EventUnreachable},
	{addrPaused, pauseExpired, always, resolvingAddr, retry, none},
	{resolvingRoute, routeResolved, always, connecting, sendRequest, none},
	{resolvingRoute, routeError | callFailed, mayRetryNow, same, retry, none},
	{resolvingRoute, routeError | callFailed, mayRetryLater, routePaused, wait, none},
	{resolvingRoute, routeError | callFailed, always, released, fail, EventUnreachable},
	{routePaused, pauseExpired, always, resolvingRoute, retry, none},

	// Some answers to its request send it round again.
	{connecting, rejected, isRedirect, same, checkRedirect, none},
	{connecting, redirectAllowed, always, resolvingAddr, followRedirect, none},
	{connecting | resolvingRoute, redirectRefused, always, released, fail, EventRejected},
	{connecting, callFailed, localPortTaken, resolvingAddr, redial, none},
	{connecting, rejected, staleQueuePair, backingOff, wait, none},
	{backingOff, backoffExpired, always, resolvingAddr, redial, none},

	// The others are its outcome.
	{connecting, established, always, connected, takeReply, EventConnected},
	{connecting, rejected, byApplication, released, fail, EventRejectedWithData},
	{connecting, rejected, byFullBacklog, released, fail, EventTooManyRequests},
	{connecting, rejected, always, released, fail, EventRejected},
	{connecting, callFailed, refused, released, fail, EventRejected},
	{connecting, unreachable | connectError | callFailed, timedOut, released, fail, EventTimeout},
	{connecting, unreachable | connectError, always, released, fail, EventUnreachable},
	{connecting, callFailed, noRoute, released, fail, EventUnreachable},

	// The passive side offers a request to the application, and waits for its answer.
	{idle, connectRequest, listenerClosed, released, refuse, none},
	{idle, connectRequest, backlogFull, released, turnAway, EventTooManyRequests},
	{idle, connectRequest, hasData, pending, offer, EventRequestPendingWithData},
	{idle, connectRequest, always, pending, offer, EventRequestPending},
	{pending, rejected | unreachable | connectError | disconnected | callFailed | deviceLost, always, abandoned, postpone, none},
	{pending, acceptCall, always, accepting, sendReply, none},
	{abandoned, acceptCall, always, accepting, resume, none},
	{unanswered, rejectCall, always, released, refuse, none},

	// The peer's last handshake message may be late or lost, while its data is not.
	{accepted, established, always, connected, establish, EventRequestAcked},
	{accepting, review, dataArrived, notified, notifyCM, none},
	{accepted, disconnected, dataArrived, connected, establishFirst, EventRequestAcked},
	{accepted, disconnected, always, released, fail, EventBroken},
	{accepted, rejected, always, released, fail, EventRejected},
	{accepted, callFailed, refused, released, fail, EventRejected},
	{accepted, unreachable | connectError | callFailed, timedOut, released, fail, EventTimeout},
	{accepted, unreachable | connectError, always, released, fail, EventUnreachable},

	// Either side, until it is connected. A rejection can stop the queue pair too, so
	// the CM's verdict goes before a queue pair's error.
	{attempting, qpError, always, same, postpone, none},
	{attempting, attemptExpired, always, released, fail, EventTimeout},
	{attempting, portDown, always, released, fail, EventUnreachable},
	{attempting, deviceLost, always, released, fail, EventBroken},
	{attempting, callFailed, always, released, fail, EventLocalFailure},
	{attempting, abruptCall | gracefulCall, always, released, fail, EventDisconnected},

	// A connection in use. A flush is no fault in itself: on iWARP it is the first sign
	// of the peer's disconnect.
	{live, review, always, same, inspect, none},
	{connected, keepaliveExpired, iwarpPeerIsSending, same, skipProbe, none},
	{connected, keepaliveExpired, iwarpProbeUnanswered, timewait, end, EventBroken},
	{connected, keepaliveExpired, always, same, probe, none},
	{connected | draining, workFlushed, always, stopped, awaitReason, none},
	{stopped, flushExpired, iwarpDisconnectsLag, same, awaitReason, none},
	{stopped, flushExpired, always, timewait, end, EventBroken},

	// A graceful disconnect delivers what was posted, and then asks the peer.
	{connected, gracefulCall, always, draining, beginDrain, none},
	{stopped, gracefulCall, always, same, refuseRequests, none},
	{delivering, workCompleted, always, same, extendDrain, none},
	{delivering, drainExpired, peerIsTaking, same, extendDrain, none},
	{draining, drainExpired, always, timewait, end, EventBroken},
	{draining, workDone, always, disconnecting, askPeer, none},
	{disconnecting, answerExpired, peerIsDraining, same, extendWait, none},

	// If the peer asks meanwhile, it goes on receiving until it is answered. It may give
	// up first, and then stops acknowledging.
	{draining, disconnected, mayAnswerLate, crossing, beginDrain, none},
	{crossing, disconnected, always, same, ignore, none},
	{crossing, workFailed, unacknowledged, timewait, end, EventDisconnected},

	// The end of a connection. A failure that only a completion shows is the true cause.
	{live, disconnected | rejected | abruptCall, workHasFailed, same, inspect, none},
	{crossing, drainExpired, workHasFailed, same, inspect, none},
	{disconnecting, answerExpired | callFailed, workHasFailed, same, inspect, none},
	{live, disconnected | abruptCall, always, timewait, end, EventDisconnected},
	{live, rejected, acceptorClosed, timewait, end, EventDisconnected},
	{crossing, workDone | workFlushed | drainExpired, always, timewait, end, EventDisconnected},
	{disconnecting, answerExpired | callFailed, always, timewait, end, EventDisconnected},
	{live, portDown, always, timewait, end, EventLinkDown},
	{live, workFailed | qpError | rejected | deviceLost, always, timewait, end, EventBroken},

	// Only the identifier is left. The peer's own request may have crossed ours.
	{timewait, disconnected, always, same, answerPeer, none},
	{timewait, timewaitExit | timewaitExpired | noTimewait | deviceLost | closeCall, always, released, release, none},

	// What is late, repeated or out of place. Linux, for one, raises UNREACHABLE on a live
	// connection when a neighbour's MAC address changes.
	{attempting | unanswered | live | over, resolution | established | timewaitExit, always, same, ignore, none},
	{dialing | unanswered | live | over, unreachable | connectError | callFailed, always, same, ignore, none},
	{dialing | abandoned | over, rejected | disconnected, always, same, ignore, none},
	{unanswered | over, qpError | portDown, always, same, ignore, none},
	{abandoned | released, deviceLost, always, same, ignore, none},
	{attempting | over, review, always, same, ignore, none},
	{stopped | disconnecting, workFlushed, always, same, ignore, none},
	{delivering | disconnecting, gracefulCall, always, same, ignore, none},
	{over, abruptCall | closeCall, always, same, ignore, none},
}

// impossible lists the pairs that no row covers because they cannot happen. So is a
// timer's input outside the phases of that timer.
var impossible = []struct {
	in  phase
	on  inputKind
	why string
}{
	{idle, fromDevice &^ connectRequest, "a connection leaves idle before its lock is first released"},
	{anyPhase &^ idle, connectCall | connectRequest, "these make a new connection"},
	{anyPhase &^ unanswered, acceptCall | rejectCall, "a request takes one answer"},
	{idle | unanswered, abruptCall | gracefulCall | review, "no endpoint has it"},
	{over, gracefulCall, "a disconnected endpoint does not pass it on"},
	{anyPhase &^ over, closeCall, "Close disconnects first"},
	{anyPhase &^ connecting, redirectAllowed, "only checkRedirect raises it"},
	{anyPhase &^ (connecting | resolvingRoute), redirectRefused, "only checkRedirect and resolve raise it"},
	{anyPhase &^ live, workFailed | workFlushed, "only inspect raises them"},
	{anyPhase &^ delivering, workCompleted | workDone, "only inspect raises them, in a drain"},
	{anyPhase &^ timewait, noTimewait, "only end raises it"},
}

// eventMap gives the DAT event that each provider event becomes.
var eventMap = map[Event]dat.EventNumber{
	EventConnected:              dat.Established,
	EventRequestAcked:           dat.Established,
	EventRequestPending:         dat.ConnectionRequest,
	EventRequestPendingWithData: dat.ConnectionRequest,
	EventTooManyRequests:        dat.NonPeerRejected, // at the client
	EventRejectedWithData:       dat.PeerRejected,
	EventRejected:               dat.NonPeerRejected,
	EventUnreachable:            dat.Unreachable,
	EventTimeout:                dat.TimedOut,
	EventDisconnected:           dat.Disconnected,
	EventLinkDown:               dat.Disconnected,
	EventBroken:                 dat.Broken,
	EventLocalFailure:           dat.Broken,
}

// datEvent applies the event map, and its one exception: DAT has a single event for every
// failure of an accept.
func datEvent(in phase, event Event) dat.EventNumber {
	if in.is(accepted) && event != EventRequestAcked && event != EventDisconnected {
		return dat.AcceptCompletionError
	}
	return eventMap[event]
}
