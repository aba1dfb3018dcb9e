// Package testenv has what the tests of several packages share: the adapters to
// run on, child processes with a time limit, and the rule for missing tools.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Patience bounds a wait for something that must happen. It is long because an
// emulated guest on a loaded machine is slow, and only a failing test spends it.
const Patience = 60 * time.Second

// Full reports whether the long cases are wanted too, as under `.ci/run full`.
func Full() bool { return os.Getenv("UDAPL_FULL") != "" }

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
