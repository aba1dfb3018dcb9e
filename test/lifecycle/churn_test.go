package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

// census is what a leak would raise.
type census struct {
	goroutines, descriptors int
	kernel                  string
}

func takeCensus(t *testing.T, adapter testenv.Adapter) (c census) {
	if adapter.Kernel() {
		c.kernel = testenv.Run(t, "rdma", "resource", "show", adapter.Device)
	}
	if runtime.GOOS == "linux" {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		c.descriptors = len(entries)
	}
	c.goroutines = runtime.NumGoroutine()
	return c
}

// returnsTo waits for what ends in the background, such as a socket that lingers.
func (c census) returnsTo(t *testing.T, adapter testenv.Adapter) {
	t.Helper()
	now := c
	defer func() { t.Logf("%+v, and before %+v", now, c) }()
	rig.Until(t, "everything is freed", func() bool {
		now = takeCensus(t, adapter)
		return now.goroutines <= c.goroutines && now.descriptors <= c.descriptors && now.kernel == c.kernel
	})
}

func liveHeap() (objects, size int64) {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapObjects), int64(stats.HeapAlloc)
}

// serveFickle answers each request in a way drawn by lot, until its EVD is made unwaitable.
func serveFickle(events *evd.EVD) error {
	lot := rand.New(rand.NewPCG(1, 0))
	for {
		event, err := events.Wait(context.Background())
		if err != nil {
			return nil // the signal to stop
		}
		switch endpoint := ep.Of(event); {
		case event.Number == dat.ConnectionRequest && lot.IntN(8) == 0:
			err = event.CR.Reject(nil)
		case event.Number == dat.ConnectionRequest:
			err = errors.Join(endpoint.PostRecv(1), endpoint.Accept(event.CR, ep.AcceptOptions{Timeout: prompt}))
			if lot.IntN(8) == 0 {
				err = errors.Join(err, endpoint.Close())
			}
		case event.Number == dat.Established && lot.IntN(4) == 0:
			err = endpoint.Disconnect(dat.CloseFlags(lot.IntN(2)))
		case event.Number.Final():
			err = endpoint.Close()
		}
		if err != nil && !errors.Is(err, dat.ErrInvalidHandle) { // which a request is once its listener has closed
			return err
		}
	}
}

// cycle makes one attempt, and ends it at a moment drawn by lot.
func cycle(ctx context.Context, h *rig.Host, to rig.Listener, lot *rand.Rand) (established bool, err error) {
	events, err := evd.New(h.IA, evd.Config{})
	if err != nil {
		return false, err
	}
	endpoint, err := ep.New(h.Zone, ep.Config{EVD: events})
	if err != nil {
		return false, err
	}
	defer func() {
		err = errors.Join(err, endpoint.Close())
		if event, empty := events.Dequeue(); empty == nil {
			err = errors.Join(err, fmt.Errorf("%s came after Close", rig.Describe(event)))
		}
		err = errors.Join(err, events.Close())
	}()
	if err := errors.Join(endpoint.PostRecv(1), endpoint.Connect(h.Addr, to.Qualifier(), ep.ConnectOptions{})); err != nil {
		return false, err
	}

	var seen []dat.EventNumber
	await := func(enough func(dat.EventNumber) bool) error {
		for !slices.ContainsFunc(seen, enough) {
			event, err := events.Wait(ctx)
			if err != nil {
				return fmt.Errorf("after %v, in %v: %w", seen, endpoint.State(), err)
			}
			seen = append(seen, event.Number)
		}
		return nil
	}
	if lot.IntN(2) == 0 {
		err = await(func(dat.EventNumber) bool { return true })
	} else {
		for range lot.IntN(1 << lot.IntN(12)) {
			runtime.Gosched()
		}
	}
	if err == nil && lot.IntN(2) == 0 {
		err = errors.Join(endpoint.Disconnect(dat.CloseFlags(lot.IntN(2))), await(dat.EventNumber.Final))
		rest := slices.DeleteFunc(slices.Clone(seen), func(n dat.EventNumber) bool { return n == dat.Established })
		if _, empty := events.Dequeue(); err == nil && (len(rest) != 2 || rest[0] != dat.DTOCompletion || empty == nil) {
			err = fmt.Errorf("want one flush and one final event, got %v, and then %w", seen, empty)
		}
	}
	return slices.Contains(seen, dat.Established), err
}

func churn(t *testing.T, h *rig.Host, to rig.Listener, cycles int) {
	const clients = 10 // enough to overlap the waits for a lost message
	var established atomic.Int64
	var group sync.WaitGroup
	for client := range uint64(clients) {
		group.Go(func() {
			lot := rand.New(rand.NewPCG(2, client))
			for range cycles / clients {
				ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
				connected, err := cycle(ctx, h, to, lot)
				if cancel(); err != nil {
					t.Error(err)
					return
				}
				if connected {
					established.Add(1)
				}
			}
		})
	}
	group.Wait()
	t.Logf("%d of %d attempts connected", established.Load(), cycles)
	require.False(t, t.Failed())
	require.Greater(t, established.Load(), int64(cycles/10))
}

func TestRacingConnectsAndClosesLeakNothing(t *testing.T) {
	// The runtime keeps a record of each thread and goroutine that was ever needed at once.
	const objectSlack, sizeSlack int64 = 1000, 512 << 10
	cycles := 10_000
	if testenv.InGuest {
		cycles = 500
	}
	_, sizeBefore := liveHeap()
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		// The runtime opens descriptors of its own on first use, and keeps them.
		require.NoError(t, rig.Open(t, adapter, ia.Config{}).IA.Close())
		closed := takeCensus(t, adapter)

		h := rig.Open(t, adapter, withProvider(openibcma.Config{DisconnectTimeout: short}))
		server := h.Peer()
		open := takeCensus(t, adapter)
		events := server.NewQueue(evd.Config{})
		point, err := server.IA.Listen(dat.AnyQualifier, events.EVD,
			ia.ListenOptions{Template: &ia.Template{Zone: server.Zone, Config: ep.Config{EVD: events.EVD}}})
		require.NoError(t, err)
		served := make(chan error, 1)
		go func() { served <- serveFickle(events.EVD) }()

		// An open adapter keeps a few large buffers, so until it closes, objects are counted.
		objectsBefore, _ := liveHeap()
		churn(t, h, rig.Listener{ServicePoint: point, Queue: events}, cycles)
		// A request whose client has gone may still be on its way, so the listener goes first.
		require.NoError(t, point.Close())
		rig.Until(t, "the server has had a final event for every endpoint", func() bool {
			return len(served) > 0 || rig.Get(t, server.IA.Query).Counters.EPs.Open == 0
		})
		require.NoError(t, errors.Join(events.EVD.SetWaitable(false), rig.Await(t, served), events.EVD.Close()))
		open.returnsTo(t, adapter)
		objects, _ := liveHeap()
		assert.Less(t, objects-objectsBefore, objectSlack)
		runtime.KeepAlive(events)

		require.NoError(t, errors.Join(h.IA.Close(), server.IA.Close()))
		closed.returnsTo(t, adapter)
		t.Logf("the heap grew by %d objects", objects-objectsBefore)
	})
	_, size := liveHeap()
	assert.Less(t, size-sizeBefore, sizeSlack)
}
