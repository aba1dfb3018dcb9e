// Package testenv has what the tests of several packages share: the adapters to
// run on, child processes with a time limit, and the rule for missing tools.
package testenv

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Patience bounds a wait for something that must happen. It is long because an
// emulated guest on a loaded machine is slow, and only a failing test spends it.
const Patience = 60 * time.Second

// Adapter is an adapter to test on.
type Adapter struct {
	// Label names its subtests.
	Label string
	// Name opens it, and Addr reaches it.
	Name string
	Addr netip.Addr
	// Interface is its network interface, and Device the kernel's RDMA device, if any.
	Interface, Device string
}

// Soft is the embedded device, on loopback. RoCE and IWARP are the kernel's devices
// in a guest that is alone, or is host 1.
var (
	Soft  = Adapter{"soft", "soft:127.0.0.1", netip.MustParseAddr("127.0.0.1"), "lo", ""}
	RoCE  = Adapter{"rxe", "ofa-v2-roce0", netip.MustParseAddr("192.0.2.1"), "roce0", "rxe0"}
	IWARP = Adapter{"siw", "ofa-v2-iw0", netip.MustParseAddr("192.0.2.129"), "iw0", "siw0"}
)

// Kernel reports whether the kernel drives a.
func (a Adapter) Kernel() bool { return a.Device != "" }

// Adapters returns [Soft] and, with the build tag guest, the kernel's devices too.
func Adapters() []Adapter {
	if InGuest {
		return []Adapter{Soft, RoCE, IWARP}
	}
	return []Adapter{Soft}
}

// EachAdapter runs test as a subtest on each of [Adapters].
func EachAdapter(t *testing.T, test func(*testing.T, Adapter)) {
	for _, adapter := range Adapters() {
		t.Run(adapter.Label, func(t *testing.T) { test(t, adapter) })
	}
}

// Missing skips a test because the machine lacks something. With CI=true it fails
// instead, since CI installs all that the tests need.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatal(reason + " (with CI=true this is a failure, not a skip)")
	}
	t.Skip(reason)
}

// Tool returns the path of a program, or calls [Missing].
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s is not installed", name)
	}
	return path
}
