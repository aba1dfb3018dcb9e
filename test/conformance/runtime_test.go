package conformance

import (
	"cmp"
	"errors"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

// builtWith reports whether a flag of the build has value among its values.
func builtWith(flag, value string) bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(build.Settings, func(s debug.BuildSetting) bool {
		return s.Key == flag && slices.Contains(strings.Split(s.Value, ","), value)
	})
}

func TestPostingAndCompletingAllocateNothing(t *testing.T) {
	if builtWith("-race", "true") {
		t.Skip("the race detector makes pools drop their items, so only a run without it can count")
	}
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		local, remote := h.Data(256), h.Peer().Zeros(512)
		source, inbox, target := local.All(), remote.Segment(0, 256), remote.Remote().Slice(256, 256)
		batch := []dat.Request{rig.Transfer(dat.OpWrite, 1, target, source), rig.Transfer(dat.OpWrite, 2, target, source)}
		ctx := rig.Context(t)
		var failure error
		note := func(err error) { failure = cmp.Or(failure, err) }

		for name, take := range map[string]func(*evd.EVD) (dat.Event, error){
			"Wait": func(events *evd.EVD) (dat.Event, error) { return events.Wait(ctx) },
			"Dequeue": func(events *evd.EVD) (dat.Event, error) {
				for {
					if event, err := events.Dequeue(); !errors.Is(err, dat.ErrQueueEmpty) || ctx.Err() != nil {
						return event, err
					}
					runtime.Gosched()
				}
			},
		} {
			complete := func(end *rig.End, n int) {
				for range n {
					event, err := take(end.EVD)
					note(cmp.Or(err, event.Err))
				}
			}
			allocations := testing.AllocsPerRun(100, func() {
				note(server.PostRecv(1, inbox))
				note(client.PostSend(1, dat.CompletionDefault, source))
				complete(server, 1)
				note(client.PostWrite(2, dat.CompletionSuppress, target, source))
				note(rig.Err(client.Post(batch)))
				note(client.PostRead(3, dat.CompletionDefault, target, source))
				complete(client, 4)
			})
			require.NoError(t, failure, name)
			assert.Zero(t, allocations, name)
		}
	})
}

func TestWaitersHoldNoThreadAndStayAsleep(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		// The runtime may start a thread for each processor whatever the waiters do.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
		const waiters = 64
		var queues []rig.Queue
		for range waiters / 4 {
			near, far := [2]rig.Queue{}, [2]rig.Queue{}
			for i := range near {
				near[i], far[i] = h.NewQueue(evd.Config{}), h.Peer().NewQueue(evd.Config{KeepThread: true})
			}
			h.PairWith(ep.Config{EVD: near[0].EVD, RecvEVD: near[1].EVD}, ep.Config{EVD: far[0].EVD, RecvEVD: far[1].EVD})
			queues = append(queues, near[0], near[1], far[0], far[1])
		}
		parks := func() (total uint64) {
			for _, q := range queues {
				total += rig.Get(t, q.EVD.Query).Counters.Parks
			}
			return total
		}

		threads := pprof.Lookup("threadcreate")
		before := threads.Count()
		var last <-chan rig.Outcome
		for _, q := range queues {
			last = q.Park(t.Context(), 1)
		}
		parked := parks()
		silent(t, last, "a waiter woke")
		assert.Less(t, threads.Count()-before, waiters/4)
		assert.Less(t, parks()-parked, uint64(waiters), "they keep waking")
	})
}

func TestRegionKeepsItsMemoryAlive(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size = 1000
		client, _ := h.Pair()
		remote := func() dat.Remote {
			var local [size]byte // which would otherwise be on a stack that moves
			copy(local[:], rig.Noise(size))
			region, err := h.Peer().Zone.Register(local[:], dat.RemoteRead)
			require.NoError(t, err)
			return region.Remote()
		}()
		runtime.GC()
		var reuse [][]byte
		for range 1000 {
			reuse = append(reuse, make([]byte, size))
		}
		sink := h.Zeros(size)
		client.Do(rig.Transfer(dat.OpRead, 1, remote, sink.All()))
		same(t, rig.Noise(size), sink.Bytes(), "memory that only its region holds")
		runtime.KeepAlive(reuse)
	})
}

func TestChildProcessHarmsAndInheritsNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lists a process's descriptors")
	}
	descriptors := func(t *testing.T) string { return testenv.Run(t, "ls", "/proc/self/fd") }
	usual := descriptors(t)
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size, writes = 256 << 10, 8
		l := h.Listen(ia.ListenOptions{})
		h.Peer().NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
		l.Request()
		client, server := h.Pair()
		source, target := h.Data(size), h.Peer().Zeros(size)
		for round := range byte(3) {
			// A page that the fork had made copy-on-write would part from the device's here.
			source.Bytes()[0], target.Bytes()[0] = round+1, 0
			server.Tell(client)
			client.Start(slices.Repeat([]dat.Request{rig.Transfer(dat.OpWrite, 1, target.Remote(), source.All())}, writes)...)
			assert.Equal(t, usual, descriptors(t))
			for range writes {
				client.Done(dat.OpWrite, 1)
			}
			client.Tell(server)
			same(t, source.Bytes(), target.Bytes(), "the writes")
		}
	})
}
