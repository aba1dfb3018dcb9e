package testenv

import "testing"

// SkipEagerCServer skips a test whose client is on soft iWARP, and whose server is a C
// program that speaks first. No client can avoid the kernel's race there.
func SkipEagerCServer(t testing.TB) {
	t.Helper()
	t.Skip("C's server sends as soon as it has accepted, and soft iWARP fails any client's connect if that overtakes its reading of the MPA reply")
}
