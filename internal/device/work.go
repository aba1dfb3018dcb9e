package device

import "strconv"

// Key is a local or remote memory key; iWARP calls it a steering tag.
type Key uint32

// QPNum is a queue pair's number.
type QPNum uint32

// WRID is the caller's name for a work request. No two that are outstanding on a
// queue pair share one, and the greatest value is the device's own.
type WRID uint64

// Access is a set of rights to memory, with verbs' values.
type Access uint32

// The rights. Local reading is always allowed. The caller adds
// AccessLocalWrite to a region that has remote write or atomic rights.
const (
	AccessLocalWrite Access = 1 << iota
	AccessRemoteWrite
	AccessRemoteRead
	AccessRemoteAtomic
	AccessBindWindow

	// AccessOnDemand has pages faulted in as they are used, not pinned.
	AccessOnDemand Access = 1 << 6
	// AccessRelaxedOrdering lets the bus reorder the device's writes.
	AccessRelaxedOrdering Access = 1 << 20
)

// Opcode is a send queue operation, with verbs' values.
type Opcode uint8

// The operations.
const (
	OpWrite           Opcode = 0
	OpWriteImm        Opcode = 1
	OpSend            Opcode = 2
	OpRead            Opcode = 4
	OpCompareSwap     Opcode = 5
	OpFetchAdd        Opcode = 6
	OpLocalInvalidate Opcode = 7
	OpSendInvalidate  Opcode = 9
)

// SendFlags qualify a send queue operation, with verbs' values.
type SendFlags uint8

const (
	// SendFence holds the request until earlier reads and atomics have completed.
	SendFence SendFlags = 1 << iota
	// SendSignaled asks for a completion on success. A failure always gets one.
	SendSignaled
	// SendSolicited wakes a receiver that is armed for solicited events only.
	SendSolicited
	// SendInline lets the device copy the payload during the post.
	SendInline
)

// SGE is one piece of a local buffer, laid out as struct ibv_sge.
type SGE struct {
	Addr   uint64
	Length uint32
	LKey   Key
}

// EmptyKey and EmptyAddr are what to name in a read or write of no bytes. The standards
// say that they are not checked, but some iWARP adapters refuse a zero in either, so
// Linux's drivers put these in their own empty messages.
const (
	EmptyKey  Key    = 1
	EmptyAddr uint64 = 1
)

// SendWR is a send queue request. It holds no pointer, so C can read it in place.
//
// A read or write of no bytes needs no valid key; see [EmptyKey]. An atomic has
// one SGE of eight bytes, which gets the old value in host byte order.
type SendWR struct {
	ID         WRID
	RemoteAddr uint64
	CompareAdd uint64
	Swap       uint64
	RKey       Key // the target, or the key to invalidate
	// Imm goes into verbs' imm_data without a byte swap, as in C uDAPL.
	Imm    uint32
	NumSGE uint16
	Opcode Opcode
	Flags  SendFlags
}

// RecvWR is a receive request.
type RecvWR struct {
	ID     WRID
	NumSGE uint16
}

// BindWR binds a window to part of a region. Peers address the window as they
// would the region. To unbind a type 1 window, Length is 0 and MR is the region that it
// is bound to, which several drivers' libraries read even then.
type BindWR struct {
	ID     WRID
	Window Window
	MR     MR
	Addr   uint64
	Length uint64
	Access Access
	Flags  SendFlags
}

// Completion is a work completion, free of pointers. After a failure only ID,
// QP and Status mean anything.
type Completion struct {
	ID     WRID
	QP     QPNum
	Length uint32 // of a receive, or of the write that carried immediate data
	Imm    uint32 // immediate data, or the invalidated key
	Status Status
	Kind   RecvKind
}

// RecvKind says what consumed a receive.
type RecvKind uint8

// The kinds of receive completion. A send queue completion has RecvPlain.
const (
	RecvPlain RecvKind = iota
	RecvWriteImm
	RecvSendImm
	RecvInvalidate
)

// Status is how a work request ended, with verbs' values.
type Status uint8

// The statuses that a reliable connection can give.
const (
	StatusSuccess          Status = 0
	StatusLocalLength      Status = 1
	StatusLocalQPOperation Status = 2
	StatusLocalProtection  Status = 4
	StatusFlushed          Status = 5
	StatusWindowBind       Status = 6
	StatusBadResponse      Status = 7
	StatusLocalAccess      Status = 8
	StatusRemoteInvalid    Status = 9
	StatusRemoteAccess     Status = 10
	StatusRemoteOperation  Status = 11
	StatusRetryExceeded    Status = 12
	StatusRNRRetryExceeded Status = 13
	StatusRemoteAbort      Status = 16
	StatusFatal            Status = 19
	StatusResponseTimeout  Status = 20
	StatusGeneral          Status = 21
)

var statusNames = map[Status]string{
	StatusSuccess:          "IBV_WC_SUCCESS",
	StatusLocalLength:      "IBV_WC_LOC_LEN_ERR",
	StatusLocalQPOperation: "IBV_WC_LOC_QP_OP_ERR",
	StatusLocalProtection:  "IBV_WC_LOC_PROT_ERR",
	StatusFlushed:          "IBV_WC_WR_FLUSH_ERR",
	StatusWindowBind:       "IBV_WC_MW_BIND_ERR",
	StatusBadResponse:      "IBV_WC_BAD_RESP_ERR",
	StatusLocalAccess:      "IBV_WC_LOC_ACCESS_ERR",
	StatusRemoteInvalid:    "IBV_WC_REM_INV_REQ_ERR",
	StatusRemoteAccess:     "IBV_WC_REM_ACCESS_ERR",
	StatusRemoteOperation:  "IBV_WC_REM_OP_ERR",
	StatusRetryExceeded:    "IBV_WC_RETRY_EXC_ERR",
	StatusRNRRetryExceeded: "IBV_WC_RNR_RETRY_EXC_ERR",
	StatusRemoteAbort:      "IBV_WC_REM_ABORT_ERR",
	StatusFatal:            "IBV_WC_FATAL_ERR",
	StatusResponseTimeout:  "IBV_WC_RESP_TIMEOUT_ERR",
	StatusGeneral:          "IBV_WC_GENERAL_ERR",
}

// String returns verbs' name for s.
func (s Status) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return "completion status " + strconv.Itoa(int(s))
}
