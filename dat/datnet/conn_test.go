package datnet

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

var roles = testenv.Roles{"write-and-exit": writeAndExit}

func TestMain(m *testing.M) { testenv.Main(m, roles) }

func TestConn(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			listener, err := Listen(adapter, 0, patient(Config{}))
			if err != nil {
				return nil, nil, nil, err
			}
			defer listener.Close()
			if c1, err = Dial(bounded(t), adapter, listener.Addr().String(), patient(Config{})); err != nil {
				return nil, nil, nil, err
			}
			c2, err = listener.Accept()
			return c1, c2, func() { c1.Close(); c2.Close() }, err
		})
	})
}

// Unequal, odd windows and writes of every size wrap the rings at many places.
func TestBothDirectionsAtOnce(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		listener := listen(t, adapter, Config{Window: 9001})
		dialled := connect(t, adapter, listener.Addr().String(), Config{Window: 20011})
		want := noise(300_000)
		var running sync.WaitGroup
		for seed, conn := range []*Conn{dialled, accept(t, listener)} {
			running.Go(func() {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				for rest := want; len(rest) > 0; {
					n, err := conn.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(15)))])
					if rest = rest[n:]; err != nil {
						t.Error(err)
						break
					}
				}
				assert.NoError(t, conn.CloseWrite())
			})
			running.Go(func() {
				got, err := io.ReadAll(conn)
				assert.True(t, bytes.Equal(want, got), "the bytes differ")
				assert.NoError(t, err)
			})
		}
		running.Wait()
	})
}

// Small writes far outnumber the credits, and still have the whole window.
func TestWriterStopsAtTheWindow(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		writer, reader := pipe(t, openAdapter(t, a), Config{Window: minWindow})
		want := noise(minWindow)
		for i := range want {
			write(t, writer, want[i:i+1])
		}
		require.NoError(t, writer.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		n, err := writer.Write([]byte("x"))
		requireOpError(t, err, "write", os.ErrDeadlineExceeded)
		assert.Zero(t, n)

		require.NoError(t, writer.Close(), "it must need neither the reader nor a deadline")
		got, err := io.ReadAll(reader)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

func TestHalfCloseAndClose(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		client, server := pipe(t, openAdapter(t, a), Config{})
		assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
		assert.Equal(t, server.LocalAddr().String(), client.RemoteAddr().String())

		write(t, client, []byte("question"))
		require.NoError(t, client.CloseWrite())
		_, err := client.Write([]byte("more"))
		requireOpError(t, err, "write", syscall.EPIPE)
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Equal(t, "question", string(got))

		write(t, server, []byte("answer"))
		require.NoError(t, server.Close())
		got, err = io.ReadAll(client)
		require.NoError(t, err)
		assert.Equal(t, "answer", string(got))
		require.NoError(t, client.Close())

		_, err = client.Read(got)
		requireOpError(t, err, "read", net.ErrClosed)
		_, err = client.Write(got)
		requireOpError(t, err, "write", net.ErrClosed)
		requireOpError(t, client.SetDeadline(time.Now()), "set", net.ErrClosed)
		requireOpError(t, client.CloseWrite(), "close", net.ErrClosed)
		requireOpError(t, client.Close(), "close", net.ErrClosed)
	})
}

func TestPeersCloseEndsABlockedWrite(t *testing.T) {
	writer, reader := pipe(t, openAdapter(t, testenv.Soft), Config{Window: minWindow})
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() {
		_, err := reader.Read(make([]byte, 1))
		assert.NoError(t, err)
		assert.NoError(t, reader.Close())
	})
	n, err := writer.Write(noise(2 * minWindow))
	requireOpError(t, err, "write", syscall.EPIPE)
	assert.LessOrEqual(t, n, minWindow+1)
	assert.NoError(t, writer.Close())
}

