//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// rxeBindings stands in for invalidation on rxe, where invalidating a type 2
// window that is not bound crashes the kernel (Linux 6.12). As the peer may have
// invalidated it unseen, no local invalidation is safe.
//
// So each bind gets a real window of its own, and an invalidation frees that
// window, while an empty write takes its place in the queue.
type rxeBindings struct {
	inUse atomic.Bool

	mu      sync.Mutex
	live    map[device.Key]*binding
	pending map[workName]*binding // those whose bind has not been seen to complete
}

type workName struct {
	qp device.QPNum
	id device.WRID
}

type binding struct {
	raw      *C.struct_ibv_mw
	window   *window
	qp       *qp
	name     workName
	signaled bool // whether the caller wants the bind's completion
	// invalid marks a pending binding that is freed when its bind completes.
	// Sooner, and the bind would fail.
	invalid bool
}

func (r *rxeBindings) bind(q *qp, w *window, wr device.BindWR) (device.Key, error) {
	raw, err := allocRawWindow(w.raw.pd, device.WindowType2)
	if err != nil {
		return 0, err
	}
	b := &binding{raw: raw, window: w, qp: q, name: workName{q.num, wr.ID}, signaled: wr.Flags&device.SendSignaled != 0}
	wr.Flags |= device.SendSignaled

	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.inUse.Swap(true) {
		r.live, r.pending = map[device.Key]*binding{}, map[workName]*binding{}
	}
	key, err := q.bind(raw, wr)
	if err != nil {
		C.ibv_dealloc_mw(raw)
		return 0, err
	}
	r.live[key], r.pending[b.name] = b, b
	return key, nil
}

// posted carries out the invalidations among requests that were just posted.
func (r *rxeBindings) posted(wrs []device.SendWR) {
	for i := range wrs {
		if wrs[i].Opcode == device.OpLocalInvalidate {
			r.mu.Lock()
			r.invalidate(wrs[i].RKey)
			r.mu.Unlock()
		}
	}
}

func (r *rxeBindings) invalidate(key device.Key) {
	if b := r.live[key]; b != nil && r.pending[b.name] == b {
		b.invalid = true
	} else if b != nil {
		r.free(b)
	}
}

func (r *rxeBindings) free(b *binding) {
	delete(r.live, device.Key(b.raw.rkey))
	if r.pending[b.name] == b {
		delete(r.pending, b.name)
	}
	b.qp.adapter.report(checkFreed("ibv_dealloc_mw", C.ibv_dealloc_mw(b.raw)))
}

// revoke frees the chosen bindings at once.
func (r *rxeBindings) revoke(chosen func(*binding) bool) {
	if !r.inUse.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.live {
		if chosen(b) {
			r.free(b)
		}
	}
}

// poll is [cq.Poll], less the completions that only the bindings asked for.
func (r *rxeBindings) poll(c *cq, out []device.Completion) (kept int, err error) {
	for more := len(out) > 0; more; {
		space := out[kept:]
		var n int
		n, err = c.take(space)
		for _, completion := range space[:n] {
			if !r.inUse.Load() || r.observe(completion) {
				out[kept] = completion
				kept++
			}
		}
		more = err == nil && n == len(space) && kept < len(out)
	}
	return kept, err
}

// observe notes a completion, and reports whether the caller expects it.
func (r *rxeBindings) observe(c device.Completion) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.Kind == device.RecvInvalidate {
		// Freed, the window is also safe from a peer that invalidates it again.
		r.invalidate(device.Key(c.Imm))
		return true
	}
	b := r.pending[workName{c.QP, c.ID}]
	if b == nil {
		return true
	}
	delete(r.pending, b.name)
	if b.invalid {
		r.free(b)
	}
	return b.signaled || c.Status != device.StatusSuccess
}
