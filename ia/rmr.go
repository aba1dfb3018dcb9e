package ia

import (
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
)

// RMRConfig holds a remote memory region's settings.
type RMRConfig struct {
	// Scope is [dat.ScopeEP] by default. Such an RMR is unbound when its connection ends.
	Scope dat.RMRScope
}

// RMR is a remote memory region, and a [dat.Handle] with a consumer context. It is
// a window through which a peer reaches part of an LMR. An endpoint's PostBind opens,
// moves and shuts it, far more cheaply than memory is registered, and each binding has
// a key of its own.
type RMR struct {
	node
	member handle.Member
	zone   *PZ
	scope  dat.RMRScope

	mu      sync.Mutex
	window  device.Window  // nil once revoked, until the next bind
	current *binding       // the latest posted, or nil
	pending int            // binds that have not completed
	binder  *memreg.Binder // where the latest was posted
}

// binding holds its region open for as long as the device may have it bound.
type binding struct {
	RMRParam
	region *memreg.Region // nil once released
	binder *memreg.Binder // set if the binding serves one queue pair
}

func (b *binding) release() {
	if b == nil || b.region == nil {
		return
	}
	b.region.Release()
	b.region = nil
	if b.binder != nil {
		b.binder.Remove(device.Key(b.Remote.Key))
	}
}

// NewRMR makes an unbound remote memory region in the zone.
func (z *PZ) NewRMR(config RMRConfig) (*RMR, error) {
	const op = "ia.PZ.NewRMR"
	if z.inner.Closed() {
		return nil, daterr.Closed(op)
	}
	adapter := z.inner.Adapter
	var err error
	switch config.Scope {
	case dat.ScopeEP:
		err = adapter.Require(op, device.CapWindowType2, "memory windows for one endpoint")
	case dat.ScopePZ:
		err = adapter.Require(op, device.CapWindowType1, "memory windows for a whole zone")
	default:
		err = daterr.Refuse(op, dat.ErrInvalidParameter, "unknown scope %v", config.Scope)
	}
	if err != nil {
		return nil, err
	}
	r := &RMR{zone: z, scope: config.Scope}
	handle.SetInner(r, (*window)(r))
	if err := adapter.Tree.Join(r, &r.member, handle.RMR, r.allocate, r.destroy, &z.inner.Member); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return r, nil
}

func (r *RMR) allocate() error {
	kind := device.WindowType2
	if r.scope == dat.ScopePZ {
		kind = device.WindowType1
	}
	w, err := r.zone.inner.PD.AllocWindow(kind)
	if err == nil {
		r.window = w
	}
	return err
}

// revoke unbinds without a queue pair, by giving up the window itself.
func (r *RMR) revoke() (err error) {
	if r.window != nil {
		err = r.window.Dealloc()
	}
	r.current.release()
	r.window, r.current = nil, nil
	return err
}

func (r *RMR) destroy() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revoke()
}

// Close unbinds the RMR at once and frees it. It fails with [dat.ErrInvalidState]
// until its last bind has completed.
func (r *RMR) Close() error { return daterr.Wrap("ia.RMR.Close", r.member.Close()) }

// Scope returns which endpoints the RMR serves.
func (r *RMR) Scope() dat.RMRScope { return r.scope }

// RMRParam describes a remote memory region. Its last three fields are those of the
// latest bind, and are zero while it is unbound.
type RMRParam struct {
	RMRConfig
	Zone       *PZ
	Segment    dat.Segment
	Privileges dat.Privileges
	Remote     dat.Remote
}

// Query describes the RMR.
func (r *RMR) Query() (param RMRParam, err error) {
	if r.member.Closed() {
		return param, daterr.Closed("ia.RMR.Query")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		param = r.current.RMRParam
	}
	param.Scope, param.Zone = r.scope, r.zone
	return param, nil
}
