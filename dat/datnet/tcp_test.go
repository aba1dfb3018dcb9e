package datnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datnet/internal/version1"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/testenv"
)

// This file has more of what a program written for TCP relies on.

func TestHalfTheWindowNeedsNoReader(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		for _, size := range []int{100, 3000, 70_000, defaultWindow / 2} {
			writer, reader := pipe(t, adapter, Config{})
			want := noise(defaultWindow / 2)
			for piece := range slices.Chunk(want, size) {
				write(t, writer, piece)
			}
			require.NoError(t, writer.Close())
			got, err := io.ReadAll(reader)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(want, got), "the bytes differ")
		}
	})
}

func TestCopy(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter := openAdapter(t, a)
		config := Config{Window: 4 << 20}
		conn, want := connect(t, adapter, startEcho(t, adapter, config), config), noise(3<<20+1)
		var sending sync.WaitGroup
		defer sending.Wait()
		sending.Go(func() {
			source := io.MultiReader(bytes.NewReader(want[:2<<20]), iotest.OneByteReader(bytes.NewReader(want[2<<20:][:50])),
				iotest.DataErrReader(bytes.NewReader(want[2<<20+50:])))
			n, err := conn.ReadFrom(source)
			assert.NoError(t, err) //nolint:testifylint // Only the test's own goroutine may stop it.
			assert.EqualValues(t, len(want), n)
			assert.NoError(t, conn.CloseWrite())
		})
		var got bytes.Buffer
		n, err := conn.WriteTo(&got)
		require.NoError(t, err)
		assert.EqualValues(t, len(want), n)
		assert.True(t, bytes.Equal(want, got.Bytes()), "the bytes differ")
	})
}

// eagerSource fills every read, and records the largest.
type eagerSource struct {
	fs.File
	largest int
}

func (s *eagerSource) Read(b []byte) (int, error) {
	s.largest = max(s.largest, len(b))
	return len(b), nil
}

