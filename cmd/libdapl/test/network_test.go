//go:build linux && cgo

package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/testenv"
)

// namespaceVariable is set in the test binary that [runInUserNamespace] starts.
const namespaceVariable = "UDAPL_TEST_USER_NAMESPACE"

func isRealRoot() bool { return os.Geteuid() == 0 && os.Getenv(namespaceVariable) == "" }

// runInUserNamespace runs the tests where a user who is not root can make network
// namespaces. It reports false if there is no need, or no way.
func runInUserNamespace() (status int, ran bool) {
	if os.Geteuid() == 0 {
		return 0, false
	}
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Env = append(os.Environ(), namespaceVariable+"=1")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Pdeathsig:   unix.SIGKILL,
	}
	err := tests.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return 0, false
	}
	return tests.ProcessState.ExitCode(), true
}

// isolate gives the programs that the test starts a network of their own, since C's
// tools listen on every address and on fixed ports. A guest is one already.
func isolate(t *testing.T) {
	t.Helper()
	if testenv.InGuest {
		testenv.ClearPortsForC(t)
		return
	}
	t.Parallel()
	runtime.LockOSThread() // for good, so the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		testenv.Missing(t, "cannot make a network namespace, which needs root or user namespaces: %v", err)
	}
	testenv.Run(t, "ip", "link", "set", "lo", "up")
	testenv.PickLowPorts(t)
}

// awaitListener waits for a program that prints nothing when it listens on a TCP port.
// A connection to find out would use up its only accept.
func awaitListener(t *testing.T, server *testenv.Process, port int) {
	t.Helper()
	listening := regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port))
	require.Eventually(t, func() bool {
		for _, table := range []string{"tcp", "tcp6"} {
			sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", server.PID(), table))
			if listening.Match(sockets) {
				return true
			}
		}
		return false
	}, testenv.Patience, 10*time.Millisecond, "nothing listens on port %d", port)
}
