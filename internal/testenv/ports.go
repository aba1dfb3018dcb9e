package testenv

import (
	"os"
	"testing"
)

// ClearPortsForC keeps the guest's kernel from picking a port that a C program cannot do
// without, until the test ends. Call it first in a test where a C program listens on a fixed
// port, or picks one on soft iWARP. The kernel picks that one without asking TCP, and C gives
// up if it is in TIME_WAIT. Outside a guest it does nothing.
func ClearPortsForC(t testing.TB) {
	t.Helper()
	if !InGuest {
		return
	}
	setSysctl(t, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0")
	PickLowPorts(t)
}

// PickLowPorts has the thread's network namespace pick ports outside the usual range, until the
// test ends. That range holds the port of C's dtest programs, 45248, and whatever earlier tests
// have left in TIME_WAIT.
func PickLowPorts(t testing.TB) {
	t.Helper()
	setSysctl(t, "/proc/sys/net/ipv4/ip_local_port_range", "10000 15000")
}

func setSysctl(t testing.TB, file, value string) {
	t.Helper()
	write := func(content []byte) {
		if err := os.WriteFile(file, content, 0); err != nil {
			Missing(t, "cannot set a kernel parameter: %v", err)
		}
	}
	before, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	write([]byte(value))
	t.Cleanup(func() { write(before) })
}
