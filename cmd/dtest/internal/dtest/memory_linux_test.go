package dtest

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/cmd/internal/cli"
)

func TestABufferBeyondTheMemoryLimitGetsAMessage(t *testing.T) {
	server := spawn(t, "-s -P soft:127.0.0.1 --port 0 -b 1G")
	port := server.Await(readyLine)[1]
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", server.PID()))
	require.NoError(t, err)
	var pages uint64
	_, err = fmt.Sscan(string(status), &pages)
	require.NoError(t, err)
	limit := pages*uint64(os.Getpagesize()) + 768<<20
	require.NoError(t, unix.Prlimit(server.PID(), unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}, nil))

	spawn(t, "-P soft -h 127.0.0.1 -b 1G --port "+port)
	assert.Equal(t, cli.ExitFailure, server.Wait())
	assert.Regexp(t, `^dtest: .*no memory for a buffer of 1073741824 bytes.*ulimit.*\n$`, server.Stderr())
}
