package datmsg

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

var roles = testenv.Roles{}

func TestMain(m *testing.M) { testenv.Main(m, roles) }

// patient keeps a slow machine from failing a Close, or a keepalive.
var patient = Config{CloseTimeout: testenv.Patience, Transport: dat.TransportOptions{Keepalive: testenv.Patience}}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

// owned checks a constructor's result, and closes it when the test ends.
func owned[T io.Closer](t *testing.T) func(T, error) T {
	return func(handle T, err error) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { handle.Close() })
		return handle
	}
}

// openAdapter fails the test if anything is left open on the adapter at its end.
func openAdapter(t *testing.T, a testenv.Adapter) *ia.IA {
	adapter := owned[*ia.IA](t)(ia.Open(a.Name, ia.Config{}))
	t.Cleanup(func() { assert.NoError(t, adapter.CloseGraceful(), "something leaked") })
	return adapter
}

func eachAdapter(t *testing.T, test func(*testing.T, *ia.IA)) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) { test(t, openAdapter(t, a)) })
}

// pipe returns the two ends of a connection on one adapter.
func pipe(t *testing.T, adapter *ia.IA, config Config) (dialled, accepted *Conn) {
	listener := owned[*Listener](t)(Listen(adapter, 0, config))
	defer listener.Close()
	dialled = owned[*Conn](t)(Dial(bounded(t), adapter, listener.Addr().String(), config))
	return dialled, owned[*Conn](t)(listener.Accept(bounded(t)))
}

func expose(t *testing.T, adapter *ia.IA, memory []byte, privileges dat.Privileges) dat.Remote {
	return owned[*Region](t)(Expose(adapter, memory, privileges)).Remote()
}

// noise differs for each size.
func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(b)
	return b
}

func requireOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var opError *net.OpError
	require.ErrorAs(t, err, &opError)
	require.Equal(t, op, opError.Op)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
