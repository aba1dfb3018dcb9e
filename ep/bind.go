package ep

import (
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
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
	rmr    dat.RMR
	settle func(ok bool)
}

func (q *requestQueue) bind(op string, cookie dat.Cookie, flags dat.CompletionFlags, rmr dat.RMR, window memreg.Window, request memreg.BindRequest) (dat.Remote, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.refusal != nil:
		return dat.Remote{}, q.refused(op)
	case flags&^allFlags != 0:
		return dat.Remote{}, unknownFlags(op, flags)
	case q.home.Streams()&dat.StreamRMRBind == 0:
		return dat.Remote{}, daterr.Refuse(op, dat.ErrInvalidHandle, "the request EVD must be made with %v", dat.StreamRMRBind)
	case q.room(1) == 0:
		return dat.Remote{}, dat.ErrInsufficientResources
	}
	// The RMR needs to hear how it went, so the device always signals.
	head := q.head.Load()
	s := slot{cookie: cookie, op: dat.OpBind}
	unsignalled := q.unsignalled
	s.flags, request.Flags = q.signal(flags)
	s.flags, request.Flags, q.unsignalled = s.flags|signalled, request.Flags&device.SendFence|device.SendSignaled, 0
	*q.at(head), *q.at(head + 1) = slot{flags: hidden | suppressed}, s
	request.Zone, request.Binder = q.setup.zone, &q.link.Binder
	request.Spare, request.ID = q.tag.ID(head), q.tag.ID(head+1)

	q.binds.mu.Lock()
	q.head.Store(head + 2)
	remote, settle, err := window.Bind(op, request)
	if err != nil {
		q.head.Store(head)
		q.unsignalled = unsignalled
	} else {
		q.binds.pending = append(q.binds.pending, pendingBind{rmr, settle})
	}
	q.binds.mu.Unlock()

	if !q.probe.watched {
		q.watch()
	}
	return remote, err
}

func (q *requestQueue) finishBind(s *slot, status dat.Status, out *eventq.Queue) {
	q.binds.mu.Lock()
	bind := q.binds.pending[0]
	q.binds.pending = slices.Delete(q.binds.pending, 0, 1)
	q.binds.mu.Unlock()

	ok := status == dat.StatusSuccess
	bind.settle(ok)
	switch {
	case !ok:
		q.reportFailure(s, status, bind.rmr, out)
	case s.flags&suppressed == 0:
		*out.Add(s.flags&quiet == 0) = dat.Event{Number: dat.RMRBindCompletion, EP: q.ep, Op: s.op, Cookie: s.cookie, Source: bind.rmr}
	}
}
