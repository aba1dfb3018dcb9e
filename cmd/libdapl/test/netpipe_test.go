//go:build linux && cgo

package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/libdapl"
	"github.com/udapl/udapl/internal/testenv"
)

// netPIPEVariable names a folder that holds NetPIPE's source.
const netPIPEVariable = "UDAPL_TEST_NETPIPE"

func TestNetPIPE(t *testing.T) {
	hostOnly(t)
	library := ourProvider(t)
	sources := os.Getenv(netPIPEVariable)
	if sources == "" {
		testenv.Missing(t, "%s does not name NetPIPE's source, which .ci/run fetches from Debian", netPIPEVariable)
	}
	require.NoError(t, compile("NPudapl", "-w", "-DDAT", "-DTCP", "-DUSE_VOLATILE_RPTR", "-Itestdata/netpipe",
		filepath.Join(sources, "src/udapl.c"), filepath.Join(sources, "src/netpipe.c"), "-ldat2"))

	modes := []string{
		"-t rdma_write -c local_poll", "-t rdma_write -c evd_wait",
		"-t send_recv -c local_poll", "-t send_recv -c dq_poll", "-t send_recv -c evd_wait", "-t send_recv -c cno_wait",
	}
	eachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		chosen := modes
		if !full && adapter.Label != testenv.Soft.Label {
			chosen = modes[:1]
		}
		for _, mode := range chosen {
			t.Run(mode, func(t *testing.T) {
				isolate(t)
				netPIPE(t, library, adapter, mode)
			})
		}
	})
}

func netPIPE(t *testing.T, library string, adapter testenv.Adapter, mode string) {
	const adapterName, port = "OpenIB-cma-name", 5002 // both are compiled in
	// It writes its log where it runs.
	scratch, err := os.MkdirTemp(folder, "netpipe")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(scratch, 0o777))
	command := append([]string{"env", "-C", scratch, filepath.Join(folder, "NPudapl"), "-i", "-n", "2", "-u", "300000"}, strings.Fields(mode)...)
	newSide := func() end {
		own := adapter.ForChild()
		return end{Adapter: own, conf: writeConf(t, libdapl.Entry(adapterName, library, own.Name))}
	}
	serverEnd := newSide()
	server := serverEnd.start(t, command...)
	awaitListener(t, server, port)
	client := newSide().start(t, slices.Concat(command, []string{"-h", serverEnd.Addr.String()})...)
	require.Zero(t, client.Wait())
	require.Zero(t, server.Wait())
	assert.Regexp(t, `2\d{5} bytes.*Integrity check passed`, client.Output())
	assertNoComplaint(t, client.Output())
	assertNoComplaint(t, server.Output())
}
