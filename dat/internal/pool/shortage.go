package pool

import (
	"context"
	"errors"
	"time"

	"github.com/udapl/udapl/dat"
)

// When memory runs out, as under a locked-memory limit, connections give up the large
// buffers that only make them faster, so that there is room for more connections.
const (
	// growthPause follows a failure to grow, so that each message does not try again.
	growthPause = 250 * time.Millisecond
	// reclaimWait is how long connections get to give their large buffers back.
	reclaimWait = 3 * time.Second
	// rationTime is how long they then do without.
	rationTime = 10 * time.Second
)

// shortage is guarded by its pool's lock.
type shortage struct {
	pausedUntil   time.Time
	rationedUntil time.Time // zero in the usual case, which then needs no clock
	reclaimUntil  time.Time
	released      chan struct{} // closed at the next release; nil if nobody waits
}

func (s *shortage) waiting() bool { return s.released != nil }

func (s *shortage) announceRelease() {
	if s.released != nil {
		close(s.released)
		s.released = nil
	}
}

func (s *shortage) rationed() bool {
	if !s.rationedUntil.IsZero() && time.Now().After(s.rationedUntil) {
		s.rationedUntil = time.Time{}
	}
	return !s.rationedUntil.IsZero()
}

// Rationed reports whether large buffers should be freed as soon as possible.
func (p *Pool) Rationed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shortage.rationed()
}

// Borrow is for a caller that can make do with less. It returns a buffer of the
// largest class from most down to least that can be spared, or else nil.
func (p *Pool) Borrow(most, least Class) *Buffer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shortage.rationed() {
		most = min(most, Size1K)
	}
	for class := most + 1; class > least; {
		class--
		if len(p.available[class]) == 0 && time.Now().Before(p.shortage.pausedUntil) {
			continue
		}
		if b, err := p.get(class); err == nil {
			return b
		}
		p.shortage.pausedUntil = time.Now().Add(growthPause)
	}
	return nil
}

// Insist calls allocate, which maps or registers memory that its caller cannot do
// without. If that fails for lack of memory, it rations the pool's large buffers, and
// tries again as they come back.
func (p *Pool) Insist(ctx context.Context, allocate func() error) error {
	err := allocate()
	for errors.Is(err, dat.ErrInsufficientResources) {
		released, patience := p.reclaim()
		err = allocate()
		if err == nil || released == nil {
			break
		}
		select {
		case <-released:
		case <-time.After(patience):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// reclaim releases what it can now. If more may follow, it returns a channel that
// tells of it, and how long that is worth waiting for.
func (p *Pool) reclaim() (released <-chan struct{}, patience time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.shortage
	if !s.rationed() {
		s.reclaimUntil = time.Now().Add(reclaimWait)
	}
	s.rationedUntil = time.Now().Add(rationTime)
	p.releaseEmpty()
	patience = time.Until(s.reclaimUntil)
	if patience <= 0 || !p.hasLargeSlab() {
		return nil, 0
	}
	if s.released == nil {
		s.released = make(chan struct{})
	}
	return s.released, patience
}

func (p *Pool) hasLargeSlab() bool {
	for _, class := range p.slabs {
		if class > Size1K {
			return true
		}
	}
	return false
}
