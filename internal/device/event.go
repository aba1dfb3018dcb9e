package device

import "strconv"

// Event is a CM event or an asynchronous one. Its slices belong to the caller.
type Event struct {
	Kind EventKind

	ID       ID  // for a CM event
	Listener ID  // for ConnectRequest
	QP       QP  // for QPError
	SRQ      SRQ // for SRQLimit and SRQError

	// Err is a negative status as a [syscall.Errno], or an error that wraps one
	// and says more. For the asynchronous faults it says what went wrong.
	Err error
	// Reason is the positive status of Rejected, on InfiniBand and RoCE.
	Reason RejectReason
	// RejectInfo is the additional rejection information, if the CM passes it up.
	RejectInfo []byte
	// PrivateData may be padded with zeros.
	PrivateData []byte

	// ReadsIn and ReadsOut are seen from this side. In ConnectRequest they are
	// what the peer will issue and can serve; in Established, what was agreed.
	ReadsIn, ReadsOut uint8
}

// EventKind says what happened.
type EventKind uint8

// The kinds. Those down to TimewaitExit are the RDMA CM's own.
const (
	AddrResolved EventKind = iota + 1
	AddrError
	RouteResolved
	RouteError
	ConnectRequest
	ConnectError
	Unreachable
	Rejected
	Established
	Disconnected
	TimewaitExit
	// CallFailed carries the error of a step that the device ran in the
	// background, and means what that error would have meant from the call.
	CallFailed

	// QPError is a fault that stopped a queue pair. If the device knows of one,
	// it comes before Disconnected. After this side's Disconnect it is raised
	// only if the peer refused or missed data that had completed here.
	QPError
	// SRQLimit answers [SRQ.SetLimit].
	SRQLimit
	// SRQError is a fault that stopped a shared receive queue.
	SRQError
	// CQError is a fault that stopped a completion queue.
	CQError
	// PortDown reports that the local link went down.
	PortDown
	// DeviceRemoval reports that the device is gone or dead. Objects can still
	// be destroyed, and Close lets the removal finish.
	DeviceRemoval
	// AddrChange reports that the address has moved to another port, as when a
	// bond fails over. The device serves it no longer, but a new one can.
	AddrChange
)

var eventNames = [...]string{
	AddrResolved:   "RDMA_CM_EVENT_ADDR_RESOLVED",
	AddrError:      "RDMA_CM_EVENT_ADDR_ERROR",
	RouteResolved:  "RDMA_CM_EVENT_ROUTE_RESOLVED",
	RouteError:     "RDMA_CM_EVENT_ROUTE_ERROR",
	ConnectRequest: "RDMA_CM_EVENT_CONNECT_REQUEST",
	ConnectError:   "RDMA_CM_EVENT_CONNECT_ERROR",
	Unreachable:    "RDMA_CM_EVENT_UNREACHABLE",
	Rejected:       "RDMA_CM_EVENT_REJECTED",
	Established:    "RDMA_CM_EVENT_ESTABLISHED",
	Disconnected:   "RDMA_CM_EVENT_DISCONNECTED",
	TimewaitExit:   "RDMA_CM_EVENT_TIMEWAIT_EXIT",
	CallFailed:     "failed CM call",
	QPError:        "IBV_EVENT_QP_FATAL",
	SRQLimit:       "IBV_EVENT_SRQ_LIMIT_REACHED",
	SRQError:       "IBV_EVENT_SRQ_ERR",
	CQError:        "IBV_EVENT_CQ_ERR",
	PortDown:       "IBV_EVENT_PORT_ERR",
	DeviceRemoval:  "RDMA_CM_EVENT_DEVICE_REMOVAL",
	AddrChange:     "RDMA_CM_EVENT_ADDR_CHANGE",
}

// String returns rdma-core's name for k.
func (k EventKind) String() string {
	if k == 0 || int(k) >= len(eventNames) {
		return "event " + strconv.Itoa(int(k))
	}
	return eventNames[k]
}

// RejectReason is the reason code of an InfiniBand REJ message.
type RejectReason uint16

// The reasons that the provider or a test acts on.
const (
	RejectTimeout        RejectReason = 4
	RejectNoListener     RejectReason = 8
	RejectStale          RejectReason = 10
	RejectPortCMRedirect RejectReason = 24
	RejectPortRedirect   RejectReason = 25
	RejectConsumer       RejectReason = 28
)
