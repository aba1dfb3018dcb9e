package testenv

import "testing"

// CProvider is C uDAPL's own library.
const CProvider = "libdaplofa.so.2"

// KeepCProvider is for the LD_PRELOAD of a program on [CProvider], which needs libdat2 before it.
// Closing an adapter otherwise unloads the provider while its thread may still be running
// there, and the program then sometimes dies of SIGSEGV.
const KeepCProvider = "libdat2.so.2:" + CProvider

// StartC runs one of C uDAPL's tools on [CProvider]. They hang after many failures, so
// each line of output is passed on at once.
func StartC(t testing.TB, tool string, args ...string) *Process {
	t.Helper()
	return start(t, Tool(t, "stdbuf"), append([]string{"-oL", Tool(t, tool)}, args...), []string{"LD_PRELOAD=" + KeepCProvider})
}
