package datnet

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// patient keeps a slow machine from failing a Close, or a keepalive.
func patient(config Config) Config {
	if config.CloseTimeout == 0 {
		config.CloseTimeout = testenv.Patience
	}
	config.Transport.Keepalive = testenv.Patience
	return config
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

// openAdapter fails the test if anything is left open on the adapter at its end.
func openAdapter(t *testing.T, a testenv.Adapter) *ia.IA {
	adapter := openUnchecked(t, a)
	t.Cleanup(func() { assert.NoError(t, adapter.CloseGraceful(), "something leaked") })
	return adapter
}

func openUnchecked(t *testing.T, a testenv.Adapter) *ia.IA {
	adapter, err := ia.Open(a.Name, ia.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { adapter.Close() })
	return adapter
}

func listen(t *testing.T, adapter *ia.IA, config Config) net.Listener {
	listener, err := Listen(adapter, 0, patient(config))
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func connect(t *testing.T, adapter *ia.IA, address string, config Config) *Conn {
	conn, err := Dial(bounded(t), adapter, address, patient(config))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*Conn)
}

func accept(t *testing.T, listener net.Listener) *Conn {
	defer context.AfterFunc(bounded(t), func() { listener.Close() })()
	conn, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*Conn)
}

// pipe returns the two ends of a connection on one adapter.
func pipe(t *testing.T, adapter *ia.IA, config Config) (dialled, accepted *Conn) {
	listener := listen(t, adapter, config)
	defer listener.Close()
	dialled = connect(t, adapter, listener.Addr().String(), config)
	return dialled, accept(t, listener)
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func write(t *testing.T, conn net.Conn, b []byte) {
	t.Helper()
	n, err := conn.Write(b)
	require.NoError(t, err)
	require.Equal(t, len(b), n)
}

// requireOpError checks that err is as package net would give it.
func requireOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	require.IsType(t, &net.OpError{}, err) //nolint:testifylint // Callers assert the type itself, without unwrapping.
	var opError *net.OpError
	require.ErrorAs(t, err, &opError)
	require.Equal(t, op, opError.Op)
	require.Equal(t, os.IsTimeout(cause), opError.Timeout())
}
