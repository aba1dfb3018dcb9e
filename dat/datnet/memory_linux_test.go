package datnet

import (
	"errors"
	"fmt"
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
	if _, err := listener.Accept(); !errors.Is(err, syscall.ENOBUFS) {
		panic(err)
	}
}

func TestWindowThatCannotBeHad(t *testing.T) {
	server := testenv.StartSelf(t, "short-of-memory")
	_, err := Dial(bounded(t), openAdapter(t, testenv.Soft), server.Await(`(\S+)\n`)[1], Config{})
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	require.Zero(t, server.Wait())
}
