package datnet

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func init() { roles["short-of-memory"] = shortOfMemory }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// shortOfMemory listens with less address space left than a window needs.
func shortOfMemory() {
	listener := must(Listen(must(ia.Open(testenv.Soft.Name, ia.Config{})), 0, Config{Window: maxWindow}))
	var size uint64
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &size))
	limit := size*uint64(os.Getpagesize()) + maxWindow*3/4
	must(0, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
	fmt.Println(listener.Addr())
	conn := must(listener.Accept())
	must(io.Copy(conn, conn))
	must(0, conn.Close())
}

// Version 1 needs its whole window at once, so that peer is refused. The listener goes on.
func TestWindowThatCannotBeHad(t *testing.T) {
	server := testenv.StartSelf(t, "short-of-memory")
	adapter, address := openAdapter(t, testenv.Soft), server.Await(`(\S+)\n`)[1]
	_, err := dialVersion1(bounded(t), adapter, address, Config{})
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "out of resources")

	conn := connect(t, adapter, address, Config{Window: maxWindow})
	require.NoError(t, echo(conn, noise(100_000)))
	require.NoError(t, conn.Close())
	require.Zero(t, server.Wait())
}
