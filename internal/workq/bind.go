package workq

import (
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
)

// bindList holds, in order, what the ring's slots have no room for. Its lock is
// held from before a bind is posted until it is listed, since it may complete
// in between.
type bindList struct {
	mu      sync.Mutex
	pending []pendingBind
}

type pendingBind struct {
	place  uint32
	rmr    dat.RMR
	settle func(ok bool)
}

func (l *bindList) takeFirst() pendingBind {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.pending[0]
	l.pending[0] = pendingBind{}
	l.pending = l.pending[1:]
	return first
}

// spares returns how many places from tail on are the spare ones before binds.
func (l *bindList) spares(tail uint32) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) > 0 && l.pending[0].place == tail {
		return len(l.pending) - 1
	}
	return len(l.pending)
}

// Bind posts a bind of rmr. It takes two places, of which the first is spare, for the
// window to end its former binding with.
func (q *Requests) Bind(cookie dat.Cookie, flags dat.CompletionFlags, rmr dat.RMR, segment dat.Segment, privileges dat.Privileges) (dat.Remote, error) {
	window, ok := handle.Inner[memreg.Window](rmr)
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case !ok:
		return dat.Remote{}, daterr.Refuse(daterr.Caller, dat.ErrInvalidHandle, "the RMR is nil")
	case !q.accepting:
		return dat.Remote{}, q.refused()
	case flags > allFlags:
		return dat.Remote{}, unknownFlags(flags)
	case q.EVD.Streams()&dat.StreamRMRBind == 0:
		return dat.Remote{}, daterr.Refuse(daterr.Caller, dat.ErrInvalidHandle, "the request EVD must be made with %v", dat.StreamRMRBind)
	}
	if _, err := q.admit(1); err != nil {
		return dat.Remote{}, err
	}
	spare := q.head.Load()
	place := spare + 1
	*q.at(spare) = slot{Flags: hidden | suppressed | unsignalled}
	*q.at(place) = slot{Cookie: cookie, Op: dat.OpBind, Flags: flagTable[flags].slot | binding}
	request := memreg.BindRequest{
		Zone: q.zone, Binder: &q.link.Binder, Spare: q.tag.ID(spare), ID: q.tag.ID(place),
		// The RMR needs to hear how it went, so the device always signals.
		Flags:   flagTable[flags].device&device.SendFence | device.SendSignaled,
		Segment: segment, Privileges: privileges,
	}

	q.binds.mu.Lock()
	q.head.Store(place + 1)
	remote, settle, err := window.Bind(request)
	if err != nil {
		q.head.Store(spare)
	} else {
		q.unsignalled = 0
		q.binds.pending = append(q.binds.pending, pendingBind{place, rmr, settle})
	}
	q.binds.mu.Unlock()

	if !q.probe.watched {
		q.watch()
	}
	return remote, err
}

func (q *Requests) finishBind(s *slot, status dat.Status, out *eventq.Queue) {
	bind := q.binds.takeFirst()
	bind.settle(status == dat.StatusSuccess)
	endpoint := q.pair.endpoint
	event := dat.Event{Number: dat.RMRBindCompletion, EP: endpoint, Op: s.Op, Cookie: s.Cookie, Source: bind.rmr}
	switch {
	case q.pair.member.Closed():
	case status != dat.StatusSuccess:
		q.countFailure(status)
		event.Status, event.Err = status, status
		out.AddEvent(endpoint, event, true)
	case s.Flags&suppressed == 0:
		out.AddEvent(endpoint, event, s.Flags&quiet == 0)
	}
}
