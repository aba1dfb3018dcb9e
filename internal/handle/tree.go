package handle

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The reasons for which the tree refuses.
var (
	ErrClosed = errors.New("the handle, or one that it needs, is closed")
	ErrInUse  = errors.New("other handles still use it; close those first")
)

// Kind is a sort of handle. An adapter closes them in this order, so that none
// outlives one that it uses.
type Kind uint8

// The kinds.
const (
	ServicePoint Kind = iota
	EP
	SRQ
	RMR
	LMR
	EVD
	CNO
	PZ
	kinds
)

// Tree holds the open handles of one adapter. The zero Tree is sealed. Its lock is a
// leaf: it is never held while a handle is built or destroyed.
type Tree struct {
	busy sync.WaitGroup // constructors and closes in progress

	mu       sync.Mutex
	unsealed bool
	building int
	open     [kinds]map[*Member]struct{}
	made     [kinds]uint64
}

// Member is one handle's place in a [Tree], and the one record of whether the handle
// is open. The zero Member is closed, so a handle that no constructor made is refused
// wherever a closed one is.
type Member struct {
	tree    *Tree
	name    Name
	handle  Sealed
	made    time.Time
	destroy func() error
	open    atomic.Bool

	// Guarded by tree.mu.
	uses  []*Member
	users int
}

// Open lets members join a new tree.
func (t *Tree) Open() { t.unsealed = true }

// Join runs build, which leaves nothing behind if it fails, and makes m the place
// of h, which uses the others. Whichever close comes first then runs destroy, once.
func (t *Tree) Join(h Sealed, m *Member, kind Kind, build, destroy func() error, uses ...*Member) error {
	m.tree, m.name.Kind, m.handle, m.made, m.destroy = t, kind, h, time.Now(), destroy
	t.mu.Lock()
	m.open.Store(true)
	if err := m.use(uses); err != nil {
		m.open.Store(false)
		t.mu.Unlock()
		return err
	}
	// Build may publish the handle, as a service point does with its first request.
	m.users++
	t.building++
	t.busy.Add(1)
	t.mu.Unlock()
	defer t.busy.Done()

	err := build()

	t.mu.Lock()
	defer t.mu.Unlock()
	m.users--
	t.building--
	if err != nil {
		m.open.Store(false)
		m.release()
		return err
	}
	if t.open[kind] == nil {
		t.open[kind] = make(map[*Member]struct{})
	}
	t.open[kind][m] = struct{}{}
	t.made[kind]++
	m.name.Serial = t.made[kind]
	return nil
}

// Closed reports whether a close of m has begun, or m never joined a tree.
func (m *Member) Closed() bool { return !m.open.Load() }

// In reports whether m joined t.
func (m *Member) In(t *Tree) bool { return m.tree == t }

// Use replaces the members that m uses, or fails and changes nothing.
func (m *Member) Use(uses ...*Member) error {
	m.tree.mu.Lock()
	defer m.tree.mu.Unlock()
	return m.use(uses)
}

func (m *Member) use(uses []*Member) error {
	if !m.tree.unsealed || m.Closed() || slices.ContainsFunc(uses, (*Member).Closed) {
		return ErrClosed
	}
	m.release()
	m.uses = uses
	for _, used := range uses {
		used.users++
	}
	return nil
}

func (m *Member) release() {
	for _, used := range m.uses {
		used.users--
	}
	m.uses = nil
}

// Hold makes Close refuse until the matching Release.
func (m *Member) Hold() error {
	m.tree.mu.Lock()
	defer m.tree.mu.Unlock()
	if m.Closed() {
		return ErrClosed
	}
	m.users++
	return nil
}

// Release undoes one Hold.
func (m *Member) Release() {
	m.tree.mu.Lock()
	defer m.tree.mu.Unlock()
	m.users--
}

// Close destroys m, unless it is closed or in use.
func (m *Member) Close() error {
	if m.Closed() {
		return ErrClosed
	}
	t := m.tree
	t.mu.Lock()
	switch {
	case !t.unsealed || m.Closed():
		t.mu.Unlock()
		return ErrClosed
	case m.users > 0:
		t.mu.Unlock()
		return ErrInUse
	}
	m.open.Store(false)
	t.busy.Add(1)
	t.mu.Unlock()
	defer t.busy.Done()
	return m.leave()
}

func (m *Member) leave() error {
	err := m.destroy()
	m.tree.mu.Lock()
	defer m.tree.mu.Unlock()
	m.release()
	delete(m.tree.open[m.name.Kind], m)
	return err
}

// Seal refuses every later Join and Close, and waits for those in progress. It
// fails if the tree is sealed already, or if more than limit members are open;
// a negative limit allows any number.
func (t *Tree) Seal(limit int) error {
	t.mu.Lock()
	open := t.building
	for _, members := range t.open {
		open += len(members)
	}
	switch {
	case !t.unsealed:
		t.mu.Unlock()
		return ErrClosed
	case limit >= 0 && open > limit:
		t.mu.Unlock()
		return ErrInUse
	}
	t.unsealed = false
	t.mu.Unlock()
	t.busy.Wait()
	return nil
}

// WhileOpen runs use unless the tree is sealed, and makes Seal wait for it.
func (t *Tree) WhileOpen(use func()) error {
	t.mu.Lock()
	if !t.unsealed {
		t.mu.Unlock()
		return ErrClosed
	}
	t.busy.Add(1)
	t.mu.Unlock()
	defer t.busy.Done()
	use()
	return nil
}

// Clear destroys every member of a sealed tree.
func (t *Tree) Clear() error {
	var errs []error
	var members []*Member
	t.mu.Lock()
	for kind := range kinds {
		members = slices.AppendSeq(members, maps.Keys(t.open[kind]))
	}
	t.mu.Unlock()
	// All count as closed from the start, so that none reports another's end.
	for _, m := range members {
		m.open.Store(false)
	}
	for _, m := range members {
		errs = append(errs, m.leave())
	}
	return errors.Join(errs...)
}

// Count returns how many members of a kind were ever made, and how many are open.
func (t *Tree) Count(kind Kind) (made, open uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.made[kind], uint64(len(t.open[kind]))
}
