package datmsg

import (
	"bytes"
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func TestMessagesOfEverySizeBothWays(t *testing.T) {
	sizes := []int{0, 1, 1020, 1021, 5000, maxInline, maxInline + 1, 0, 1<<20 + 1, 3, 200_000, 200_001, 70_000, 70_001, 70_002, 9}
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		dialled, accepted := pipe(t, adapter, patient)
		ctx := bounded(t)
		var running sync.WaitGroup
		for _, conn := range []*Conn{dialled, accepted} {
			running.Go(func() {
				for _, size := range sizes {
					message := noise(size)
					assert.NoError(t, conn.Send(ctx, message)) //nolint:testifylint // Only the test's own goroutine may stop it.
					clear(message)
				}
			})
			running.Go(func() {
				buffer := make([]byte, 0, 100_000)
				for _, size := range sizes {
					got, err := conn.Recv(ctx, buffer)
					assert.NoError(t, err) //nolint:testifylint // Only the test's own goroutine may stop it.
					assert.True(t, bytes.Equal(noise(size), got), "the message of %d bytes differs", size)
					assert.Equal(t, size <= cap(buffer), cap(got) == cap(buffer), "it uses the buffer when it can")
				}
			})
		}
		running.Wait()
	})
}

func TestManySendersAndReceivers(t *testing.T) {
	const senders, each = 8, 20
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		from, to := pipe(t, adapter, patient)
		ctx := bounded(t)
		size := func(n int) int { return 10 + n + n%10/9*maxInline }
		var sending, receiving sync.WaitGroup
		for sender := range senders {
			sending.Go(func() {
				for n := range each {
					assert.NoError(t, from.Send(ctx, noise(size(sender*each+n))))
				}
			})
		}
		arrived := make(chan int, senders*each)
		for range 4 {
			receiving.Go(func() {
				message, err := to.Recv(ctx, nil)
				for ; err == nil; message, err = to.Recv(ctx, message) {
					assert.True(t, bytes.Equal(noise(len(message)), message), "a message differs")
					arrived <- len(message)
				}
				assert.Equal(t, io.EOF, err)
			})
		}
		sending.Wait()
		require.NoError(t, from.Close())
		receiving.Wait()
		require.Len(t, arrived, senders*each)
		var want, got []int
		for n := range senders * each {
			want, got = append(want, size(n)), append(got, <-arrived)
		}
		assert.ElementsMatch(t, want, got)
	})
}

// A Send that gives up has sent nothing, and the connection is still good.
func TestFastSenderWaits(t *testing.T) {
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		from, to := pipe(t, adapter, patient)
		for _, size := range []int{1000, 100_000} {
			message, sent := noise(size), 0
			for ; ; sent++ {
				brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				err := from.Send(brief, message)
				cancel()
				if err != nil {
					requireOpError(t, err, "send", context.DeadlineExceeded)
					break
				}
				require.LessOrEqual(t, sent*size, max(window, maxOffers*size))
			}
			for range sent {
				require.True(t, bytes.Equal(message, must(to.Recv(bounded(t), nil))))
			}
			require.NoError(t, from.Send(bounded(t), []byte("last")))
			require.Equal(t, "last", string(must(to.Recv(bounded(t), nil))))
		}
	})
}

// On iWARP a message that finds no receive breaks its connection: at once on the
// kernel's devices, and after ReceiveWait on the embedded one.
func TestCrowdOfFastSenders(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		crowd, each := 2000, 20
		if testenv.InGuest || a != testenv.Soft {
			crowd = 30
		}
		adapter := owned[*ia.IA](t)(ia.Open(a.Name, ia.Config{Soft: ia.SoftConfig{ReceiveWait: time.Nanosecond}}))
		listener, ctx := owned[*Listener](t)(Listen(adapter, 0, patient)), bounded(t)
		var sending sync.WaitGroup
		for range crowd {
			sending.Go(func() {
				conn := must(Dial(ctx, adapter, listener.Addr().String(), patient))
				for n := range each {
					assert.NoError(t, conn.Send(ctx, []byte{byte(n)})) //nolint:testifylint // Only the test's own goroutine may stop it.
				}
				assert.NoError(t, conn.Close())
			})
		}
		sending.Wait()
		for range crowd {
			conn := must(listener.Accept(ctx))
			for n := range each {
				require.Equal(t, []byte{byte(n)}, must(conn.Recv(ctx, nil)))
			}
			require.NoError(t, conn.Close())
		}
	})
}

func TestClose(t *testing.T) {
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		ctx := bounded(t)
		first, second := pipe(t, adapter, patient)
		assert.Equal(t, first.LocalAddr().String(), second.RemoteAddr().String())
		blocked := make(chan error)
		go func() {
			_, err := first.Recv(ctx, nil)
			blocked <- err
		}()
		require.NoError(t, first.Send(ctx, []byte("bye")))
		require.NoError(t, first.Close())
		requireOpError(t, <-blocked, "recv", net.ErrClosed)
		requireOpError(t, first.Send(ctx, nil), "send", net.ErrClosed)
		requireOpError(t, first.Close(), "close", net.ErrClosed)
		assert.Equal(t, "bye", string(must(second.Recv(ctx, nil))))
		_, err := second.Recv(ctx, nil)
		require.Equal(t, io.EOF, err)
		requireOpError(t, second.Send(ctx, nil), "send", syscall.EPIPE)

		// Neither waits for the other to fetch what it will never receive.
		first, second = pipe(t, adapter, patient)
		require.NoError(t, first.Send(ctx, noise(maxInline+1)))
		require.NoError(t, second.Send(ctx, noise(maxInline+1)))
		go func() { blocked <- first.Close() }()
		require.NoError(t, second.Close())
		require.NoError(t, <-blocked)

		first, _ = pipe(t, adapter, Config{CloseTimeout: 20 * time.Millisecond})
		require.NoError(t, first.Send(ctx, noise(maxInline+1)))
		requireOpError(t, first.Close(), "close", syscall.ETIMEDOUT)
	})
}