func TestBothCloseAtOnce(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		for range 10 {
			dialled, accepted := pipe(t, adapter, Config{Window: minWindow})
			var closing sync.WaitGroup
			for _, conn := range []*Conn{dialled, accepted} {
				write(t, conn, []byte("unread"))
			}
			for _, conn := range []*Conn{dialled, accepted} {
				closing.Go(func() { assert.NoError(t, conn.Close()) })
			}
			closing.Wait()
		}
	})
}

const (
	partingWindow = 256 << 10
	parting       = 3 * partingWindow
)

func writeAndExit() {
	adapter, err := ia.Open(os.Args[1], ia.Config{})
	if err != nil {
		panic(err)
	}
	conn, err := Dial(context.Background(), adapter, os.Args[2], patient(Config{Window: partingWindow}))
	if err != nil {
		panic(err)
	}
	if _, err := conn.Write(noise(parting)); err != nil {
		panic(err)
	}
	if os.Args[3] == "close" {
		if err := conn.Close(); err != nil {
			panic(err)
		}
	}
	os.Exit(0)
}

func TestExit(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		listener := listen(t, openAdapter(t, a), Config{})
		readFromChild := func(how string) ([]byte, error) {
			child := testenv.StartSelf(t, "write-and-exit", a.ForChild().Name, listener.Addr().String(), how)
			conn := accept(t, listener)
			// The last window is read only once the writer has gone.
			head := make([]byte, parting-partingWindow)
			_, err := io.ReadFull(conn, head)
			require.NoError(t, err)
			require.Zero(t, child.Wait())
			rest, err := io.ReadAll(conn)
			return append(head, rest...), err
		}
		got, err := readFromChild("close")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(noise(parting), got), "the bytes differ")

		got, err = readFromChild("just exit")
		requireOpError(t, err, "read", syscall.ECONNRESET)
		assert.True(t, bytes.HasPrefix(noise(parting), got), "the bytes differ")
	})
}

func TestClosingTheAdapter(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		listener := listen(t, openAdapter(t, a), Config{})
		doomed := openUnchecked(t, a)
		closedFirst := connect(t, doomed, listener.Addr().String(), Config{})
		whole := accept(t, listener)
		leftOpen := connect(t, doomed, listener.Addr().String(), Config{})
		cut := accept(t, listener)
		orphan := listen(t, doomed, Config{})

		want := noise(defaultWindow)
		write(t, closedFirst, want)
		require.NoError(t, closedFirst.Close())
		require.NoError(t, doomed.Close())

		got, err := io.ReadAll(whole)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "the bytes differ")
		_, err = cut.Read(got)
		requireOpError(t, err, "read", syscall.ECONNRESET)
		_, err = leftOpen.Read(got)
		requireOpError(t, err, "read", syscall.ECONNABORTED)
		require.NoError(t, leftOpen.Close(), "it wrote nothing")
		_, err = orphan.Accept()
		requireOpError(t, err, "accept", syscall.ECONNABORTED)
		assert.ErrorAs(t, err, new(dat.Return))
	})
}

// As with package net's own types, each call on a zero value is EINVAL.
func TestZeroConn(t *testing.T) {
	var conn Conn
	_, readErr := conn.Read(make([]byte, 1))
	_, writeErr := conn.Write(make([]byte, 1))
	_, fromErr := conn.ReadFrom(bytes.NewReader(nil))
	_, toErr := conn.WriteTo(io.Discard)
	_, dialErr := Dialer{}.DialContext(t.Context(), "tcp", ":1")
	requireOpError(t, dialErr, "dial", dat.ErrInvalidHandle)
	for _, err := range []error{
		readErr, writeErr, fromErr, toErr, conn.CloseWrite(), conn.Close(),
		conn.SetDeadline(time.Now()), conn.SetReadDeadline(time.Now()), conn.SetWriteDeadline(time.Now()),
	} {
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	assert.Nil(t, conn.LocalAddr())
	assert.Nil(t, conn.RemoteAddr())
}
