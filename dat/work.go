package dat

// Cookie is the application's name for an operation, which comes back in its
// completion. It never leaves the process.
type Cookie uint64

// Op is a kind of operation.
type Op uint8

// What a [Request] can ask for.
const (
	// OpSend sends a message, which fills the peer's next receive.
	OpSend Op = 0
	// OpWrite writes to the peer's memory. The peer gets no event.
	OpWrite Op = 1
	// OpRead reads the peer's memory. The peer gets no event.
	OpRead Op = 2
	// OpWriteImmediate writes, and then completes the peer's next receive with a
	// 32-bit value.
	OpWriteImmediate Op = 8
	// OpFetchAdd atomically adds to eight bytes of the peer's memory.
	OpFetchAdd Op = 10
	// OpCompareSwap atomically replaces them if they hold an expected value.
	OpCompareSwap Op = 11
)

// What only a completion reports.
const (
	// OpRecv is a message, or a receive that failed.
	OpRecv Op = 3
	// OpRecvInvalidate is a message that also unbound a local RMR.
	OpRecvInvalidate Op = 4
	// OpBind is a bind or an unbind.
	OpBind Op = 5
	// OpRecvImmediate is the peer's [OpWriteImmediate]. The receive's own memory
	// is untouched, and the length is that of the write.
	OpRecvImmediate Op = 9
	// OpRecvSendImmediate is a message with immediate data, from a verbs peer.
	OpRecvSendImmediate Op = 12
)

// CompletionFlags qualify a request.
type CompletionFlags uint32

const (
	// CompletionDefault asks for a completion that wakes a waiter.
	CompletionDefault CompletionFlags = 0x00
	// CompletionSuppress asks for no completion on success, which is faster. A later
	// successful completion on the queue shows that this request succeeded too, and
	// nothing else does. Leave the flag off now and then, to have an event to wait
	// for when the queue is full.
	CompletionSuppress CompletionFlags = 0x01
	// CompletionSolicitedWait wakes a receiver that waits for solicited messages only.
	CompletionSolicitedWait CompletionFlags = 0x02
	// CompletionUnsignalled queues a successful completion without waking a
	// waiter or triggering a CNO.
	CompletionUnsignalled CompletionFlags = 0x04
	// CompletionBarrierFence holds the request until earlier RDMA reads and
	// atomics have completed.
	CompletionBarrierFence CompletionFlags = 0x08
)

// Request is one operation for an endpoint's request queue.
type Request struct {
	Op     Op
	Flags  CompletionFlags
	Cookie Cookie
	// Segments is the local memory, whose total length is what moves. An atomic
	// has one segment of eight bytes, which gets the old value in host byte order.
	Segments []Segment
	// Remote is the peer's memory, for all but [OpSend]. An atomic needs an
	// address that is a multiple of eight.
	Remote Remote

	// Immediate is the value of [OpWriteImmediate].
	Immediate uint32
	// Invalidate, if not zero, makes [OpSend] unbind the peer's RMR with this key.
	Invalidate RemoteKey
	// Compare is what [OpCompareSwap] expects to find.
	Compare uint64
	// Operand is what [OpCompareSwap] stores, or what [OpFetchAdd] adds.
	Operand uint64
}

// Receive is memory for one incoming message.
type Receive struct {
	Cookie   Cookie
	Segments []Segment
}
