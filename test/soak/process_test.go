//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/registry"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
)

// visitorsEach is how many clients of each workload visit one process at once. A guest
// has fewer: soft iWARP gives a listener ten seconds to answer, however slow the machine.
func visitorsEach() int {
	if testenv.InGuest {
		return 1
	}
	return 3
}

// servers says where a process serves each workload.
type servers map[string]netip.AddrPort

// process is the part of the test that the parent and its children share: servers
// on one opening of an adapter, and clients on another.
type process struct {
	server, client *host
	servers        servers
	stops          []func() error
	// What was held before the adapters were opened, and before they were used.
	closed, idle resources

	report func(fault error)
	failed atomic.Bool

	mu        sync.Mutex
	completed map[string]int // visits, by workload
}

func startProcess(adapter string, report func(fault error)) (*process, error) {
	p := &process{report: report, servers: servers{}, completed: map[string]int{}}
	// A first opening leaves what a library keeps for good, which is no leak.
	first, err := p.openHost(adapter)
	if err != nil {
		return nil, err
	}
	if err := first.Close(); err != nil {
		return nil, err
	}
	p.closed = countResources()
	if p.server, err = p.openHost(adapter); err != nil {
		return nil, err
	}
	if p.client, err = p.openHost(adapter); err != nil {
		return nil, err
	}
	p.idle = countResources()
	for name, w := range workloads {
		port, stop, err := w.serve(p.server)
		if err != nil {
			return nil, fmt.Errorf("%s server: %w", name, err)
		}
		p.servers[name] = netip.AddrPortFrom(p.server.Addr(), port)
		p.stops = append(p.stops, stop)
	}
	return p, nil
}

func (p *process) openHost(name string) (*host, error) {
	target, err := registry.Resolve(name)
	if err != nil {
		return nil, err
	}
	adapter, err := ia.Open(name, ia.Config{
		// A killed peer on RoCE answers no disconnect, and each round would wait for that.
		Provider: openibcma.New(openibcma.Config{DisconnectTimeout: time.Second}),
		// A loaded machine can starve a receiver for longer than the default allows.
		Soft: ia.SoftConfig{ReceiveWait: testenv.Patience},
	})
	if err != nil {
		return nil, err
	}
	h := &host{IA: adapter, kernel: !target.Embedded(), fail: p.fail}
	if h.kernel && adapter.Attributes().Transport != ia.IWARP {
		h.transport = dat.TransportOptions{Retries: 7, AckTimeout: 500 * time.Millisecond, Keepalive: 500 * time.Millisecond}
	}
	h.zone, err = adapter.NewPZ()
	return h, err
}

func (p *process) fail(fault error) {
	p.failed.Store(true)
	p.report(fault)
}

// visit has clients visit the servers, each at least once, until stop is called.
// alive ends when those servers are killed. stop waits for the visits under way.
func (p *process) visit(alive context.Context, to servers, random *rand.Rand, mortal bool) (stop func()) {
	going, cancel := context.WithCancel(alive)
	var visitors sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(to)) {
		for range visitorsEach() {
			seeds := rand.NewPCG(random.Uint64(), 0)
			visitors.Go(func() {
				for {
					passed := p.visitOnce(name, visit{p.client, hello{seeds.Uint64(), mortal}, to[name], alive})
					if !passed || going.Err() != nil {
						return
					}
				}
			})
		}
	}
	return func() {
		cancel()
		visitors.Wait()
	}
}

func (p *process) visitOnce(name string, v visit) (passed bool) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	err := workloads[name].visit(ctx, v)
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.completed[name]++
		return true
	}
	excused := v.serverAlive.Err() != nil && errors.Is(err, errEnded)
	if !excused {
		p.fail(fmt.Errorf("%s client, visit %#x: %w", name, v.seed, err))
	}
	return false
}

// finish stops the servers, closes the adapters, and reports what has leaked.
func (p *process) finish() error {
	var err error
	for _, stop := range p.stops {
		err = errors.Join(err, stop())
	}
	// Closing an adapter would hide what it had piled up. It may keep a little for later.
	const kept = 32
	err = errors.Join(err, awaitResources("with the adapters still open", p.idle.withAllowance(kept)))
	for _, h := range []*host{p.client, p.server} {
		err = errors.Join(err, h.close())
	}
	return errors.Join(err, awaitResources("with the adapters closed", p.closed))
}

// close fails if any handle, such as a registration, is still open.
func (h *host) close() error {
	err := errors.Join(h.zone.Close(), h.CloseGraceful())
	if err == nil {
		return nil
	}
	param, _ := h.Query() // for the message only
	return errors.Join(fmt.Errorf("%w; the adapter has %+v", err, param.Counters), h.Close())
}
