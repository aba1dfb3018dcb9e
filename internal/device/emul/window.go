package emul

import (
	"errors"
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// window is a memory window. Each bind makes a new grant, with a new key.
type window struct {
	pd   *domain
	kind device.WindowType

	mu sync.Mutex
	// bound stays in the key table after an invalidation, so that a second one
	// can be told from a wrong key.
	bound *grant
	freed bool
}

func (pd *domain) AllocWindow(kind device.WindowType) (device.Window, error) {
	if kind != device.WindowType1 && kind != device.WindowType2 {
		return nil, Invalid("there is no memory window of type %d", kind)
	}
	return &window{pd: pd, kind: kind}, nil
}

func (w *window) Dealloc() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.freed = true
	w.replace(nil)
	return nil
}

func (w *window) replace(g *grant) {
	if w.bound != nil {
		w.pd.dev.keys.revoke(w.bound)
	}
	w.bound = g
}

// newBinding checks a bind, and reserves a key that gives no access until bind.
func newBinding(q *QP, wr device.BindWR) (*grant, error) {
	w, _ := wr.Window.(*window)
	if w == nil || w.pd != q.pd {
		return nil, Invalid("the window is not of the queue pair's protection domain")
	}
	g := &grant{pd: w.pd, window: w}
	if w.kind == device.WindowType2 {
		g.only = q
	}
	if wr.Length > 0 {
		r, _ := wr.MR.(*region)
		const changes = device.AccessRemoteWrite | device.AccessRemoteAtomic
		switch {
		case r == nil || r.pd != q.pd:
			return nil, Invalid("the region is not of the queue pair's protection domain")
		case r.access&device.AccessBindWindow == 0:
			return nil, Invalid("the region was registered without the right to bind windows")
		case wr.Access&changes != 0 && r.access&device.AccessLocalWrite == 0:
			return nil, Invalid("a writable window needs a region with local write access")
		case !r.covers(wr.Addr, wr.Length):
			return nil, Invalid("the window reaches outside its region")
		}
		g.region, g.addr, g.length, g.access = r, wr.Addr, wr.Length, wr.Access
	}
	w.pd.dev.keys.add(g)
	return g, nil
}

// bind puts a binding into effect, when the send queue reaches it.
func (g *grant) bind() error {
	w := g.window
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.freed:
		return errors.New("the window was freed before its bind")
	case g.region != nil && !g.region.valid():
		return errors.New("the region was deregistered before a window's bind")
	case w.kind == device.WindowType2 && w.bound != nil && w.bound.valid():
		return errors.New("the window is still bound; invalidate it first")
	}
	w.replace(g)
	if g.region != nil {
		g.validate()
	}
	return nil
}

// invalidateLocal carries out [device.OpLocalInvalidate].
func (q *QP) invalidateLocal(key device.Key) error {
	g := q.pd.dev.keys.find(key)
	if g == nil {
		return nil
	}
	if g.only == nil || g.pd != q.pd {
		return errors.New("only the key of a type 2 window in its own zone can be invalidated")
	}
	g.invalidate()
	return nil
}

// Invalidate ends a type 2 window's binding for the peer. It waits for the key's users,
// so the caller must hold no [Span].
func (q *QP) Invalidate(key device.Key) Violation {
	switch g := q.pd.dev.keys.find(key); {
	case g == nil:
		return InvalidKey
	case g.only == nil:
		return CannotInvalidate
	case g.only != q:
		return ForeignKey
	default:
		g.invalidate()
		return NoViolation
	}
}
