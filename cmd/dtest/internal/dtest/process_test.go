package dtest

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.Roles{"dtest": func() { cli.Main("dtest", Run) }})
}

func spawn(t *testing.T, flags string) *testenv.Process {
	return testenv.StartSelf(t, "dtest", strings.Fields(flags)...)
}

// spawnPair starts a server on soft, and its client.
func spawnPair(t *testing.T, flags string) (server, client *testenv.Process) {
	server = spawn(t, "-s -P soft:127.0.0.1 --port 0 "+flags)
	return server, spawn(t, "-P soft -h 127.0.0.1 --port "+server.Await(readyLine)[1]+" "+flags)
}

func TestTwoProcesses(t *testing.T) {
	server, client := spawnPair(t, "-b 65536 -B 100")
	for _, end := range []*testenv.Process{client, server} {
		require.Equal(t, cli.ExitOK, end.Wait())
		assert.Regexp(t, `(?s)^Adapter soft.*write +65536 +100 .*read +65536 +100 .*ping +65536 +100 .*PASSED\n$`, end.Stdout())
	}
}

func TestCtrlCEndsARunCleanly(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt to a process")
	}
	for _, waiting := range []string{"", "-p", "-c"} {
		server, client := spawnPair(t, waiting+" -W -B 2000000000")
		client.Await("Connected")
		server.Await("Connected")
		client.Signal(os.Interrupt)
		assert.Equal(t, cli.ExitInterrupted, client.Wait())
		assert.Equal(t, "dtest: interrupted\n", client.Stderr())
		assert.Equal(t, cli.ExitFailure, server.Wait())
		assert.Regexp(t, "DAT_CONNECTION_EVENT_(DISCONNECTED|BROKEN)", server.Stderr())
	}
}
