// Package engine runs the connections of datnet and datmsg. For each adapter it has
// one zone, one pool of registered memory, and a few EVDs with a goroutine each. A
// connection has no goroutine of its own. It uses the public API alone.
//
// Locks are taken in this order: a [Conn]'s, then a dispatcher's or a pool's.
package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/pages"
	"github.com/udapl/udapl/dat/internal/pool"
	"github.com/udapl/udapl/ia"
)

// Service names a user of engines. Each has an engine of its own on an adapter, so
// that no datnet peer shares a zone with memory that datmsg exposes.
type Service string

const maxDispatchers = 8

// Engine is shared by a service's connections and listeners on one adapter. It
// lasts until the last of them has released it.
type Engine struct {
	Adapter    *ia.IA
	Attributes ia.Attributes
	Zone       *ia.PZ
	// Pool is for sends and receives. No peer can reach it.
	Pool *pool.Pool
	// Staging is for this side's RDMA reads and atomics to fill. It is apart
	// because iWARP hardware needs a remote privilege for that.
	Staging *pool.Pool

	key   engineKey
	users int // guarded by engines.mu
	// probe has a byte that any peer may read, and one for this side's reads of the
	// peer's. On iWARP only a read shows that earlier requests have arrived.
	probe *ia.LMR

	mu          sync.Mutex
	dispatchers []*dispatcher
}

type engineKey struct {
	adapter *ia.IA
	service Service
}

var engines struct {
	mu   sync.Mutex
	open map[engineKey]*Engine
}

// Acquire returns the service's engine on adapter, which the caller must release.
func Acquire(adapter *ia.IA, service Service) (*Engine, error) {
	if adapter == nil {
		return nil, fmt.Errorf("%w: the adapter is nil; open one with ia.Open", dat.ErrInvalidHandle)
	}
	engines.mu.Lock()
	defer engines.mu.Unlock()
	key := engineKey{adapter, service}
	if e := engines.open[key]; e != nil {
		e.users++
		return e, nil
	}
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	probe, err := zone.Register(make([]byte, 2), dat.RemoteRead|dat.ReadTarget)
	if err != nil {
		zone.Close()
		return nil, WithErrno(err)
	}
	e := &Engine{
		Adapter: adapter, Attributes: adapter.Attributes(), Zone: zone,
		Pool: pool.New(zone, dat.LocalAccess), Staging: pool.New(zone, dat.ReadTarget),
		key: key, users: 1, probe: probe,
	}
	if engines.open == nil {
		engines.open = map[engineKey]*Engine{}
	}
	engines.open[key] = e
	return e, nil
}

func (e *Engine) retain() {
	engines.mu.Lock()
	defer engines.mu.Unlock()
	e.users++
}

// Release undoes one [Acquire]. After the last, nothing of the engine is open on
// the adapter. A handle fails to close here only if its adapter has closed it.
func (e *Engine) Release() {
	engines.mu.Lock()
	e.users--
	last := e.users == 0
	if last {
		delete(engines.open, e.key)
	}
	engines.mu.Unlock()
	if !last {
		return
	}
	for _, d := range e.dispatchers {
		d.close()
	}
	e.Pool.Close()
	e.Staging.Close()
	e.probe.Close()
	e.Zone.Close()
}

// IWARP reports whether a completed send or write has only reached TCP. Elsewhere
// the peer's device has acknowledged it.
func (e *Engine) IWARP() bool { return e.Attributes.Transport == ia.IWARP }

// Embedded reports whether the device runs inside this process, with no RDMA library.
func (e *Engine) Embedded() bool { return e.Attributes.Library == "" }

// Probe returns the byte that any peer may read.
func (e *Engine) Probe() dat.Remote { return e.probe.Remote().Slice(0, 1) }

// ProbeTarget returns where the peer's probe byte is read to.
func (e *Engine) ProbeTarget() dat.Segment { return e.probe.Segment(1, 1) }

// Map returns a region of fresh memory in zone. The caller closes and unmaps it.
func (e *Engine) Map(ctx context.Context, zone *ia.PZ, size int, privileges dat.Privileges) (region *ia.LMR, err error) {
	memory, err := pages.Map(size)
	if err != nil {
		return nil, WithErrno(err)
	}
	region, err = e.Register(ctx, zone, memory, privileges)
	if err != nil {
		pages.Unmap(memory)
	}
	return region, err
}

// Register registers memory in zone. If too much is locked, the pool makes room.
func (e *Engine) Register(ctx context.Context, zone *ia.PZ, memory []byte, privileges dat.Privileges) (region *ia.LMR, err error) {
	err = e.Pool.Insist(ctx, func() error {
		region, err = zone.Register(memory, privileges)
		return err
	})
	return region, WithErrno(err)
}

// join gives c a dispatcher to itself while there are processors to spare, and after
// that the one with the fewest connections.
func (e *Engine) join(c *Conn) (*dispatcher, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var best *dispatcher
	for _, d := range e.dispatchers {
		if best == nil || d.load() < best.load() {
			best = d
		}
	}
	if best == nil || best.load() > 0 && len(e.dispatchers) < min(runtime.GOMAXPROCS(0), maxDispatchers) {
		added, err := newDispatcher(e.Adapter)
		if err != nil {
			return nil, err
		}
		e.dispatchers, best = append(e.dispatchers, added), added
	}
	best.add(c)
	return best, nil
}
