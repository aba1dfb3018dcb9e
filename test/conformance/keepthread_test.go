package conformance

import (
	"cmp"
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/test/internal/rig"
)

// keepingPair connects two ends whose waiters keep their threads, and leaves both
// room to.
func keepingPair(t *testing.T, h *rig.Host) (client, server *rig.End) {
	t.Helper()
	processors := runtime.GOMAXPROCS(3)
	t.Cleanup(func() { runtime.GOMAXPROCS(processors) })
	config := evd.Config{KeepThread: true}
	return h.PairWith(ep.Config{EVD: h.NewQueue(config).EVD}, ep.Config{EVD: h.Peer().NewQueue(config).EVD})
}

func TestOnlyKeepThreadSleepsInTheKernel(t *testing.T) {
	if runtime.GOOS != "linux" || builtWith("-tags", "udapl_portable") {
		t.Skip("only Linux's epoll has a way to sleep on a thread")
	}
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		seenAsleep := func(end *rig.End) bool {
			outcome := end.Park(t.Context(), 1)
			var stacks strings.Builder
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			require.NoError(t, end.EVD.PostSoftware(0))
			require.NoError(t, rig.Await(t, outcome).Err)
			return slices.ContainsFunc(strings.Split(stacks.String(), "\n\n"), func(stack string) bool {
				// The reader of the device's events is no waiter, and may sleep so after a handshake.
				return strings.Contains(stack, "EpollWait") && strings.Contains(stack, "(*Waiter).Sleep") && !strings.Contains(stack, "NextEvent")
			})
		}
		keeping, _ := keepingPair(t, h)
		rig.Until(t, "a waiter is seen in the kernel", func() bool { return seenAsleep(keeping) })
		plain, _ := h.Pair()
		for range 10 {
			assert.False(t, seenAsleep(plain))
		}
	})
}

func TestKeptThreadWakesForEveryCause(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := keepingPair(t, h)
		assert.True(t, rig.Get(t, server.EVD.Query).KeepThread)
		// The second time, the waiter has given its thread up.
		for _, late := range []bool{false, true} {
			park := func(ctx context.Context) <-chan rig.Outcome {
				outcome := server.Park(ctx, 1)
				if late {
					silent(t, outcome, "the wait ended by itself")
				}
				return outcome
			}
			taken := func(outcome <-chan rig.Outcome) dat.Cookie {
				got := rig.Await(t, outcome)
				require.NoError(t, got.Err)
				return got.Events[0].Cookie
			}

			server.Recv(1)
			outcome := park(t.Context())
			client.Do(dat.Request{Op: dat.OpSend})
			assert.Equal(t, dat.Cookie(1), taken(outcome))

			outcome = park(t.Context())
			require.NoError(t, server.EVD.PostSoftware(2))
			assert.Equal(t, dat.Cookie(2), taken(outcome))

			ctx, cancel := context.WithCancel(t.Context())
			outcome = park(ctx)
			cancel()
			require.ErrorIs(t, rig.Await(t, outcome).Err, context.Canceled)
		}
		outcome := server.Park(t.Context(), 2)
		require.NoError(t, server.Host.IA.Close())
		require.ErrorIs(t, rig.Await(t, outcome).Err, dat.ErrAbort)
	})
}

func TestKeptThreadsLoseNoWakeAndAllocateNothing(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const rounds = 300
		client, server := keepingPair(t, h)
		ctx := rig.Context(t)
		// Each round brings a message and a software event, which race to wake the peer.
		send := func(from, to *rig.End) error {
			return cmp.Or(from.PostRecv(0), from.PostSend(0, dat.CompletionSuppress), to.EVD.PostSoftware(0))
		}
		receive := func(end *rig.End) (err error) {
			for range 2 {
				event, waitErr := end.EVD.Wait(ctx)
				err = cmp.Or(err, waitErr, event.Err)
			}
			return err
		}
		exchange := func() {
			var echo sync.WaitGroup
			defer echo.Wait()
			echo.Go(func() {
				var err error
				for i := 0; i < rounds && err == nil; i++ {
					err = cmp.Or(receive(server), send(server, client))
				}
				assert.NoError(t, err)
			})
			var err error
			for i := 0; i < rounds && err == nil; i++ {
				err = cmp.Or(send(client, server), receive(client))
			}
			assert.NoError(t, err)
		}
		server.Recv(0)
		exchange()

		// AllocsPerRun leaves one processor, and so no room to keep a thread.
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		exchange()
		runtime.ReadMemStats(&after)
		if !builtWith("-race", "true") {
			assert.Less(t, after.Mallocs-before.Mallocs, uint64(rounds/2), "only the runtime and the test may allocate")
		}
	})
}
