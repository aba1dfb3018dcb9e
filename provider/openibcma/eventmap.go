package openibcma

import (
	"errors"
	"slices"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// eventMap turns what happens into what is reported. The first row that matches
// wins. What matches none is outside its phase, and is dropped: Linux raises
// UNREACHABLE on a live connection when a neighbour's MAC address changes.
//
// Retries and redirects come first: the table sees only those that were spent or
// refused.
var eventMap = []row{
	// during, on, when, provider event, DAT event
	{listening, on(device.ConnectRequest), backlogFull, EventTooManyRequests, unreported},
	{listening, on(device.ConnectRequest), hasData, EventRequestPendingWithData, dat.ConnectionRequest},
	{listening, on(device.ConnectRequest), always, EventRequestPending, dat.ConnectionRequest},

	{resolving, on(device.AddrError, device.RouteError), always, EventUnreachable, dat.Unreachable},
	{connecting, on(device.Established), always, EventConnected, dat.Established},
	{connecting, on(device.Rejected), marked(applicationWord), EventRejectedWithData, dat.PeerRejected},
	{connecting, on(device.Rejected), marked(backlogWord), EventTooManyRequests, dat.NonPeerRejected},
	{connecting, on(device.Rejected), always, EventRejected, dat.NonPeerRejected},
	{connecting, on(device.CallFailed), refused, EventRejected, dat.NonPeerRejected},
	{connecting, on(device.Unreachable, device.ConnectError, device.CallFailed), timedOut, EventTimeout, dat.TimedOut},
	{connecting, on(device.Unreachable, device.ConnectError), always, EventUnreachable, dat.Unreachable},
	{connecting, on(device.CallFailed), noRoute, EventUnreachable, dat.Unreachable},
	{active, on(redirectRefused), always, EventRejected, dat.NonPeerRejected},
	{active, on(deadlinePassed), always, EventTimeout, dat.TimedOut},
	{active, on(device.PortDown), always, EventUnreachable, dat.Unreachable},

	{accepting, on(device.Established), always, EventRequestAcked, dat.Established},
	{accepting, on(device.Rejected), always, EventRejected, dat.AcceptCompletionError},
	{accepting, on(device.Unreachable, device.ConnectError, device.CallFailed), timedOut, EventTimeout, dat.AcceptCompletionError},
	{accepting, on(deadlinePassed), always, EventTimeout, dat.AcceptCompletionError},
	{accepting, on(device.Unreachable, device.ConnectError, device.PortDown), always, EventUnreachable, dat.AcceptCompletionError},
	{accepting, on(device.Disconnected, device.DeviceRemoval), always, EventBroken, dat.AcceptCompletionError},
	{accepting, on(device.CallFailed), always, EventLocalFailure, dat.AcceptCompletionError},

	{live, on(device.Disconnected), always, EventDisconnected, dat.Disconnected},
	{live, on(device.Rejected), peerClosed, EventDisconnected, dat.Disconnected},
	{live, on(device.PortDown), always, EventLinkDown, dat.Disconnected},
	{live, on(device.QPError, device.Rejected, transportFault), always, EventBroken, dat.Broken},

	{active | accepting | live, on(disconnectDone), always, EventDisconnected, dat.Disconnected},
	{active | live, on(device.DeviceRemoval), always, EventBroken, dat.Broken},
	{active, on(device.CallFailed), always, EventLocalFailure, dat.Broken},
}

// What happens without the device saying so.
const (
	deadlinePassed  device.EventKind = 128 + iota // the caller's timeout
	redirectRefused                               // by policy, the hop limit or the device
	transportFault                                // seen in a completion, or by keepalive
	disconnectDone                                // ours: abrupt, unanswered, or a cancel
)

// unreported is for the server that refuses a request; its client has the event.
const unreported dat.EventNumber = 0

type row struct {
	during phase
	on     []device.EventKind
	when   func(*input) bool
	event  Event
	number dat.EventNumber
}

// input is something that has happened to a connection or a listener.
type input struct {
	device.Event
	backlogFull bool
}

func happened(kind device.EventKind, err error) input {
	return input{Event: device.Event{Kind: kind, Err: err}}
}

// lookup returns nil if in means nothing in phase p.
func lookup(p phase, in *input) *row {
	for i := range eventMap {
		if r := &eventMap[i]; r.during&p != 0 && slices.Contains(r.on, in.Kind) && r.when(in) {
			return r
		}
	}
	return nil
}

func on(kinds ...device.EventKind) []device.EventKind { return kinds }

func always(*input) bool         { return true }
func backlogFull(in *input) bool { return in.backlogFull }

// hasData looks past the length, which InfiniBand and RoCE pad.
func hasData(in *input) bool {
	return slices.ContainsFunc(in.PrivateData, func(b byte) bool { return b != 0 })
}

// peerClosed is how an acceptor that closes before its own ESTABLISHED looks to the
// side that has had one. No DISCONNECTED follows a rejection.
func peerClosed(in *input) bool { return in.Reason == device.RejectConsumer }

func marked(w word) func(*input) bool {
	return func(in *input) bool { return w.starts(in.PrivateData) }
}

var (
	timedOut = status(syscall.ETIMEDOUT)
	refused  = status(syscall.ECONNREFUSED, syscall.ECONNRESET)
	noRoute  = status(syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN)
	// busy is how a route query says that it could not be made just now.
	busy = status(syscall.EBUSY, syscall.EAGAIN, syscall.ENOMEM, syscall.ENOBUFS)
)

func status(errnos ...syscall.Errno) func(*input) bool {
	return func(in *input) bool {
		errno, ok := errors.AsType[syscall.Errno](in.Err)
		return ok && slices.Contains(errnos, errno)
	}
}
