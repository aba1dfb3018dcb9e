package device

import "net/netip"

// Transport is the protocol on the wire.
type Transport uint8

// The transports.
const (
	InfiniBand Transport = iota + 1
	RoCE
	IWARP
)

// Caps is a set of things that not every device does.
type Caps uint32

const (
	// CapImmediate allows [OpWriteImm].
	CapImmediate Caps = 1 << iota
	// CapAtomics allows [OpCompareSwap] and [OpFetchAdd].
	CapAtomics
	// CapWindowType1 allows [WindowType1].
	CapWindowType1
	// CapWindowType2 allows [WindowType2], [OpLocalInvalidate] and [OpSendInvalidate].
	CapWindowType2
	// CapSRQResize allows [SRQ.Resize].
	CapSRQResize
	// CapTimewait means that [TimewaitExit] follows a disconnect.
	CapTimewait
	// CapSilentFaults means that a failed queue pair may show in its CQ alone.
	CapSilentFaults
	// CapReadNeedsRemoteWrite means that the local buffer of an RDMA read needs
	// [AccessRemoteWrite], as on iWARP hardware.
	CapReadNeedsRemoteWrite
	// CapLateAnswer means that posted sends and writes go on after the peer's
	// [Disconnected], until this side's Disconnect. One that cannot is completed with
	// a failure, or as flushed.
	CapLateAnswer
	// CapOnDemand allows [AccessOnDemand].
	CapOnDemand
	// CapRelaxedOrdering allows [AccessRelaxedOrdering].
	CapRelaxedOrdering
	// CapFragileEmptyReads means that the device breaks a connection on which a read of
	// no bytes arrives while it is sending. Its peer is likely to be of the same kind.
	CapFragileEmptyReads
	// CapWatchesPeer means that the device honours [ConnParam.TolerateStalls], and by
	// itself ends a connection whose peer's machine no longer answers.
	CapWatchesPeer
)

// Has reports whether c holds all of want.
func (c Caps) Has(want Caps) bool { return c&want == want }

// Attr is a device's identity and limits.
type Attr struct {
	Name      string // "rxe0", "soft"
	Vendor    string
	Hardware  uint32
	Firmware  string
	Transport Transport
	// Driver and Library, which is rdma-core's version, are empty on an embedded
	// device. Habits names what the device does to suit that driver.
	Driver, Library string
	Habits          []string
	// Vectors is the number of completion vectors, or 0 if there are none to choose.
	Vectors int
	// NUMANode is the node that the device is attached to, if HasNUMANode.
	NUMANode    int
	HasNUMANode bool
	// Addr is the local address, with its zone if link-local. It is unspecified
	// on a device that uses them all.
	Addr netip.Addr
	Caps Caps
	// MTU is the port's, in bytes, or 0 on a device that has no port.
	MTU int

	MaxQP, MaxQPDepth              int
	MaxSGE, MaxReadSGE             int
	MaxReadsIn, MaxReadsOut        int // per queue pair
	MaxCQ, MaxPD, MaxMR, MaxWindow int
	MaxSRQ, MaxSRQDepth, MaxSRQSGE int
	MaxMRSize                      uint64
	MaxMessage                     uint32

	// The most private data that reaches the peer.
	MaxConnectData, MaxAcceptData, MaxRejectData int
}