func TestLimitsAndStrangers(t *testing.T) {
	adapter, ctx := openAdapter(t, testenv.Soft), bounded(t)
	listener := owned[*Listener](t)(Listen(adapter, 0, Config{MaxMessage: 10}))
	dialled := owned[*Conn](t)(Dial(ctx, adapter, listener.Addr().String(), Config{}))
	accepted := owned[*Conn](t)(listener.Accept(ctx))
	requireOpError(t, dialled.Send(ctx, make([]byte, 11)), "send", dat.ErrLength)
	require.NoError(t, dialled.Send(ctx, make([]byte, 10)))
	require.Len(t, must(accepted.Recv(ctx, nil)), 10)

	dialled.session.Peer.Limit++ // a peer that ignores the limit
	require.NoError(t, dialled.Send(ctx, make([]byte, 11)))
	_, err := accepted.Recv(ctx, nil)
	requireOpError(t, err, "recv", syscall.EPROTO)

	_, err = datnet.Dial(ctx, adapter, listener.Addr().String(), datnet.Config{})
	require.ErrorContains(t, err, "both ends must use datmsg")
	for _, bad := range []Config{{MaxMessage: -1}, {MaxMessage: 1<<30 + 1}, {CloseTimeout: -1}, {Transport: dat.TransportOptions{Retries: 9}}} {
		_, err = Listen(adapter, 0, bad)
		requireOpError(t, err, "listen", dat.ErrInvalidParameter)
	}
	_, err = Dial(ctx, nil, ":1", Config{})
	requireOpError(t, err, "dial", dat.ErrInvalidHandle)
	past, cancel := context.WithTimeout(ctx, -1)
	defer cancel()
	_, err = listener.Accept(past)
	requireOpError(t, err, "accept", context.DeadlineExceeded)
}

func TestZeroValues(t *testing.T) {
	var conn Conn
	var listener Listener
	var region Region
	ctx := t.Context()
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		conn.Send(ctx, nil), second(conn.Recv(ctx, nil)), conn.Read(ctx, nil, dat.Remote{}), conn.Write(ctx, nil, dat.Remote{}),
		second(conn.FetchAdd(ctx, dat.Remote{}, 0)), second(conn.CompareSwap(ctx, dat.Remote{}, 0, 0)), conn.Close(),
		second(listener.Accept(ctx)), listener.Close(), region.Close(),
	} {
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	assert.Equal(t, []net.Addr{nil, nil, nil}, []net.Addr{conn.LocalAddr(), conn.RemoteAddr(), listener.Addr()})
	assert.Zero(t, region.Remote())
}

func TestIdleAndDroppedConnectionsLetGo(t *testing.T) {
	adapter, ctx := owned[*ia.IA](t)(ia.Open(testenv.Soft.Name, ia.Config{})), bounded(t)
	regions := func() uint64 { return must(adapter.Query()).Counters.LMRs.Open }
	func() {
		listener := must(Listen(adapter, 0, patient))
		from, to := must(Dial(ctx, adapter, listener.Addr().String(), patient)), must(listener.Accept(ctx))
		idle := regions()
		require.NoError(t, from.Send(ctx, noise(1<<20)))
		must(to.Recv(ctx, nil))
		require.Greater(t, regions(), idle)
		require.Eventually(t, func() bool { return regions() == idle }, testenv.Patience, 10*time.Millisecond)
		runtime.KeepAlive([]*Conn{from, to})
	}()
	require.Eventually(t, func() bool {
		runtime.GC()
		return adapter.CloseGraceful() == nil
	}, testenv.Patience, 10*time.Millisecond)
}

func TestNoAllocationOnceWarm(t *testing.T) {
	adapter, ctx := openAdapter(t, testenv.Soft), bounded(t)
	from, to := pipe(t, adapter, patient)
	for _, size := range []int{64, 100_000} {
		b, remote := noise(size), expose(t, adapter, noise(size), dat.RemoteRead)
		assert.Zero(t, testing.AllocsPerRun(200, func() {
			must(0, from.Send(ctx, b))
			must(to.Recv(ctx, b))
			must(0, to.Read(ctx, b, remote))
		}), "%d bytes", size)
	}
}

const goldenFetched = "\x00\x01\x00\x01" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x03\x04"

func TestWireFormat(t *testing.T) {
	assert.Equal(t, "\x00\x01\x00\x00", string(head{Length: maxInline}.append(nil)))
	assert.Equal(t, goldenFetched, string(head{Addr: 0x102, Length: maxInline + 1, Key: 0x304}.append(nil)))
}

func FuzzHead(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02hi"))
	f.Add([]byte(goldenFetched))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, whole, err := parseHead(b, defaultMaxMessage)
		if err != nil || !whole {
			require.True(t, err != nil || len(b) < maxHeadSize, "it asks for more than any head has")
			return
		}
		require.True(t, bytes.HasPrefix(b, h.append(nil)))
		require.LessOrEqual(t, uint(h.Length), uint(defaultMaxMessage))
		require.LessOrEqual(t, h.frameSize(), window/2)
	})
}