// Any read may be the one that blocks for good, and keeps its buffer.
func TestOnlyAFileIsCopiedInLargePieces(t *testing.T) {
	writer, reader := pipe(t, openAdapter(t, testenv.Soft), Config{})
	largestRead := func(file fs.File) int {
		source := &eagerSource{File: file}
		_, err := io.CopyN(writer, source, defaultWindow/2)
		require.NoError(t, err)
		_, err = io.CopyN(io.Discard, reader, defaultWindow/2)
		require.NoError(t, err)
		return source.largest
	}
	files := fstest.MapFS{"regular": {}, "pipe": {Mode: fs.ModeNamedPipe}}
	assert.LessOrEqual(t, largestRead(owned[fs.File](t)(files.Open("pipe"))), 40<<10)
	assert.Equal(t, largeCopy, largestRead(owned[fs.File](t)(files.Open("regular"))))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestCopyFailures(t *testing.T) {
	writer, reader := pipe(t, openAdapter(t, testenv.Soft), Config{})
	broken := errors.New("broken")
	n, err := writer.ReadFrom(io.MultiReader(bytes.NewReader([]byte("abcd")), iotest.ErrReader(broken)))
	require.ErrorIs(t, err, broken)
	assert.EqualValues(t, 4, n)

	n, err = reader.WriteTo(writerFunc(func([]byte) (int, error) { return 1, nil }))
	require.ErrorIs(t, err, io.ErrShortWrite)
	assert.EqualValues(t, 1, n)

	require.NoError(t, reader.SetReadDeadline(time.Now()))
	_, err = reader.WriteTo(io.Discard)
	requireOpError(t, err, "read", os.ErrDeadlineExceeded)
	require.NoError(t, reader.SetReadDeadline(time.Time{}))

	_, err = reader.WriteTo(writerFunc(func(b []byte) (int, error) {
		require.NoError(t, reader.Close())
		assert.Equal(t, "bcd", string(b), "what was not written stays, and outlasts Close")
		return len(b), nil
	}))
	requireOpError(t, err, "read", net.ErrClosed)
}

func TestReadBehindABlockedWriteTo(t *testing.T) {
	// start returns once a WriteTo has "a" of "ab" in a writer that waits for unblock.
	start := func(t *testing.T) (reader *Conn, unblock func()) {
		writer, reader := pipe(t, openAdapter(t, testenv.Soft), Config{})
		write(t, writer, []byte("ab"))
		ctx, unblock := context.WithCancel(bounded(t))
		entered := make(chan struct{})
		var copying sync.WaitGroup
		copying.Go(func() {
			_, err := reader.WriteTo(writerFunc(func([]byte) (int, error) {
				close(entered)
				<-ctx.Done()
				return 1, ctx.Err()
			}))
			assert.ErrorIs(t, err, context.Canceled, "the Read waited for the writer")
		})
		t.Cleanup(copying.Wait)
		<-entered
		return reader, unblock
	}
	const soon = 20 * time.Millisecond

	t.Run("deadline", func(t *testing.T) {
		reader, _ := start(t)
		require.NoError(t, reader.SetReadDeadline(time.Now().Add(soon)))
		_, err := reader.Read(make([]byte, 1))
		requireOpError(t, err, "read", os.ErrDeadlineExceeded)
	})
	t.Run("Close", func(t *testing.T) {
		reader, _ := start(t)
		var closing sync.WaitGroup
		defer closing.Wait()
		closing.Add(1)
		time.AfterFunc(soon, func() {
			defer closing.Done()
			assert.NoError(t, reader.Close())
		})
		_, err := reader.Read(make([]byte, 1))
		requireOpError(t, err, "read", net.ErrClosed)
	})
	t.Run("its turn comes", func(t *testing.T) {
		reader, unblock := start(t)
		require.NoError(t, reader.SetReadDeadline(time.Now().Add(testenv.Patience)))
		time.AfterFunc(soon, unblock)
		got := make([]byte, 2)
		n, err := reader.Read(got)
		require.NoError(t, err)
		assert.Equal(t, "b", string(got[:n]))
	})
}

func TestDialerAddresses(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		dialer := Dialer{Adapter: openAdapter(t, a)}
		listener := listen(t, dialer.Adapter, Config{})
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		for _, host := range []string{"", "0.0.0.0", "[::]", "[::ffff:" + a.Addr.String() + "]"} {
			conn, err := dialer.DialContext(bounded(t), "tcp4", host+":"+port)
			require.NoError(t, err, host)
			assert.Equal(t, listener.Addr().String(), conn.RemoteAddr().String())
			require.NoError(t, conn.Close())
		}
		_, err := dialer.DialContext(bounded(t), "tcp6", listener.Addr().String())
		require.ErrorAs(t, err, new(*net.AddrError))
		_, err = dialer.DialContext(bounded(t), "udp", listener.Addr().String())
		require.ErrorAs(t, err, new(net.UnknownNetworkError))
	})
}

func TestDialsAllAtOnce(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		dials := 50
		if a == testenv.Soft && !testenv.InGuest {
			dials = 1200 // more than a service point's default backlog, and within 4,096 descriptors
			if testenv.Full() && !emul.RaceDetector {
				dials = 3000
			}
		}
		adapter := owned[*ia.IA](t)(ia.Open(a.Name, ia.Config{Soft: ia.SoftConfig{HandshakeTimeout: testenv.Patience}}))
		t.Cleanup(func() { assert.NoError(t, adapter.CloseGraceful(), "something leaked") })
		address := startEcho(t, adapter, Config{})
		var dialling sync.WaitGroup
		for range dials {
			dialling.Go(func() {
				conn, err := Dial(bounded(t), adapter, address, patient(Config{}))
				if assert.NoError(t, err) {
					assert.NoError(t, echo(conn, []byte("ping")))
					assert.NoError(t, conn.Close())
				}
			})
		}
		dialling.Wait()
	})
}

func TestWhatIsDroppedIsCollected(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		forgetful := openUnchecked(t, a)
		listener := listen(t, forgetful, Config{})
		func() {
			conn, err := Dial(bounded(t), forgetful, listener.Addr().String(), Config{})
			require.NoError(t, err)
			write(t, conn, []byte("last words"))
			require.NoError(t, conn.SetDeadline(time.Now().Add(time.Hour)))
			_, err = Listen(forgetful, 0, Config{})
			require.NoError(t, err)
		}()
		peer := accept(t, listener)
		var closing sync.WaitGroup
		closing.Go(func() {
			got, err := io.ReadAll(peer)
			assert.NoError(t, err) //nolint:testifylint // Only the test's own goroutine may stop it.
			assert.Equal(t, "last words", string(got))
			peer.Close()
			listener.Close()
		})
		eventually(t, func() bool {
			runtime.GC()
			return forgetful.CloseGraceful() == nil
		}, "something is still open")
		closing.Wait()
	})
}

