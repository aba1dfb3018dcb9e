package openibcma

import (
	"errors"
	"math/bits"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// inputKind says what has happened to a connection. Each is a bit, as a phase is.
type inputKind uint64

// The device's events. A call that fails at once raises the input that its event would
// have, since the kernel reports some outcomes in either way.
const (
	addrResolved   inputKind = 1 << device.AddrResolved
	addrError      inputKind = 1 << device.AddrError
	routeResolved  inputKind = 1 << device.RouteResolved
	routeError     inputKind = 1 << device.RouteError
	connectRequest inputKind = 1 << device.ConnectRequest
	connectError   inputKind = 1 << device.ConnectError
	unreachable    inputKind = 1 << device.Unreachable
	rejected       inputKind = 1 << device.Rejected
	established    inputKind = 1 << device.Established
	disconnected   inputKind = 1 << device.Disconnected
	timewaitExit   inputKind = 1 << device.TimewaitExit
	callFailed     inputKind = 1 << device.CallFailed
	qpError        inputKind = 1 << device.QPError
	portDown       inputKind = 1 << device.PortDown
	deviceLost     inputKind = 1<<device.DeviceRemoval | 1<<device.AddrChange

	resolution = addrResolved | addrError | routeResolved | routeError
	fromDevice = resolution | connectRequest | connectError | unreachable | rejected | established |
		disconnected | timewaitExit | callFailed | qpError | portDown | deviceLost
)

const (
	// The application's calls.
	connectCall inputKind = 1 << (32 + iota)
	acceptCall
	rejectCall
	gracefulCall
	abruptCall
	closeCall

	review // the endpoint's completions have news

	// What an action found.
	redirectAllowed
	redirectRefused // by policy, the hop limit or the device
	workFailed
	workFlushed
	workCompleted // some of the posted requests
	workDone      // all of them
	noTimewait

	// The timers.
	attemptExpired
	pauseExpired
	backoffExpired
	keepaliveExpired
	flushExpired
	drainExpired
	answerExpired
	timewaitExpired

	inputsEnd
)

var inputNames = map[inputKind]string{
	connectCall:     "Connect",
	acceptCall:      "Accept",
	rejectCall:      "Reject",
	gracefulCall:    "graceful Disconnect",
	abruptCall:      "abrupt Disconnect",
	closeCall:       "Close",
	review:          "completions",
	redirectAllowed: "redirect allowed",
	redirectRefused: "redirect refused",
	workFailed:      "work failed",
	workFlushed:     "work flushed",
	workCompleted:   "work completed",
	workDone:        "work done",
	noTimewait:      "no timewait",
}

func (k inputKind) is(group inputKind) bool { return k&group != 0 }

// String names a single kind.
func (k inputKind) String() string {
	if k.is(fromDevice) {
		return device.EventKind(bits.TrailingZeros64(uint64(k))).String()
	}
	for _, timer := range timers {
		if timer.raises == k {
			return timer.name + " timer"
		}
	}
	return inputNames[k]
}

// input is one thing that has happened to a connection.
type input struct {
	kind inputKind
	// Event is the device's, for an input that came from there. The others use its Err,
	// and a rejectCall its PrivateData and RejectInfo.
	device.Event
	listener *listener       // of a connectRequest; nil if it has closed
	timer    *time.Timer     // the one that expired
	waiter   *sync.WaitGroup // told of the delivery, if set

	// What the matching row reports.
	event  Event
	number dat.EventNumber
}

func happened(kind inputKind, err error) *input {
	return &input{kind: kind, Event: device.Event{Err: err}}
}

func fromEvent(event device.Event) *input { return &input{kind: 1 << event.Kind, Event: event} }

// failure returns nil if err is nil, as an action does when nothing follows from it.
func failure(kind inputKind, err error) *input {
	if err == nil {
		return nil
	}
	return happened(kind, err)
}

// A condition decides whether a row applies, and changes nothing.
type condition func(*conn, *input) bool

// An action does a row's work. It returns an input that follows at once, or nil.
type action func(*conn, *input) *input

func always(*conn, *input) bool { return true }

// ignore is the action for an input that means nothing, and wait for one that only
// changes the phase.
func ignore(*conn, *input) *input { return nil }
func wait(*conn, *input) *input   { return nil }

// postpone keeps an input that came too soon to be acted on, unless one is kept already.
func postpone(c *conn, in *input) *input {
	if c.postponed == nil {
		c.postponed = in
	}
	return nil
}

// resume raises the input that was postponed, if any.
func resume(c *conn, _ *input) *input {
	in := c.postponed
	c.postponed = nil
	return in
}

// The conditions on an input's error number.
var (
	timedOut  = status(syscall.ETIMEDOUT)
	refused   = status(syscall.ECONNREFUSED, syscall.ECONNRESET)
	noRoute   = status(syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN)
	addrInUse = status(syscall.EADDRINUSE, syscall.EADDRNOTAVAIL)
	// busy is how a route query says that it could not be made just now.
	busy = status(syscall.EBUSY, syscall.EAGAIN, syscall.ENOMEM, syscall.ENOBUFS)
)

func status(errnos ...syscall.Errno) condition {
	return func(_ *conn, in *input) bool {
		errno, ok := errors.AsType[syscall.Errno](in.Err)
		return ok && slices.Contains(errnos, errno)
	}
}
