package dat

import (
	"fmt"
	"strings"
)

var returnNames = map[Return]string{
	ErrAbort:                 "DAT_ABORT",
	ErrQualifierInUse:        "DAT_CONN_QUAL_IN_USE",
	ErrInsufficientResources: "DAT_INSUFFICIENT_RESOURCES",
	ErrInternal:              "DAT_INTERNAL_ERROR",
	ErrInvalidHandle:         "DAT_INVALID_HANDLE",
	ErrInvalidParameter:      "DAT_INVALID_PARAMETER",
	ErrInvalidState:          "DAT_INVALID_STATE",
	ErrLength:                "DAT_LENGTH_ERROR",
	ErrModelNotSupported:     "DAT_MODEL_NOT_SUPPORTED",
	ErrProviderNotFound:      "DAT_PROVIDER_NOT_FOUND",
	ErrPrivilegesViolation:   "DAT_PRIVILEGES_VIOLATION",
	ErrProtectionViolation:   "DAT_PROTECTION_VIOLATION",
	ErrQueueEmpty:            "DAT_QUEUE_EMPTY",
	ErrQueueFull:             "DAT_QUEUE_FULL",
	ErrTimeoutExpired:        "DAT_TIMEOUT_EXPIRED",
	ErrInvalidAddress:        "DAT_INVALID_ADDRESS",
	ErrInterruptedCall:       "DAT_INTERRUPTED_CALL",
	ErrQualifierUnavailable:  "DAT_CONN_QUAL_UNAVAILABLE",
}

var eventNames = map[EventNumber]string{
	DTOCompletion:         "DAT_DTO_COMPLETION_EVENT",
	RMRBindCompletion:     "DAT_RMR_BIND_COMPLETION_EVENT",
	ConnectionRequest:     "DAT_CONNECTION_REQUEST_EVENT",
	SoftwareEvent:         "DAT_SOFTWARE_EVENT",
	Established:           "DAT_CONNECTION_EVENT_ESTABLISHED",
	PeerRejected:          "DAT_CONNECTION_EVENT_PEER_REJECTED",
	NonPeerRejected:       "DAT_CONNECTION_EVENT_NON_PEER_REJECTED",
	AcceptCompletionError: "DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR",
	Disconnected:          "DAT_CONNECTION_EVENT_DISCONNECTED",
	Broken:                "DAT_CONNECTION_EVENT_BROKEN",
	TimedOut:              "DAT_CONNECTION_EVENT_TIMED_OUT",
	Unreachable:           "DAT_CONNECTION_EVENT_UNREACHABLE",
	AsyncEVDOverflow:      "DAT_ASYNC_ERROR_EVD_OVERFLOW",
	AsyncIACatastrophic:   "DAT_ASYNC_ERROR_IA_CATASTROPHIC",
	AsyncEPBroken:         "DAT_ASYNC_ERROR_EP_BROKEN",
	AsyncProviderError:    "DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR",
	AsyncLowWatermark:     "DAT_SRQ_LOW_WATERMARK_EVENT",
	AsyncHighWatermark:    "DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT",
}

var statusNames = map[Status]string{
	StatusSuccess:          "DAT_DTO_SUCCESS",
	StatusFlushed:          "DAT_DTO_ERR_FLUSHED",
	StatusLocalLength:      "DAT_DTO_ERR_LOCAL_LENGTH",
	StatusLocalEP:          "DAT_DTO_ERR_LOCAL_EP",
	StatusLocalProtection:  "DAT_DTO_ERR_LOCAL_PROTECTION",
	StatusBadResponse:      "DAT_DTO_ERR_BAD_RESPONSE",
	StatusRemoteAccess:     "DAT_DTO_ERR_REMOTE_ACCESS",
	StatusRemoteResponder:  "DAT_DTO_ERR_REMOTE_RESPONDER",
	StatusTransport:        "DAT_DTO_ERR_TRANSPORT",
	StatusReceiverNotReady: "DAT_DTO_ERR_RECEIVER_NOT_READY",
	StatusRMRFailed:        "DAT_RMR_OPERATION_FAILED",
}

var opNames = map[Op]string{
	OpSend:              "DAT_DTO_SEND",
	OpWrite:             "DAT_DTO_RDMA_WRITE",
	OpRead:              "DAT_DTO_RDMA_READ",
	OpRecv:              "DAT_DTO_RECEIVE",
	OpRecvInvalidate:    "DAT_DTO_RECEIVE_WITH_INVALIDATE",
	OpBind:              "DAT_DTO_BIND_MW",
	OpWriteImmediate:    "DAT_IB_DTO_RDMA_WRITE_IMMED",
	OpRecvImmediate:     "DAT_IB_DTO_RECV_IMMED",
	OpFetchAdd:          "DAT_IB_DTO_FETCH_ADD",
	OpCompareSwap:       "DAT_IB_DTO_CMP_SWAP",
	OpRecvSendImmediate: "DAT_IB_DTO_RECV_MSG_IMMED",
}

