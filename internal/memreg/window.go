package memreg

import (
	"maps"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// Window is the inside of an RMR.
type Window interface {
	// Bind posts a bind, or an unbind if the segment is empty. The queue calls
	// settle once, when the request completes or is flushed.
	Bind(request BindRequest) (remote dat.Remote, settle func(ok bool), err error)
	// Invalidated records that the peer unbound key.
	Invalidated(key device.Key)
	// Revoke unbinds the window if it still depends on b.
	Revoke(b *Binder)
}

// BindRequest is two places on a request queue, and what to bind with them.
type BindRequest struct {
	Zone   *Zone
	Binder *Binder
	// Spare is for an unsignalled request before the one named ID, if need be.
	Spare, ID  device.WRID
	Flags      device.SendFlags
	Segment    dat.Segment
	Privileges dat.Privileges
}

// Binder is a queue pair, and the windows that serve it alone.
type Binder struct {
	QP device.QP

	mu      sync.Mutex // a leaf
	windows map[device.Key]Window
}

// Add records that w is bound with key.
func (b *Binder) Add(key device.Key, w Window) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.windows == nil {
		b.windows = make(map[device.Key]Window)
	}
	b.windows[key] = w
}

// Remove undoes Add.
func (b *Binder) Remove(key device.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.windows, key)
}

// Invalidated tells the window with key that the peer unbound it.
func (b *Binder) Invalidated(key device.Key) {
	b.mu.Lock()
	w := b.windows[key]
	b.mu.Unlock()
	if w != nil {
		w.Invalidated(key)
	}
}

// RevokeAll unbinds every window. A bound one would keep the queue pair alive.
func (b *Binder) RevokeAll() {
	b.mu.Lock()
	windows := slices.Collect(maps.Values(b.windows))
	b.mu.Unlock()
	for _, w := range windows {
		w.Revoke(b)
	}
}
