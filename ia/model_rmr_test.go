package ia_test

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// rmr is an RMR with a region of its own, so that the region's Close shows whether a
// binding still holds it.
type rmr struct {
	*ia.RMR
	region *ia.LMR
	// The latest bind that was posted. Its attempt is nil if the RMR must be unbound.
	endpoint *endpoint
	attempt  *attempt
	// doubtful means that a bind was refused, perhaps after the former one was undone.
	doubtful bool
}

func (w *world) newRMR() {
	made, err := w.zone.NewRMR(ia.RMRConfig{Scope: pick(w, []dat.RMRScope{dat.ScopeEP, dat.ScopePZ})})
	w.ok(err)
	region, err := w.zone.Register(make([]byte, 8), dat.LocalAccess)
	w.ok(err)
	w.rmrs = append(w.rmrs, &rmr{RMR: made, region: region})
}

// bind binds, binds again or unbinds an RMR, on whichever endpoint.
func (w *world) bind(e *endpoint) {
	r, segment := pick(w, w.rmrs), dat.Segment{}
	if !w.chance(4) {
		segment = r.region.All()
	}
	w.cookies++
	w.log("bind %p to %d bytes, as %d on %p", r, segment.Length, w.cookies, e)
	_, err := e.PostBind(w.cookies, dat.CompletionDefault, r.RMR, segment, dat.RemoteRead)
	if !w.ok(err, dat.ErrInvalidState, dat.ErrInvalidHandle, dat.ErrInsufficientResources) {
		r.doubtful = r.doubtful || e.live()
		return
	}
	w.must(e.live() && !e.now.graceful, "a bind was taken outside the connected state")
	w.must(!w.binding(r) || r.endpoint == e, "a bind was taken while another endpoint's was outstanding")
	e.sends = append(e.sends, send{cookie: w.cookies, rmr: r})
	r.endpoint, r.attempt, r.doubtful = e, e.now, false
	if segment.Length == 0 {
		r.attempt = nil
	}
}

// binding reports whether a bind of r has yet to complete.
func (w *world) binding(r *rmr) bool {
	return slices.ContainsFunc(w.endpoints, func(e *endpoint) bool {
		return !e.closed && slices.ContainsFunc(e.sends, func(s send) bool { return s.rmr == r })
	})
}

func (w *world) closeRMR(*endpoint) {
	i := w.rand.IntN(len(w.rmrs))
	r := w.rmrs[i]
	w.log("close RMR %p", r)
	closed := w.ok(r.Close(), dat.ErrInvalidState)
	w.must(closed != w.binding(r), "an RMR can be closed exactly when its binds have completed")
	if closed {
		w.must(r.region.Close() == nil, "a closed RMR still held its region")
		w.rmrs = slices.Delete(w.rmrs, i, i+1)
		w.newRMR()
	}
}

func (w *world) checkBind(r *rmr, event dat.Event) {
	w.must(event.Number == dat.RMRBindCompletion && event.Source == dat.Handle(r.RMR), "a bind's completion names its RMR")
	if event.Err != nil {
		r.attempt = nil
	}
}

func (w *world) checkRMRs() {
	for _, r := range w.rmrs {
		param, err := r.Query()
		w.ok(err)
		bound := param.Segment.Length > 0
		switch {
		case r.attempt == nil:
			w.must(!bound, "an RMR is bound after an unbind, or after a bind that failed")
		case r.Scope() == dat.ScopeEP && (r.attempt.final != 0 || r.endpoint.closed):
			w.must(!bound, "an RMR outlived the connection that it served")
		case !r.doubtful && !r.endpoint.closed:
			w.must(bound, "an RMR lost its binding")
		}
		if bound {
			w.must(!w.ok(r.region.Close(), dat.ErrInvalidState), "a region closed under its RMR")
		}
	}
}
