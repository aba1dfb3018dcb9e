package dat

// Event is one outcome. Number says which other fields are set. The receiver
// owns all of it.
type Event struct {
	Number EventNumber

	// Op, Status, Cookie and Length describe a completion. Length counts the bytes
	// moved, and is zero after a failure.
	Op     Op
	Status Status
	Cookie Cookie // a software event has one too
	Length int
	// Immediate is the peer's value, for [OpRecvImmediate] and [OpRecvSendImmediate].
	Immediate uint32
	// Invalidated is the key that the peer revoked, for [OpRecvInvalidate].
	Invalidated RemoteKey

	// EP is the endpoint of a completion or a connection event; ep.Of returns it as
	// its own type. With
	// [ConnectionRequest] it is as in [CRParam]. It is nil in the flushed
	// completion by which a shared receive queue returns a buffer that an endpoint
	// held when it was closed.
	EP EP
	// CR is the request of [ConnectionRequest].
	CR CR
	// Source is the other object concerned, if any: the service point of a
	// request, the shared queue of a receive, the RMR of a bind, or the subject of
	// an asynchronous event.
	Source Handle
	// PrivateData is the peer's, with [ConnectionRequest], [PeerRejected] and the
	// active side's [Established]. InfiniBand and RoCE pad it with zeros.
	PrivateData []byte

	// Err is set on every failure. For a completion it is the Status; for a
	// connection event, an *openibcma.Cause. [Disconnected] has one only when the
	// local link went down.
	Err error

	_ [8]byte // At 128 bytes it moves in whole words of 16, which is faster.
}

// EventNumber says what an [Event] reports.
type EventNumber uint32

// Completions, requests and software events.
const (
	// DTOCompletion ends a send, receive, RDMA write, RDMA read or atomic.
	DTOCompletion EventNumber = 0x00001
	// RMRBindCompletion ends a bind or unbind.
	RMRBindCompletion EventNumber = 0x01001
	// ConnectionRequest brings a request to a service point.
	ConnectionRequest EventNumber = 0x02001
	// SoftwareEvent was posted by the application.
	SoftwareEvent EventNumber = 0x10001
)

// Connection events. An attempt gives at most one Established, before any
// successful completion, and exactly one of the others, after every completion.
const (
	// Established means that the endpoint is connected.
	Established EventNumber = 0x04001
	// PeerRejected means that the peer's application refused.
	PeerRejected EventNumber = 0x04002
	// NonPeerRejected means that something else did: nothing listens there, the
	// backlog is full, or a redirect could not be followed.
	NonPeerRejected EventNumber = 0x04003
	// AcceptCompletionError means that an accepted request did not become a connection.
	AcceptCompletionError EventNumber = 0x04004
	// Disconnected means that one side disconnected, or the local link went down.
	Disconnected EventNumber = 0x04005
	// Broken means that a fault ended the connection or the attempt.
	Broken EventNumber = 0x04006
	// TimedOut means that no answer came in time.
	TimedOut EventNumber = 0x04007
	// Unreachable means that there is no way to the address.
	Unreachable EventNumber = 0x04008
)

// Events on an adapter's asynchronous EVD.
const (
	// AsyncEVDOverflow means that the EVD in Source holds more events than its
	// length. It has grown, and none is lost.
	AsyncEVDOverflow EventNumber = 0x08001
	// AsyncIACatastrophic means that the device is gone: close the adapter. Each
	// service point's EVD gets this event too, with the service point in Source.
	AsyncIACatastrophic EventNumber = 0x08002
	// AsyncEPBroken means that the device reported a fault of the endpoint in EP,
	// which also gets its final event.
	AsyncEPBroken EventNumber = 0x08003
	// AsyncProviderError means that a completion queue or the SRQ in Source failed.
	AsyncProviderError EventNumber = 0x08005

	// AsyncLowWatermark means that the SRQ in Source is running low. DAT gives
	// the two watermark events no number, so they lie in its extension range.
	AsyncLowWatermark EventNumber = 0x20001
	// AsyncHighWatermark means that the endpoint in EP passed its soft watermark.
	AsyncHighWatermark EventNumber = 0x20002
)

// Final reports whether n ends a connection or an attempt at one.
func (n EventNumber) Final() bool { return n > Established && n <= Unreachable }

// Streams is the set of event streams that an EVD takes.
type Streams uint32

// The streams.
const (
	StreamSoftware   Streams = 0x001
	StreamCR         Streams = 0x010
	StreamDTO        Streams = 0x020
	StreamConnection Streams = 0x040
	StreamRMRBind    Streams = 0x080
	// StreamAsync is allowed on any EVD, but only the adapter's own gets such events.
	StreamAsync Streams = 0x100

	AllStreams = StreamSoftware | StreamCR | StreamDTO | StreamConnection | StreamRMRBind | StreamAsync
)

// Status is how an operation ended. A failing one is also an error, so
// errors.Is(event.Err, dat.StatusFlushed) works.
type Status uint8

// The statuses. Any but StatusSuccess means that the connection is ending.
const (
	StatusSuccess          Status = 0
	StatusFlushed          Status = 1  // the connection ended first
	StatusLocalLength      Status = 2  // the message was longer than the receive
	StatusLocalEP          Status = 3  // the local device refused the operation
	StatusLocalProtection  Status = 4  // a local region was closed or not allowed
	StatusBadResponse      Status = 5  // the peer's device answered wrongly
	StatusRemoteAccess     Status = 6  // the remote key, range or privilege was wrong
	StatusRemoteResponder  Status = 7  // the peer could not carry it out
	StatusTransport        Status = 8  // the peer stopped answering
	StatusReceiverNotReady Status = 9  // the peer posted no receive in time
	StatusRMRFailed        Status = 11 // a bind failed
)

// Error returns DAT's name for s.
func (s Status) Error() string { return s.String() }
