//go:build linux && cgo

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/libdapl"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// lacksCapability is the exit status of a case that the adapter cannot run.
const lacksCapability = 77

// runCases runs the cases of one kind from testdata/check, each in its own process.
func runCases(t *testing.T, kind, library string, adapter testenv.Adapter) {
	check := filepath.Join(folder, "check")
	names := strings.Fields(testenv.Run(t, check, "--list", kind))
	require.NotEmpty(t, names)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			if !adapter.Kernel() {
				t.Parallel()
			}
			testenv.ClearPortsForC(t)
			process := newEnd(t, library, adapter).start(t, check, name)
			status := process.Wait()
			if status == lacksCapability {
				t.Skip(process.Output())
			}
			require.Zero(t, status)
			if library != testenv.CProvider {
				assert.Empty(t, process.Output(), "the library prints nothing unasked")
			}
		})
	}
}

func TestCalls(t *testing.T) {
	library := ourProvider(t)
	eachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		runCases(t, "like-c", library, adapter)
		if !adapter.Kernel() || full {
			runCases(t, "ours", library, adapter)
		}
	})
}

func TestLifeInTheProgramsProcess(t *testing.T) {
	hostOnly(t)
	runCases(t, "process", ourProvider(t), testenv.Soft)
}

func TestEmbeddedDevicesServeCPrograms(t *testing.T) {
	hostOnly(t)
	library := ourProvider(t)
	eachAdapter(t, func(t *testing.T, adapter testenv.Adapter) { runCases(t, "embedded", library, adapter) })
}

func TestCausesGoToTheLog(t *testing.T) {
	hostOnly(t)
	library := ourProvider(t)
	check := filepath.Join(folder, "check")
	for name, c := range map[string]struct{ parameter, test, cause string }{
		"a missing interface": {"absent0 0", "open_fails", "absent0"},
		"a loop":              {entryName, "open_fails", "itself"},
		"a failed call":       {testenv.Soft.Name, "frees_in_use", "still use"},
		"a failed connection": {testenv.Soft.Name, "no_listener", "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			e := end{Adapter: testenv.Soft, conf: writeConf(t, libdapl.Entry(entryName, library, c.parameter))}
			process := e.start(t, "DAPL_DBG_TYPE=1", check, c.test)
			require.Zero(t, process.Wait())
			assert.Contains(t, process.Stderr(), c.cause)
		})
	}
}

func TestPrintedCounters(t *testing.T) {
	hostOnly(t)
	process := newEnd(t, ourProvider(t), testenv.Soft).start(t, filepath.Join(folder, "check"), "print_counters")
	require.Zero(t, process.Wait())
	assert.Equal(t, "DCNT_IA_PZ_CREATE = 1\n", process.Output())
}

func TestIPv6(t *testing.T) {
	hostOnly(t)
	library := ourProvider(t)
	isolate(t)
	if _, err := os.Stat("/proc/net/if_inet6"); err != nil {
		testenv.Missing(t, "the kernel has no IPv6")
	}
	e := end{Adapter: testenv.Soft, conf: writeConf(t, libdapl.Entry(entryName, library, "soft:::1"))}
	require.Zero(t, e.start(t, filepath.Join(folder, "check"), "connection").Wait())
}

// This follows docs/c.md.
func TestSetupCommand(t *testing.T) {
	hostOnly(t)
	ourProvider(t) // so that the build is cached
	built := filepath.Join(folder, "with space")
	lines := testenv.Run(t, "go", "run", "-buildvcs=false", "../setup", built)
	assert.Equal(t, 1, strings.Count(lines, `"roce:127.0.0.1"`), "one line for each embedded device")
	assert.Contains(t, lines, "go-roce ")
	conf := writeConf(t, strings.Replace(lines, "go-soft ", entryName+" ", 1))
	require.Zero(t, end{Adapter: testenv.Soft, conf: conf}.start(t, filepath.Join(folder, "check"), "connection").Wait(), lines)

	t.Setenv("DAT_OVERRIDE", conf)
	adapter, err := ia.Open(entryName, ia.Config{})
	require.NoError(t, err, "a Go program opens the same entry")
	assert.Equal(t, testenv.Soft.Addr, adapter.Addr())
	require.NoError(t, adapter.Close())
}