var stateNames = map[EPState]string{
	StateUnconnected:       "DAT_EP_STATE_UNCONNECTED",
	StateReserved:          "DAT_EP_STATE_RESERVED",
	StatePassivePending:    "DAT_EP_STATE_PASSIVE_CONNECTION_PENDING",
	StateActivePending:     "DAT_EP_STATE_ACTIVE_CONNECTION_PENDING",
	StateTentativePending:  "DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING",
	StateConnected:         "DAT_EP_STATE_CONNECTED",
	StateDisconnectPending: "DAT_EP_STATE_DISCONNECT_PENDING",
	StateDisconnected:      "DAT_EP_STATE_DISCONNECTED",
	StateCompletionPending: "DAT_EP_STATE_COMPLETION_PENDING",
}

var closeNames = map[CloseFlags]string{
	Abrupt:   "DAT_CLOSE_ABRUPT_FLAG",
	Graceful: "DAT_CLOSE_GRACEFUL_FLAG",
}

var scopeNames = map[RMRScope]string{
	ScopeEP: "DAT_RMR_SCOPE_EP",
	ScopePZ: "DAT_RMR_SCOPE_PZ",
}

var streamNames = map[Streams]string{
	StreamSoftware:   "DAT_EVD_SOFTWARE_FLAG",
	StreamCR:         "DAT_EVD_CR_FLAG",
	StreamDTO:        "DAT_EVD_DTO_FLAG",
	StreamConnection: "DAT_EVD_CONNECTION_FLAG",
	StreamRMRBind:    "DAT_EVD_RMR_BIND_FLAG",
	StreamAsync:      "DAT_EVD_ASYNC_FLAG",
}

var completionNames = map[CompletionFlags]string{
	CompletionDefault:       "DAT_COMPLETION_DEFAULT_FLAG",
	CompletionSuppress:      "DAT_COMPLETION_SUPPRESS_FLAG",
	CompletionSolicitedWait: "DAT_COMPLETION_SOLICITED_WAIT_FLAG",
	CompletionUnsignalled:   "DAT_COMPLETION_UNSIGNALLED_FLAG",
	CompletionBarrierFence:  "DAT_COMPLETION_BARRIER_FENCE_FLAG",
}

var privilegeNames = map[Privileges]string{
	0:             "DAT_MEM_PRIV_NONE_FLAG",
	LocalRead:     "DAT_MEM_PRIV_LOCAL_READ_FLAG",
	RemoteRead:    "DAT_MEM_PRIV_REMOTE_READ_FLAG",
	LocalWrite:    "DAT_MEM_PRIV_LOCAL_WRITE_FLAG",
	RemoteWrite:   "DAT_MEM_PRIV_REMOTE_WRITE_FLAG",
	RemoteAtomic:  "DAT_IB_MEM_PRIV_REMOTE_ATOMIC",
	ReadTarget:    "dat.ReadTarget",
	AllPrivileges: "DAT_MEM_PRIV_ALL_FLAG",
}

// String returns DAT's name for r.
func (r Return) String() string { return name(returnNames, r) }

// String returns DAT's name for n.
func (n EventNumber) String() string { return name(eventNames, n) }

// String returns DAT's name for s.
func (s Status) String() string { return name(statusNames, s) }

// String returns DAT's name for o.
func (o Op) String() string { return name(opNames, o) }

// String returns DAT's name for s.
func (s EPState) String() string { return name(stateNames, s) }

// String returns DAT's name for f.
func (f CloseFlags) String() string { return name(closeNames, f) }

// String returns DAT's name for s.
func (s RMRScope) String() string { return name(scopeNames, s) }

// String returns DAT's names for the streams in s, joined by "|".
func (s Streams) String() string { return flagNames(streamNames, s) }

// String returns DAT's names for the flags in f, joined by "|".
func (f CompletionFlags) String() string { return flagNames(completionNames, f) }

// String returns DAT's names for the privileges in p, joined by "|".
func (p Privileges) String() string { return flagNames(privilegeNames, p) }

type number interface{ ~uint8 | ~uint32 }

func name[T number](names map[T]string, value T) string {
	if text, ok := names[value]; ok {
		return text
	}
	return fmt.Sprintf("%T(%#x)", value, uint32(value))
}

func flagNames[T number](names map[T]string, set T) string {
	if _, whole := names[set]; whole || set == 0 {
		return name(names, set)
	}
	var parts []string
	for bit := T(1); bit != 0; bit <<= 1 {
		if set&bit != 0 {
			parts = append(parts, name(names, bit))
		}
	}
	return strings.Join(parts, "|")
}
