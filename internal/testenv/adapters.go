package testenv

import (
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// adaptersVariable, if set, holds the labels of the adapters to test on, with
// commas between them.
const adaptersVariable = "UDAPL_TEST_ADAPTERS"

// Adapter is an adapter to test on.
type Adapter struct {
	// Label names its subtests.
	Label string
	// Name opens it, and Addr reaches it.
	Name string
	Addr netip.Addr
	// Interface is its network interface, and Device the kernel's RDMA device, if any.
	Interface, Device string

	// exclusive means that an address serves only one process.
	exclusive bool
}

var loopback = netip.MustParseAddr("127.0.0.1")

// The embedded devices, on loopback.
var (
	Soft         = embeddedAt("soft", loopback)
	SharedMemory = embeddedAt("shm", loopback)
	EmbeddedRoCE = exclusiveAt("roce", numberedLoopback(1))
)

// The kernel's devices in a guest that is alone, or is host 1.
var (
	RoCE  = Adapter{Label: "rxe", Name: "ofa-v2-roce0", Addr: netip.MustParseAddr("192.0.2.1"), Interface: "roce0", Device: "rxe0"}
	IWARP = Adapter{Label: "siw", Name: "ofa-v2-iw0", Addr: netip.MustParseAddr("192.0.2.129"), Interface: "iw0", Device: "siw0"}
)

// The adapters that tests go through. In a guest, the kernel's soft RoCE holds
// the UDP port that the embedded one needs. Only Linux answers on all of 127/8.
var (
	onLinux   = append([]Adapter{Soft}, needingEpoll...)
	elsewhere = []Adapter{Soft}
	inGuest   = []Adapter{Soft, RoCE, IWARP}
)

func embeddedAt(kind string, addr netip.Addr) Adapter {
	return Adapter{Label: kind, Name: kind + ":" + addr.String(), Addr: addr, Interface: "lo"}
}

func exclusiveAt(kind string, addr netip.Addr) Adapter {
	a := embeddedAt(kind, addr)
	a.exclusive = true
	return a
}

// Kernel reports whether the kernel drives a.
func (a Adapter) Kernel() bool { return a.Device != "" }

// ForChild returns the adapter that one other process should open, to talk to a.
// That is a itself, unless each process needs an address of its own.
func (a Adapter) ForChild() Adapter {
	if !a.exclusive {
		return a
	}
	return exclusiveAt(a.Label, OwnLoopback())
}

var loopbacksTaken atomic.Uint32

// OwnLoopback returns a loopback address of Linux that no other test process uses. It
// differs from [EmbeddedRoCE]'s, and from the last 252 returned.
func OwnLoopback() netip.Addr { return numberedLoopback(byte(2 + loopbacksTaken.Add(1)%253)) }

// numberedLoopback is this process's own, since it ends in its identifier.
func numberedLoopback(n byte) netip.Addr {
	pid := os.Getpid()
	return netip.AddrFrom4([4]byte{127, n, byte(pid >> 8), byte(pid)})
}

// Adapters returns the embedded devices or, with the build tag guest, [Soft] and
// the kernel's. The variable UDAPL_TEST_ADAPTERS chooses among them by label.
func Adapters() []Adapter {
	all := elsewhere
	switch {
	case InGuest:
		all = inGuest
	case runtime.GOOS == "linux":
		all = onLinux
	}
	labels := os.Getenv(adaptersVariable)
	if labels == "" {
		return slices.Clone(all)
	}
	var chosen []Adapter
	for label := range strings.SplitSeq(labels, ",") {
		i := slices.IndexFunc(all, func(a Adapter) bool { return a.Label == label })
		if i < 0 {
			panic(adaptersVariable + " names " + label + ", which is no adapter here")
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

// Embedded returns those of [Adapters] that the kernel does not drive.
func Embedded() []Adapter { return slices.DeleteFunc(Adapters(), Adapter.Kernel) }

// EachAdapter runs test as a subtest on each of [Adapters].
func EachAdapter(t *testing.T, test func(*testing.T, Adapter)) {
	for _, adapter := range Adapters() {
		t.Run(adapter.Label, func(t *testing.T) { test(t, adapter) })
	}
}
