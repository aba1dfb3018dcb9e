//go:build guest

package datnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func init() {
	roles["limited-echo"] = func() {
		limitLockedMemory(must(strconv.ParseUint(os.Args[2], 10, 64)))
		serveEcho(listenAsChild())
	}
	// The fleet keeps many connections open, and now and then moves enough on one to
	// want all of the memory.
	roles["limited-fleet"] = func() {
		limitLockedMemory(8 << 20)
		adapter := must(ia.Open(os.Args[1], ia.Config{}))
		conns := make([]net.Conn, 500)
		for i := range conns {
			conns[i] = must(Dial(context.Background(), adapter, os.Args[2], patient(Config{})))
			size := 100
			if i%50 > 45 {
				size = 300_000
			}
			must(0, echo(conns[i], noise(size)))
			fmt.Println(i)
		}
		for _, conn := range conns {
			must(0, echo(conn, noise(2000)))
		}
	}
}

// limitLockedMemory gives up the right to exceed the limit, on every thread, by
// starting the program again without it.
func limitLockedMemory(bytes uint64) {
	if must(unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_IPC_LOCK, 0, 0, 0)) == 0 {
		return
	}
	runtime.LockOSThread()
	must(0, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
	must(0, unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0))
	panic(syscall.Exec(must(os.Executable()), os.Args, os.Environ()))
}

func TestManyConnectionsInLittleLockedMemory(t *testing.T) {
	if !testenv.Full() {
		t.Skip("500 connections take minutes in a guest; `.ci/run full` runs this")
	}
	server := testenv.StartSelf(t, "limited-echo", testenv.RoCE.Name, strconv.Itoa(8<<20))
	fleet := testenv.StartSelf(t, "limited-fleet", testenv.RoCE.Name, server.Await(`(\S+)\n`)[1])
	for done := 99; done < 500; done += 100 {
		fleet.Await(fmt.Sprintf(`\n%d\n`, done))
	}
	require.Zero(t, fleet.Wait())
}

func TestShortageOfLockedMemoryRefusesOneConnection(t *testing.T) {
	server := testenv.StartSelf(t, "limited-echo", testenv.RoCE.Name, strconv.Itoa(128<<10))
	adapter, address := openAdapter(t, testenv.RoCE), server.Await(`(\S+)\n`)[1]
	var conns []net.Conn
	for {
		conn, err := Dial(bounded(t), adapter, address, patient(Config{}))
		if errors.Is(err, syscall.ECONNREFUSED) {
			require.ErrorContains(t, err, "out of resources")
			break
		}
		conns = append(conns, owned[net.Conn](t)(conn, err))
		require.Less(t, len(conns), 30, "the limit does not apply")
	}
	require.NoError(t, echo(conns[0], noise(50_000)), "a connection needs no more than it has")
	require.NoError(t, conns[0].Close())
	eventually(t, func() bool {
		conn, err := Dial(bounded(t), adapter, address, patient(Config{}))
		return err == nil && conn.Close() == nil
	}, "the listener takes no more")
}
