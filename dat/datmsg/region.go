package datmsg

import (
	"context"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
)

// Region is memory that peers may use.
type Region struct {
	engine *engine.Engine
	lmr    *ia.LMR
	closed atomic.Bool
}

// Expose lets the peers of the adapter's datmsg connections use memory, as far as
// privileges allow: [dat.RemoteRead], [dat.RemoteWrite] and [dat.RemoteAtomic]. Any
// of them that learns [Region.Remote] can, so open the adapter again for peers that
// must be kept apart. The memory stays the caller's to read and write.
//
// On a real adapter this is slow and counts against the locked-memory limit, so
// expose once and reuse.
func Expose(adapter *ia.IA, memory []byte, privileges dat.Privileges) (*Region, error) {
	e, err := engine.Acquire(adapter, service)
	if err != nil {
		return nil, &net.OpError{Op: "expose", Net: engine.Network, Err: err}
	}
	lmr, err := e.Register(context.Background(), e.Zone, memory, privileges)
	if err != nil {
		e.Release()
		return nil, &net.OpError{Op: "expose", Net: engine.Network, Err: err}
	}
	return &Region{engine: e, lmr: lmr}, nil
}

// ok is false for a Region that Expose did not make.
func (r *Region) ok() bool { return r != nil && r.lmr != nil }

// Remote returns what a peer needs to use the region. Send it as [dat.Remote.Encode]
// gives it.
func (r *Region) Remote() dat.Remote {
	if !r.ok() {
		return dat.Remote{}
	}
	return r.lmr.Remote()
}

// Close takes the memory back, as [ia.LMR.Close] does. A peer that still uses it
// loses its connection.
func (r *Region) Close() error {
	if !r.ok() {
		return syscall.EINVAL
	}
	err := net.ErrClosed
	if !r.closed.Swap(true) {
		err = r.lmr.Close()
		r.engine.Release()
	}
	if err != nil {
		return &net.OpError{Op: "close", Net: engine.Network, Err: err}
	}
	return nil
}
