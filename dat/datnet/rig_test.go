package datnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat/datnet/internal/version1"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

const minWindow, maxWindow = stream.MinWindow, stream.MaxWindow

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

// dialVersion1 dials as an end that knows only the first wire.
func dialVersion1(ctx context.Context, adapter *ia.IA, address string, config Config) (net.Conn, error) {
	s, err := patient(config).complete()
	if err != nil {
		return nil, err
	}
	conn, err := engine.Dial(ctx, adapter, service, "ip", address, func(e *engine.Engine, to netip.AddrPort) (*engine.Conn, error) {
		return s.dial(ctx, e, to, version1.Open)
	})
	if err != nil {
		return nil, err
	}
	return newConn(conn, s.CloseTimeout), nil
}

// echo writes want to a peer that sends it back, and checks what comes.
func echo(conn net.Conn, want []byte) error {
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(want)
		written <- err
	}()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(want, got) {
		return errors.New("the bytes differ")
	}
	return <-written
}

// serveEcho returns once the listener and all of its connections are closed.
func serveEcho(listener net.Listener) {
	var serving sync.WaitGroup
	defer serving.Wait()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		serving.Go(func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // the client checks the outcome
		})
	}
}

// startEcho returns the address of an echo server that lasts as long as the test.
func startEcho(t *testing.T, adapter *ia.IA, config Config) string {
	listener := listen(t, adapter, config)
	var serving sync.WaitGroup
	serving.Go(func() { serveEcho(listener) })
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func eventually(t *testing.T, condition func() bool, message string) {
	t.Helper()
	require.Eventually(t, condition, testenv.Patience, 10*time.Millisecond, message)
}
