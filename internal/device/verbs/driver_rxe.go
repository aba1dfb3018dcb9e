//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// rxe is the kernel's soft RoCE.
var rxe = driver{
	name:                 "rxe",
	holdsUpRemoval:       true,
	maxRetries:           device.MaxFiniteRetries,
	doorbellIsCommand:    true,
	kernelInvalidateFlag: true,

	newHooks: newRXEBindings,
	hooked:   []string{"free-windows-to-invalidate", "recover-shared-receive"},
}

// rxeBindings stands in for invalidation on rxe, where invalidating a type 2
// window that is not bound crashes the kernel (Linux 6.12). As the peer may have
// invalidated it unseen, no local invalidation is safe.
//
// So each bind gets a real window of its own, and an invalidation frees that
// window, while an empty write takes its place in the queue.
type rxeBindings struct {
	noHooks
	inUse atomic.Bool

	mu       sync.Mutex
	live     map[device.Key]*rxeBinding
	ofWindow map[*window][]*rxeBinding
	pending  map[workName]*rxeBinding // those whose bind has not been seen to complete
}

type workName struct {
	qp device.QPNum
	id device.WRID
}

type rxeBinding struct {
	raw      *C.struct_ibv_mw
	window   *window
	qp       *rxeQP
	name     workName
	signaled bool // whether the caller wants the bind's completion
	// invalid marks a pending binding that is freed when its bind completes.
	// Sooner, and the bind would fail.
	invalid bool
}

func newRXEBindings(*adapter) (adapterHooks, error) {
	return &rxeBindings{
		live:     map[device.Key]*rxeBinding{},
		ofWindow: map[*window][]*rxeBinding{},
		pending:  map[workName]*rxeBinding{},
	}, nil
}

func (r *rxeBindings) hookQP(q *qp) qpHooks { return &rxeQP{qp: q, all: r} }
func (r *rxeBindings) hookCQ(c *cq) cqHooks { return &rxeCQ{cq: c, all: r} }

func (r *rxeBindings) deallocating(w *window) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.ofWindow[w]) > 0 {
		r.free(r.ofWindow[w][0])
	}
}

// invalidate needs mu.
func (r *rxeBindings) invalidate(key device.Key) {
	switch b := r.live[key]; {
	case b == nil:
	case r.pending[b.name] == b:
		b.invalid = true
	default:
		r.free(b)
	}
}

// free needs mu.
func (r *rxeBindings) free(b *rxeBinding) {
	delete(r.live, device.Key(b.raw.rkey))
	delete(b.qp.bindings, b)
	if r.pending[b.name] == b {
		delete(r.pending, b.name)
	}
	r.ofWindow[b.window] = slices.DeleteFunc(r.ofWindow[b.window], func(other *rxeBinding) bool { return other == b })
	if len(r.ofWindow[b.window]) == 0 {
		delete(r.ofWindow, b.window)
	}
	b.window.adapter.report(checkFreed("ibv_dealloc_mw", C.ibv_dealloc_mw(b.raw)))
}

// observe notes a completion, and reports whether the caller expects it.
func (r *rxeBindings) observe(c device.Completion) bool {
	if c.ID == rxeRecoveryID {
		return false
	}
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

// rxeQP implements [qpHooks].
type rxeQP struct {
	noHooks
	*qp
	all      *rxeBindings
	bindings map[*rxeBinding]struct{} // guarded by all.mu
	amended  []device.SendWR          // the poster's own
}

func isInvalidation(wr device.SendWR) bool { return wr.Opcode == device.OpLocalInvalidate }

func (q *rxeQP) post(wrs []device.SendWR, sges []device.SGE) (int, error) {
	if !slices.ContainsFunc(wrs, isInvalidation) {
		return q.qp.post(wrs, sges)
	}
	q.amended = append(q.amended[:0], wrs...)
	for n, wr := range wrs {
		if isInvalidation(wr) {
			q.amended[n].Opcode = device.OpWrite
		}
	}
	done, err := q.qp.post(q.amended, sges)

	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	for _, wr := range wrs[:done] {
		if isInvalidation(wr) {
			q.all.invalidate(wr.RKey)
		}
	}
	return done, err
}

func (q *rxeQP) bind(mw *C.struct_ibv_mw, wr device.BindWR) (device.Key, error) {
	if mw._type == C.IBV_MW_TYPE_1 {
		return q.qp.bind(mw, wr)
	}
	raw, err := allocRawWindow(mw.pd, device.WindowType2)
	if err != nil {
		return 0, err
	}
	b := &rxeBinding{
		raw: raw, window: wr.Window.(*window), qp: q,
		name: workName{q.num, wr.ID}, signaled: wr.Flags&device.SendSignaled != 0,
	}
	wr.Flags |= device.SendSignaled

	r := q.all
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse.Store(true)
	key, err := q.qp.bind(raw, wr)
	if err != nil {
		C.ibv_dealloc_mw(raw)
		return 0, err
	}
	if q.bindings == nil {
		q.bindings = map[*rxeBinding]struct{}{}
	}
	q.bindings[b] = struct{}{}
	r.live[key], r.pending[b.name] = b, b
	r.ofWindow[b.window] = append(r.ofWindow[b.window], b)
	return key, nil
}

func (q *rxeQP) stopped() {
	if q.srq != nil {
		q.adapter.report(q.recoverSharedReceive())
	}
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	for b := range q.bindings {
		q.all.free(b)
	}
}

// rxeCQ implements [cqHooks].
type rxeCQ struct {
	noHooks
	cq  *cq
	all *rxeBindings
}

// poll leaves out the completions that only these hooks asked for.
func (c *rxeCQ) poll(out []device.Completion) (int, error) {
	kept := 0
	for {
		space := out[kept:]
		n, err := c.cq.poll(space)
		if !c.all.inUse.Load() {
			return kept + n, err
		}
		for _, completion := range space[:n] {
			if c.all.observe(completion) {
				out[kept] = completion
				kept++
			}
		}
		if err != nil || n < len(space) || kept == len(out) {
			return kept, err
		}
	}
}
