//go:build linux && cgo

package verbs

import (
	"container/list"
	"sync"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// A server may count on a client's connections all being established before the client ends
// the first, as C's dtestcm does. So a disconnect waits for the acceptors' pauses that
// were under way when it came.

// pauses is an adapter's queue pairs whose Established is held back. Its lock is a leaf.
type pauses struct {
	mu    sync.Mutex
	queue list.List // of pause, in the order of their ends
}

type pause struct {
	qp  *siwQP
	end time.Time
}

// add returns the place to give to remove.
func (p *pauses) add(q *siwQP) *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.PushBack(pause{q, time.Now().Add(device.FirstFramePause)})
}

func (p *pauses) remove(place *list.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.Remove(place)
}

// span returns the pauses that end first and last, or zero ones if there is none.
func (p *pauses) span() (first, last pause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue.Len() == 0 {
		return pause{}, pause{}
	}
	return p.queue.Front().Value.(pause), p.queue.Back().Value.(pause)
}

// endUntil ends the pauses that are due by then, since their own timers may not have run yet.
func (p *pauses) endUntil(then time.Time) {
	for first, _ := p.span(); first.qp != nil && !first.end.After(then); first, _ = p.span() {
		first.qp.releaseEstablished()
	}
}

// raiseAfterPauses needs first.mu.
func (q *siwQP) raiseAfterPauses(event device.Event) {
	f := &q.first
	if f.lateTimer == nil && event.Kind == device.Disconnected && !f.ended {
		if _, last := q.owner.pauses.span(); last.qp != nil {
			f.lateTimer = time.AfterFunc(time.Until(last.end), func() { q.outlast(last.end) })
		}
	}
	if f.lateTimer == nil {
		q.qp.raise(event)
		return
	}
	f.late = append(f.late, event)
}

func (q *siwQP) outlast(end time.Time) {
	q.owner.pauses.endUntil(end)
	q.first.mu.Lock()
	defer q.first.mu.Unlock()
	q.raiseLate()
}

// raiseLate needs first.mu.
func (q *siwQP) raiseLate() {
	f := &q.first
	if f.lateTimer == nil {
		return
	}
	f.lateTimer.Stop()
	for _, event := range f.late {
		q.qp.raise(event)
	}
	f.late, f.lateTimer = nil, nil
	q.adapter.sources.wake()
}
