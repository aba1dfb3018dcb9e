//go:build linux && cgo

package verbs

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// A server may count on a client's connections all being established before the client ends
// the first, as C's dtestcm does. So a disconnect waits for the acceptors' pauses that
// were under way when it came.

// pauses is an adapter's queue pairs whose Established is held back. Its lock is a leaf.
type pauses struct {
	mu      sync.Mutex
	paused  map[*siwQP]struct{}
	lastEnd time.Time
}

func (p *pauses) add(q *siwQP) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paused == nil {
		p.paused = map[*siwQP]struct{}{}
	}
	p.paused[q], p.lastEnd = struct{}{}, time.Now().Add(device.FirstFramePause)
}

func (p *pauses) remove(q *siwQP) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.paused, q)
}

// current returns them, and the time until all have run out.
func (p *pauses) current() ([]*siwQP, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.paused)), time.Until(p.lastEnd)
}

// raiseAfterPauses needs first.mu.
func (q *siwQP) raiseAfterPauses(event device.Event) {
	f := &q.first
	if f.late == nil && event.Kind == device.Disconnected && !f.ended {
		if earlier, left := q.owner.pauses.current(); len(earlier) > 0 {
			f.lateTimer = time.AfterFunc(left, func() { q.outlast(earlier) })
			f.late = []device.Event{event}
			return
		}
	}
	if f.late != nil {
		f.late = append(f.late, event)
		return
	}
	q.qp.raise(event)
}

// outlast ends those pauses itself, since their timers may not have run yet.
func (q *siwQP) outlast(earlier []*siwQP) {
	for _, other := range earlier {
		other.releaseEstablished()
	}
	q.first.mu.Lock()
	defer q.first.mu.Unlock()
	q.raiseLate()
}

// raiseLate needs first.mu.
func (q *siwQP) raiseLate() {
	f := &q.first
	if f.late == nil {
		return
	}
	f.lateTimer.Stop()
	for _, event := range f.late {
		q.qp.raise(event)
	}
	f.late = nil
	q.adapter.sources.wake()
}
