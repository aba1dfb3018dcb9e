package ia

import (
	"math"
	"net/netip"
	"strconv"
	"strings"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/workq"
)

// Transport is the protocol on an adapter's wire.
type Transport uint8

// The transports. The embedded device is iWARP.
const (
	InfiniBand Transport = 1
	RoCE       Transport = 2
	IWARP      Transport = 3
)

// String returns the transport's usual name.
func (t Transport) String() string {
	switch t {
	case InfiniBand:
		return "InfiniBand"
	case RoCE:
		return "RoCE"
	case IWARP:
		return "iWARP"
	}
	return "transport " + strconv.Itoa(int(t))
}

// Attributes say what an adapter is and what it can do. What it cannot do is refused
// with [dat.ErrModelNotSupported], and what exceeds a limit is refused at the call.
type Attributes struct {
	Name            string
	Device          string // such as "mlx5_0", or "soft"
	Vendor          string
	HardwareVersion uint32
	Firmware        string
	Provider        string
	Transport       Transport
	Addr            netip.Addr

	// Driver is the kernel's driver, such as "mlx5", and Library is rdma-core's version.
	// Habits names what is done to suit that driver, separated by commas. All three are
	// empty on an embedded device.
	Driver, Library, Habits string
	// NUMANode is the node that the adapter is attached to, or [dat.None] if the system
	// names none.
	NUMANode int
	// CompletionVectors is how many interrupts evd.Config can choose from, if any.
	CompletionVectors int

	// How many objects can exist. The EVDs counted are those that endpoints use.
	MaxEPs, MaxEVDs, MaxPZs, MaxLMRs, MaxRMRs, MaxSRQs int
	// MaxLMRSize and MaxMessage bound one region and one operation, in bytes.
	MaxLMRSize, MaxMessage uint64

	// The limits of ep.Config.
	MaxRecvs, MaxRequests               int
	MaxRecvSegments, MaxRequestSegments int
	MaxReadsIn, MaxReadsOut             int
	// MaxReadSegments further limits the segments of an RDMA read.
	MaxReadSegments int
	// The limits of ep.SRQConfig.
	MaxSRQRecvs, MaxSRQSegments int

	// The most private data for a connect, an accept and a reject.
	MaxConnectData, MaxAcceptData, MaxRejectData int

	Immediate bool // dat.OpWriteImmediate
	Atomics   bool // dat.OpFetchAdd and dat.OpCompareSwap
	ScopeEP   bool // RMRs with dat.ScopeEP, and sends that invalidate them
	ScopePZ   bool // RMRs with dat.ScopePZ
	SRQResize bool
	Timewait  bool // a connection has a timewait after its disconnect
	// ReadNeedsRemoteWrite means that the local memory of an RDMA read must have
	// dat.RemoteWrite too, as on iWARP hardware. dat.ReadTarget takes care of it.
	ReadNeedsRemoteWrite bool
	// OnDemand and RelaxedOrdering allow those fields of [RegisterOptions].
	OnDemand, RelaxedOrdering bool
}

// Attributes returns what the adapter is and can do, which never changes.
func (a *IA) Attributes() Attributes { return a.attributes }

// attributesOf leaves out MaxRejectData, which only the running provider knows.
func attributesOf(name string, provider dat.Provider, d *device.Attr) Attributes {
	node := dat.None
	if d.HasNUMANode {
		node = d.NUMANode
	}
	return Attributes{
		Name: name, Device: d.Name, Vendor: d.Vendor, HardwareVersion: d.Hardware, Firmware: d.Firmware,
		Provider: provider.Name(), Transport: Transport(d.Transport), Addr: d.Addr,
		Driver: d.Driver, Library: d.Library, Habits: strings.Join(d.Habits, ", "), NUMANode: node, CompletionVectors: d.Vectors,

		MaxEPs: d.MaxQP, MaxEVDs: d.MaxCQ, MaxPZs: d.MaxPD, MaxLMRs: d.MaxMR, MaxRMRs: d.MaxWindow, MaxSRQs: d.MaxSRQ,
		MaxLMRSize: d.MaxMRSize, MaxMessage: uint64(d.MaxMessage),

		MaxRecvs: workq.MaxDepth(d), MaxRequests: workq.MaxDepth(d),
		MaxRecvSegments: d.MaxSGE, MaxRequestSegments: d.MaxSGE, MaxReadSegments: d.MaxReadSGE,
		MaxReadsIn: min(d.MaxReadsIn, math.MaxUint8), MaxReadsOut: min(d.MaxReadsOut, math.MaxUint8),
		MaxSRQRecvs: workq.MaxSRQDepth(d), MaxSRQSegments: d.MaxSRQSGE,

		MaxConnectData: d.MaxConnectData, MaxAcceptData: d.MaxAcceptData,

		Immediate:            d.Caps.Has(device.CapImmediate),
		Atomics:              d.Caps.Has(device.CapAtomics),
		ScopeEP:              d.Caps.Has(device.CapWindowType2),
		ScopePZ:              d.Caps.Has(device.CapWindowType1),
		SRQResize:            d.Caps.Has(device.CapSRQResize),
		Timewait:             d.Caps.Has(device.CapTimewait),
		OnDemand:             d.Caps.Has(device.CapOnDemand),
		RelaxedOrdering:      d.Caps.Has(device.CapRelaxedOrdering),
		ReadNeedsRemoteWrite: d.Caps.Has(device.CapReadNeedsRemoteWrite),
	}
}
