//go:build linux && cgo

package test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/libdapl"
	"github.com/udapl/udapl/internal/registry"
	"github.com/udapl/udapl/internal/testenv"
)

// preparedVariable names a folder that holds what [prepare] builds. test/guest/test
// sets it, and has that done on the host.
const preparedVariable = "UDAPL_TEST_PREPARED"

// holder is the library made from testdata/hold.c.
const holder = "hold.so"

// entryName is the name of the one entry in each program's dat.conf.
const entryName = "test"

var (
	full = testenv.Full()
	// folder holds the library and the programs.
	folder = os.Getenv(preparedVariable)
)

func TestMain(m *testing.M) {
	if os.Getenv("UDAPL_TEST_ROLE") == "prepare" {
		exitOn(prepare())
		return
	}
	if status, ran := runInUserNamespace(); ran {
		os.Exit(status)
	}
	if folder != "" {
		prepared = func() error { return nil }
		os.Exit(m.Run())
	}
	var err error
	folder, err = os.MkdirTemp("", "libdapl")
	exitOn(errors.Join(err, os.Chmod(folder, 0o755)))
	// Reading these tells go test's cache that the result depends on them.
	for _, sources := range []string{"..", "testdata/check"} {
		_, err = os.ReadDir(sources)
		exitOn(err)
	}
	status := m.Run()
	exitOn(os.RemoveAll(folder))
	os.Exit(status)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// prepare builds the library and our C code.
func prepare() error {
	if _, err := libdapl.Build(context.Background(), folder); err != nil {
		return err
	}
	if err := compile(holder, "testdata/hold.c", "-Wall", "-Werror", "-shared", "-fPIC"); err != nil {
		return err
	}
	sources, err := filepath.Glob("testdata/check/*.c")
	if err != nil {
		return err
	}
	return compile("check", append(sources, "-Wall", "-Werror", "-ldat2", "-lpthread")...)
}

var prepared = sync.OnceValue(prepare)

func compile(program string, args ...string) error {
	gcc := exec.Command("gcc", append([]string{"-o", filepath.Join(folder, program)}, args...)...)
	if out, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w: %s", err, out)
	}
	return nil
}

func needHeaders(t *testing.T) {
	t.Helper()
	testenv.Tool(t, "gcc")
	if _, err := os.Stat("/usr/include/dat2/udat.h"); err != nil {
		testenv.Missing(t, "DAT's headers are not installed (libdapl-dev)")
	}
}

// ourProvider returns the path of the library, which it builds on first use.
func ourProvider(t *testing.T) string {
	t.Helper()
	needHeaders(t)
	require.NoError(t, prepared())
	return filepath.Join(folder, registry.Library)
}

// An end is a C program's view of the machine: a dat.conf with one entry.
type end struct {
	testenv.Adapter
	conf    string
	preload []string
}

func newEnd(t *testing.T, library string, adapter testenv.Adapter) end {
	t.Helper()
	adapter = adapter.ForChild()
	parameter := adapter.Name
	if adapter.Kernel() {
		parameter = adapter.Interface + " 0"
	}
	e := end{Adapter: adapter, conf: writeConf(t, libdapl.Entry(entryName, library, parameter))}
	if library == testenv.CProvider {
		e.preload = []string{testenv.KeepCProvider}
	}
	return e
}

// writeConf writes a file that any user can read.
func writeConf(t *testing.T, text string) string {
	t.Helper()
	file, err := os.CreateTemp("", "dat.conf")
	require.NoError(t, err)
	t.Cleanup(func() { os.Remove(file.Name()) })
	_, err = file.WriteString(text)
	require.NoError(t, errors.Join(err, file.Chmod(0o644), file.Close()))
	return file.Name()
}

// start runs a command, which may begin with variables. On an embedded device it has no root.
func (e end) start(t *testing.T, command ...string) *testenv.Process {
	t.Helper()
	command = append([]string{"env", "-u", "DAPL_DBG_TYPE", "DAT_OVERRIDE=" + e.conf, "LD_PRELOAD=" + strings.Join(e.preload, ":")}, command...)
	if !e.Kernel() && isRealRoot() {
		command = append([]string{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"}, command...)
	}
	return testenv.Start(t, command[0], command[1:]...)
}

// eachAdapter leaves the embedded devices out in the guest, which adds nothing to them.
func eachAdapter(t *testing.T, test func(*testing.T, testenv.Adapter)) {
	for _, adapter := range testenv.Adapters() {
		if adapter.Kernel() || !testenv.InGuest {
			t.Run(adapter.Label, func(t *testing.T) { test(t, adapter) })
		}
	}
}

func hostOnly(t *testing.T) {
	t.Helper()
	if testenv.InGuest {
		t.Skip("it uses no kernel device, and runs on the host")
	}
}
