package datmsg

import (
	"bytes"
	"context"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// There are more callers than the connection has operations.
func TestReadsAndWritesFromManyGoroutines(t *testing.T) {
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		const callers = maxOperations + 20
		size := func(caller int) int { return caller*7 + caller%40/39*700_000 }
		total := 0
		for caller := range callers {
			total += size(caller)
		}
		dialled, accepted := pipe(t, adapter, patient)
		remote, ctx := expose(t, adapter, make([]byte, total), dat.RemoteRead|dat.RemoteWrite), bounded(t)
		var running sync.WaitGroup
		for caller, offset := 0, 0; caller < callers; caller++ {
			want, place := noise(size(caller)), remote.Slice(offset, size(caller))
			offset += len(want)
			running.Go(func() {
				// The read goes the other way, so nothing but Write's return orders the two.
				got := make([]byte, len(want))
				assert.NoError(t, accepted.Write(ctx, want, place))
				assert.NoError(t, dialled.Read(ctx, got, place))
				assert.True(t, bytes.Equal(want, got), "the bytes of caller %d differ", caller)
			})
		}
		running.Wait()
	})
}

func TestAtomics(t *testing.T) {
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		conn, _ := pipe(t, adapter, patient)
		ctx := bounded(t)
		if !adapter.Attributes().Atomics {
			remote := expose(t, adapter, make([]byte, 8), dat.RemoteRead)
			_, err := conn.FetchAdd(ctx, remote, 1)
			requireOpError(t, err, "fetch-add", dat.ErrModelNotSupported)
			require.NoError(t, conn.Read(ctx, make([]byte, 8), remote), "the connection is still good")
			return
		}
		remote := expose(t, adapter, make([]byte, 64), dat.RemoteAtomic)
		const adders = 50
		olds, want := make([]uint64, adders), make([]uint64, adders)
		var running sync.WaitGroup
		for i := range adders {
			want[i] = uint64(3 * i)
			running.Go(func() { olds[i] = must(conn.FetchAdd(ctx, remote, 3)) })
		}
		running.Wait()
		assert.ElementsMatch(t, want, olds)

		_, err := conn.FetchAdd(ctx, remote.Slice(1, 8), 1)
		require.Error(t, err)
		_, err = conn.FetchAdd(ctx, remote.Slice(0, 7), 1)
		requireOpError(t, err, "fetch-add", dat.ErrLength)
		assert.EqualValues(t, 3*adders, must(conn.CompareSwap(ctx, remote, 1, 2)))
		assert.EqualValues(t, 3*adders, must(conn.CompareSwap(ctx, remote, 3*adders, 7)))
		assert.EqualValues(t, 7, must(conn.FetchAdd(ctx, remote, 0)))
	})
}

func TestForbiddenAccessBreaksTheConnection(t *testing.T) {
	eachAdapter(t, func(t *testing.T, adapter *ia.IA) {
		memory, ctx := noise(100), bounded(t)
		region := owned[*Region](t)(Expose(adapter, memory, dat.RemoteRead))
		conn, _ := pipe(t, adapter, patient)
		requireOpError(t, conn.Read(ctx, make([]byte, 101), region.Remote()), "read", dat.ErrLength)
		requireOpError(t, conn.Write(ctx, make([]byte, 100), region.Remote()), "write", syscall.ECONNRESET)
		assert.Equal(t, noise(100), memory)

		conn, _ = pipe(t, adapter, patient)
		require.NoError(t, conn.Read(ctx, make([]byte, 100), region.Remote()))
		require.NoError(t, region.Close())
		requireOpError(t, region.Close(), "close", net.ErrClosed)
		requireOpError(t, conn.Read(ctx, make([]byte, 100), region.Remote()), "read", syscall.ECONNRESET)
	})
}

func TestClosingTheAdapterEndsCalls(t *testing.T) {
	adapter := owned[*ia.IA](t)(ia.Open(testenv.Soft.Name, ia.Config{}))
	conn, _ := pipe(t, adapter, patient)
	remote := expose(t, adapter, noise(1<<20), dat.RemoteRead)
	var running, started sync.WaitGroup
	started.Add(4)
	for range 4 {
		running.Go(func() {
			b := make([]byte, remote.Length)
			err := conn.Read(context.Background(), b, remote)
			started.Done()
			for err == nil {
				err = conn.Read(context.Background(), b, remote)
			}
			assert.ErrorAs(t, err, new(*net.OpError))
		})
	}
	started.Wait()
	require.NoError(t, adapter.Close())
	running.Wait()
}
