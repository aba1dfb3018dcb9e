package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
	"github.com/udapl/udapl/examples/kv/store"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"kv": main}) }

func TestCommand(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		kv := testenv.StartSelf(t, "kv", a.ForChild().Name)
		require.Zero(t, kv.Wait())
		assert.Equal(t, "hello\n", kv.Stdout())
	})
}

func newClient(t *testing.T, a testenv.Adapter, slots int) *store.Client {
	adapter := must(ia.Open(a.Name, ia.Config{}))
	server := &store.Server{Table: make([]byte, slots*store.SlotSize)}
	table := must(datmsg.Expose(adapter, server.Table, dat.RemoteRead))
	listener := must(datmsg.Listen(adapter, 0, datmsg.Config{}))
	conn := must(datmsg.Dial(t.Context(), adapter, listener.Addr().String(), datmsg.Config{}))
	served := make(chan error)
	go func() {
		served <- server.Serve(context.Background(), must(listener.Accept(t.Context())), table.Remote())
	}()
	t.Cleanup(func() {
		assert.NoError(t, conn.Close())
		assert.ErrorIs(t, <-served, io.EOF)
		adapter.Close()
	})
	return must(store.NewClient(t.Context(), conn))
}

// Each value repeats one byte as often as that byte says, so a torn one would show.
func TestGetsRaceWithPuts(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		client, shared := newClient(t, a, 32), []byte("shared")
		var running sync.WaitGroup
		for worker := range 16 {
			running.Go(func() {
				own, buffer := fmt.Append(nil, "key ", worker), new([store.SlotSize]byte)
				for round := range 20 {
					value := bytes.Repeat([]byte{byte(1 + worker*10 + round)}, 1+worker*10+round)
					assert.NoError(t, client.Put(t.Context(), own, value))
					assert.NoError(t, client.Put(t.Context(), shared, value))
					assert.Equal(t, value, must(client.Get(t.Context(), own, buffer)))
					got := must(client.Get(t.Context(), shared, buffer))
					assert.Equal(t, bytes.Repeat(got[:1], int(got[0])), got)
				}
			})
		}
		running.Wait()
	})
}

func TestLimits(t *testing.T) {
	client, ctx, buffer := newClient(t, testenv.Soft, 1), t.Context(), new([store.SlotSize]byte)
	_, err := client.Get(ctx, []byte("a"), buffer)
	require.ErrorIs(t, err, store.ErrNotFound)
	require.ErrorIs(t, client.Put(ctx, nil, nil), store.ErrSize)
	require.ErrorIs(t, client.Put(ctx, []byte("a"), make([]byte, 250)), store.ErrSize)
	require.NoError(t, client.Put(ctx, []byte("a"), make([]byte, 249)))
	require.ErrorIs(t, client.Put(ctx, []byte("b"), nil), store.ErrRefused)
	_, err = client.Get(ctx, []byte("b"), buffer)
	require.ErrorIs(t, err, store.ErrNotFound)
}