func TestMemoryFollowsTheTraffic(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		const pairs = 10
		adapter := openAdapter(t, a)
		address, goroutines := startEcho(t, adapter, Config{}), runtime.NumGoroutine()
		var conn *Conn
		for range pairs {
			conn = connect(t, adapter, address, Config{})
		}
		pool := conn.socket.conn.Engine.Pool
		require.NoError(t, echo(conn, noise(1<<20)))
		assert.Greater(t, pool.Size(), 512<<10)
		eventually(t, func() bool { return pool.Size() <= 2*pairs*(10<<10) }, "idle connections keep memory")
		if runtime.GOOS == "linux" && !testenv.Portable { // Elsewhere the device has one for each socket.
			assert.Less(t, runtime.NumGoroutine()-goroutines, 2*pairs+min(runtime.GOMAXPROCS(0), 16), "only the echo has one for each")
		}
		require.NoError(t, echo(conn, noise(1<<20)))
	})
}

func TestNoAllocationOnceWarm(t *testing.T) {
	dialled, accepted := pipe(t, openAdapter(t, testenv.Soft), Config{})
	for _, size := range []int{64, 100_000} {
		b := noise(size)
		exchange := func() {
			for _, ends := range [...][2]*Conn{{dialled, accepted}, {accepted, dialled}} {
				_, writeErr := ends[0].Write(b)
				_, readErr := io.ReadFull(ends[1], b)
				if writeErr != nil || readErr != nil {
					t.Fatal(writeErr, readErr)
				}
			}
		}
		assert.Zero(t, testing.AllocsPerRun(200, exchange), "%d bytes", size)
	}
}

func TestVersion1Peer(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		adapter, config := openAdapter(t, a), patient(Config{Window: 20011})
		s, err := config.complete()
		require.NoError(t, err)
		inner, err := engine.Listen(adapter, service, 0, s.Settings, func(hello []byte) (engine.Offer, error) {
			open := func(ctx context.Context, e *engine.Engine) (*engine.Conn, error) { return version1.Open(ctx, e, 9001) }
			return engine.Offer{Open: open}, version1.CheckHello(hello)
		})
		require.NoError(t, err)
		var serving sync.WaitGroup
		defer serving.Wait()
		defer inner.Close()
		serving.Go(func() { serveEcho(&listener{inner, s.CloseTimeout}) })

		toOld := connect(t, adapter, inner.Addr().String(), config)
		fromOld, err := dialVersion1(bounded(t), adapter, startEcho(t, adapter, config), config)
		require.NoError(t, err)
		for _, conn := range []*Conn{toOld, fromOld.(*Conn)} {
			require.IsType(t, &version1.Link{}, conn.socket.stream)
			require.NoError(t, echo(conn, noise(200_000)))
			require.NoError(t, conn.CloseWrite())
			_, err = conn.Read(make([]byte, 1))
			require.Equal(t, io.EOF, err)
			require.NoError(t, conn.Close())
		}
	})
}

// Diallers of version 1 cost a whole window each, and wait their turn apart.
func TestCostlyHandshakesAreBounded(t *testing.T) {
	const ahead = 16
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{Window: minWindow})
	for range ahead {
		peer := newRawPeer(t, adapter)
		require.Equal(t, dat.Established, peer.connect(listener, peer.hello()).Number)
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := dialVersion1(brief, adapter, listener.Addr().String(), Config{Window: minWindow})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	connect(t, adapter, listener.Addr().String(), Config{})
}

func TestImpossibleMessage(t *testing.T) {
	adapter := openAdapter(t, testenv.Soft)
	listener := listen(t, adapter, Config{})
	for _, message := range [][]byte{[]byte("hi"), bytes.Repeat([]byte{0xff}, 32), make([]byte, 32)} {
		peer := newRawPeer(t, adapter)
		require.Equal(t, dat.Established, peer.connect(listener, peer.hello2(2)).Number)
		peer.send(message)
		_, err := io.ReadAll(accept(t, listener))
		requireOpError(t, err, "read", syscall.EPROTO)
	}
}
