package openibcma

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/udapl/udapl/dat"
)

// Cause is the Err of a connection event that reports a failure.
type Cause struct {
	// Number is the DAT event, and Event the provider's finer one.
	Number dat.EventNumber
	Event  Event
	// Remote is the peer, or where the attempt ended up after redirects.
	Remote netip.AddrPort

	// CMEvent is rdma-core's name for the device's event, such as
	// "RDMA_CM_EVENT_REJECTED". It is empty if there was none.
	CMEvent string
	// Status is the error number of that event or of a failed call, or zero.
	Status syscall.Errno
	// Reason is that of a rejection on InfiniBand or RoCE, or zero.
	Reason RejectReason
	// Redirect is set if the attempt ended at a redirect that was not followed.
	Redirect *dat.Redirect

	// Err says more, and may be nil. It wraps Status, or the [dat.Status] of the
	// operation that broke the connection.
	Err error
}

// Error returns DAT's name for the event, then the peer and all that is known.
func (c *Cause) Error() string {
	parts := []string{c.Number.String()}
	if c.Remote.IsValid() {
		parts = append(parts, c.Remote.String())
	}
	parts = append(parts, c.Event.String())
	if c.CMEvent != "" {
		parts = append(parts, c.CMEvent)
	}
	if c.Reason != 0 {
		parts = append(parts, fmt.Sprintf("reason %d, %v", c.Reason, c.Reason))
	}
	if c.Err != nil {
		parts = append(parts, c.Err.Error())
	}
	return strings.Join(parts, ": ")
}

// Unwrap returns c.Err.
func (c *Cause) Unwrap() error { return c.Err }

// Event is a provider event: the step between a CM event and a DAT event.
type Event uint8

// The provider events, and the DAT event that each becomes. On the accepting side,
// every failure before Established becomes [dat.AcceptCompletionError] instead.
const (
	EventConnected              Event = iota + 1 // Established, on the active side
	EventRequestAcked                            // Established, on the passive side
	EventRequestPending                          // ConnectionRequest
	EventRequestPendingWithData                  // ConnectionRequest
	EventTooManyRequests                         // NonPeerRejected
	EventRejectedWithData                        // PeerRejected
	EventRejected                                // NonPeerRejected
	EventUnreachable                             // Unreachable
	EventTimeout                                 // TimedOut
	EventDisconnected                            // Disconnected
	EventLinkDown                                // Disconnected
	EventBroken                                  // Broken
	EventLocalFailure                            // Broken
)

// none is the event of a row that reports nothing.
const none Event = 0

var eventNames = map[Event]string{
	EventConnected:              "connected",
	EventRequestAcked:           "request acked",
	EventRequestPending:         "request pending",
	EventRequestPendingWithData: "request pending with private data",
	EventTooManyRequests:        "too many requests",
	EventRejectedWithData:       "reject with private data",
	EventRejected:               "reject",
	EventUnreachable:            "destination unreachable",
	EventTimeout:                "timeout",
	EventDisconnected:           "disconnected",
	EventLinkDown:               "disconnected on link down",
	EventBroken:                 "broken",
	EventLocalFailure:           "local failure",
}

// String describes e in a few words.
func (e Event) String() string {
	if name, ok := eventNames[e]; ok {
		return name
	}
	return "provider event " + strconv.Itoa(int(e))
}

// RejectReason is the reason code of an InfiniBand REJ message.
type RejectReason uint16

var reasonNames = [...]string{
	1:  "no queue pair available",
	2:  "no end-to-end context available",
	3:  "no resources available",
	4:  "timeout",
	5:  "unsupported request",
	6:  "invalid communication ID",
	7:  "invalid communication instance",
	8:  "invalid service ID (nothing listens there)",
	9:  "invalid transport service type",
	10: "stale connection",
	11: "reliable datagram channel does not exist",
	12: "primary remote port GID rejected",
	13: "primary remote port LID rejected",
	14: "invalid primary service level",
	15: "invalid primary traffic class",
	16: "invalid primary hop limit",
	17: "invalid primary packet rate",
	18: "alternate remote port GID rejected",
	19: "alternate remote port LID rejected",
	20: "invalid alternate service level",
	21: "invalid alternate traffic class",
	22: "invalid alternate hop limit",
	23: "invalid alternate packet rate",
	24: "port and CM redirection",
	25: "port redirection",
	26: "invalid path MTU",
	27: "insufficient responder resources",
	28: "consumer reject",
	29: "RNR retry count rejected",
	30: "duplicate local communication ID",
	31: "unsupported class version",
	32: "invalid primary flow label",
	33: "invalid alternate flow label",
	35: "vendor option not supported",
}

// String returns the reason's name.
func (r RejectReason) String() string {
	if int(r) < len(reasonNames) && reasonNames[r] != "" {
		return reasonNames[r]
	}
	return "unknown reason"
}
