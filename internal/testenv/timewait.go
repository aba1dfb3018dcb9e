package testenv

import (
	"os"
	"testing"
)

// WithoutTimeWait turns TCP's TIME_WAIT off in a guest, until the test ends. Call it
// first in a test where a C program picks a port on soft iWARP. The kernel picks that
// port without asking TCP, and C gives up if it is in TIME_WAIT. Outside a guest it
// does nothing.
func WithoutTimeWait(t testing.TB) {
	t.Helper()
	if !InGuest {
		return
	}
	setSysctl(t, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0")
	// Earlier tests have left ports of the usual range in that state.
	setSysctl(t, "/proc/sys/net/ipv4/ip_local_port_range", "10000 15000")
}

func setSysctl(t testing.TB, file, value string) {
	t.Helper()
	write := func(content []byte) {
		if err := os.WriteFile(file, content, 0); err != nil {
			t.Fatal(err)
		}
	}
	before, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	write([]byte(value))
	t.Cleanup(func() { write(before) })
}
