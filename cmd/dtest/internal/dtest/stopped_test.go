//go:build unix

package dtest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/cmd/internal/cli"
)

func TestTimeoutBoundsTheWaitForAStoppedPeer(t *testing.T) {
	for _, waiting := range []string{"-w", "-W -p", "-W -c"} {
		t.Run(waiting, func(t *testing.T) {
			t.Parallel()
			server := startServer(t, "--stay --timeout 2s "+waiting)
			client := spawn(t, "-P soft -h 127.0.0.1 -u -B 2000000000 --port "+server.port)
			server.await("Connected")
			client.Signal(syscall.SIGSTOP)
			server.await("DAT_TIMEOUT_EXPIRED: nothing came in 2s")
			server.interrupt()
			assert.False(t, server.exits(cli.ExitFailure)[0].Passed)
		})
	}
}
