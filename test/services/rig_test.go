//go:build linux

package services

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// A call to a frozen server has this limit. Waiting for the server instead would take
// closeTimeout, or 5 s in gRPC's and TLS's own Close.
const (
	limit        = 200 * time.Millisecond
	tooLong      = 4 * time.Second
	closeTimeout = testenv.Patience
)

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.Roles{
		"http":  func() { serveHTTP(listen(), 0) },
		"https": func() { serveHTTP(listen(), 1) },
		"h2":    func() { serveHTTP(listen(), 2) },
		"rpc":   func() { serveRPC(listen()) },
		"grpc":  func() { serveGRPC(listen()) },
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen() net.Listener {
	listener := must(datnet.Listen(must(ia.Open(os.Args[1], ia.Config{})), 0, datnet.Config{}))
	fmt.Println(listener.Addr())
	return listener
}

// server is another process, with a dialer that reaches it.
type server struct {
	*testenv.Process
	t       *testing.T
	address string
	dialer  datnet.Dialer
}

func startServer(t *testing.T, a testenv.Adapter, role string) server {
	adapter := must(ia.Open(a.Name, ia.Config{}))
	t.Cleanup(func() { adapter.Close() })
	process := testenv.StartSelf(t, role, a.ForChild().Name)
	return server{process, t, process.Await(`(\S+)\n`)[1], datnet.Dialer{Adapter: adapter, Config: datnet.Config{CloseTimeout: closeTimeout}}}
}

// eachFreezable leaves out the embedded RoCE device, where a frozen process is a
// frozen machine: nothing else is there to acknowledge.
func eachFreezable(t *testing.T, test func(*testing.T, testenv.Adapter)) {
	for _, a := range testenv.Adapters() {
		if a.Label != testenv.EmbeddedRoCE.Label {
			t.Run(a.Label, func(t *testing.T) { test(t, a) })
		}
	}
}

func (s server) freeze() {
	s.Signal(syscall.SIGSTOP)
	require.NoError(s.t, unix.Waitid(unix.P_PID, s.PID(), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
}

func (s server) thaw() { s.Signal(syscall.SIGCONT) }

func promptly(t *testing.T, what string, do func()) {
	t.Helper()
	start := time.Now()
	do()
	assert.Less(t, time.Since(start), tooLong, "%s waited for the frozen server", what)
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return b
}
