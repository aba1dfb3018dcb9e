package ia_test

import (
	"context"
	"slices"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
)

// step takes one random step. The weights keep most schedules moving towards a
// live connection and out of it again.
func (w *world) step() {
	e := pick(w, w.endpoints)
	steps := []struct {
		weight int
		take   func(*endpoint)
	}{
		{30, w.answer}, {10, w.connect}, {10, w.post}, {10, w.complete}, {5, w.disconnect}, {4, w.reset},
		{7, w.strayEvent}, {2, w.duplicateEvent}, {2, w.failCall}, {1, w.closeEndpoint}, {4, w.passTime},
		{3, w.listen}, {6, w.arrive}, {7, w.respond}, {1, w.closeListener}, {1, w.deviceEvent},
		{6, w.bind}, {1, w.closeRMR},
	}
	total := 0
	for _, s := range steps {
		total += s.weight
	}
	n := w.rand.IntN(total)
	for _, s := range steps {
		n -= s.weight
		if n < 0 {
			s.take(e)
			return
		}
	}
}

func (w *world) endpointConfig() ep.Config {
	config := ep.Config{EVD: w.data, ConnectionEVD: w.control, MaxRecvs: 4, MaxRequests: 1 + w.rand.IntN(6)}
	if w.chance(4) {
		config.SRQ = w.srq
	}
	return config
}

func (w *world) newEndpoint() {
	made, err := ep.New(w.zone, w.endpointConfig())
	w.ok(err)
	e := &endpoint{EP: made}
	made.SetConsumerContext(e)
	w.endpoints = append(w.endpoints, e)
}

func (w *world) transport() (t dat.TransportOptions) {
	if w.chance(6) {
		t.Keepalive = time.Minute
	}
	return t
}

// begin follows a Connect or an Accept that succeeded.
func (w *world) begin(e *endpoint, a *attempt) {
	w.must(e.now == nil && !e.closed, "an attempt began on an endpoint that was not unconnected")
	a.waited = make(chan struct{})
	e.now, e.past = a, append(e.past, a)
	go func() {
		defer close(a.waited)
		_, _ = e.WaitTimewait(context.Background())
	}()
}

func (w *world) connect(e *endpoint) {
	options := ep.ConnectOptions{Timeout: pick(w, []time.Duration{0, time.Second, time.Minute}), MaxRedirects: 2, Transport: w.transport()}
	w.log("connect %p", e)
	before := len(w.dev.IDs())
	if w.ok(e.Connect(peer.Addr(), 7, options), dat.ErrInvalidState, dat.ErrInvalidHandle, dat.ErrInsufficientResources) {
		w.begin(e, &attempt{id: w.newIDSince(before)})
	}
}

func (w *world) newIDSince(count int) *scripted.ID {
	if ids := w.dev.IDs(); len(ids) > count {
		return ids[len(ids)-1]
	}
	return nil
}

func (w *world) post(e *endpoint) {
	w.cookies++
	refusals := []dat.Return{dat.ErrInvalidState, dat.ErrInvalidHandle, dat.ErrInsufficientResources}
	switch flags := pick(w, []dat.CompletionFlags{0, 0, dat.CompletionSuppress}); {
	case w.chance(5):
		w.log("post shared receive %d", w.cookies)
		if w.ok(w.srq.PostRecv(w.cookies, w.memory.All()), dat.ErrInsufficientResources) {
			w.shared[w.cookies] = true
		}
	case w.chance(3):
		w.log("post receive %d on %p", w.cookies, e)
		if w.ok(e.PostRecv(w.cookies, w.memory.All()), refusals...) {
			w.must(!e.closed && (e.now == nil || e.now.final == 0), "a receive was taken after the final event")
			e.recvs = append(e.recvs, w.cookies)
		}
	default:
		w.log("post send %d on %p, %v", w.cookies, e, flags)
		if w.ok(e.PostSend(w.cookies, flags, w.memory.All()), refusals...) {
			w.must(e.live() && !e.now.graceful, "a send was taken outside the connected state")
			e.sends = append(e.sends, send{cookie: w.cookies, suppressed: flags != 0})
		}
	}
}

func (e *endpoint) live() bool {
	return !e.closed && e.now != nil && e.now.established && e.now.final == 0
}

// complete ends some work, at any time after the request went out.
func (w *world) complete(e *endpoint) {
	if e.now == nil || e.now.id == nil || e.now.id.Record().QP == nil {
		return
	}
	qp, status := e.now.id.Record().QP, device.StatusSuccess
	if w.chance(10) {
		status = pick(w, []device.Status{device.StatusFlushed, device.StatusRetryExceeded, device.StatusRemoteAccess})
		e.now.disturbed = true
	}
	for range 1 + w.rand.IntN(3) {
		if w.chance(3) {
			w.log("complete a receive of %p: %v, %t", e, status, qp.CompleteRecv(status))
		} else {
			w.log("complete a send of %p: %v, %t", e, status, qp.CompleteSend(status))
		}
	}
}

func (w *world) disconnect(e *endpoint) {
	flags := pick(w, []dat.CloseFlags{dat.Abrupt, dat.Graceful, dat.Graceful})
	w.log("disconnect %p, %v", e, flags)
	if !w.ok(e.Disconnect(flags), dat.ErrInvalidState, dat.ErrInvalidHandle) {
		w.must(e.closed || e.now == nil, "Disconnect refused an attempt")
		return
	}
	if flags == dat.Graceful && e.now.established {
		e.now.graceful = true
		return
	}
	e.now.disturbed = true
	w.observe()
	w.must(e.now.final != 0, "an abrupt disconnect, or a cancel, waited for something")
}

func (w *world) reset(e *endpoint) {
	w.log("reset %p", e)
	if w.ok(e.Reset(), dat.ErrInvalidState, dat.ErrInvalidHandle) {
		w.must(e.now == nil || e.now.final != 0, "an endpoint was reset before its final event")
		e.now = nil
	}
}

func (w *world) closeEndpoint(e *endpoint) {
	if w.chance(2) && e.now != nil && e.now.id != nil {
		// What this raises is queued, or even on the EVD, when Close is called.
		w.raise(e.now, device.Event{Kind: pick(w, []device.EventKind{device.Established, device.Disconnected, device.Rejected})})
		w.complete(e)
		synctest.Wait()
	}
	w.log("close %p", e)
	start := time.Now()
	if w.ok(e.Close(), dat.ErrInvalidState, dat.ErrInvalidHandle) {
		w.must(time.Since(start) == 0, "Close waited")
		e.closed = true
		w.newEndpoint()
	}
}

// answer gives the answer that the attempt is waiting for.
func (w *world) answer(e *endpoint) {
	if len(e.past) == 0 {
		return
	}
	a := e.past[len(e.past)-1]
	if a.id == nil {
		return
	}
	var event device.Event
	switch last := a.id.Record().Last; {
	case last == scripted.ResolveAddr:
		event.Kind = device.AddrResolved
	case last == scripted.ResolveRoute:
		event.Kind = device.RouteResolved
	case last == scripted.Connect && !a.established && w.chance(6):
		event = device.Event{Kind: device.Rejected, Reason: device.RejectPortRedirect, RejectInfo: make([]byte, 16)}
	case last == scripted.Connect && !a.established && w.chance(10):
		event = device.Event{Kind: device.Rejected, Reason: device.RejectStale}
	case !a.established:
		event = device.Event{Kind: device.Established, ReadsOut: 1}
	case last == scripted.Disconnect && a.final == 0:
		event.Kind = device.Disconnected
	case last == scripted.Disconnect:
		event.Kind = device.TimewaitExit
	default:
		w.complete(e)
		return
	}
	w.raise(a, event)
}

func (w *world) raise(a *attempt, event device.Event) {
	if event.Kind != device.QPError {
		event.ID = a.id
	} else if qp := a.id.Record().QP; qp != nil {
		event.QP = qp
	} else {
		return
	}
	w.raised = append(w.raised, event)
	w.deliver(event)
}

// deliver raises event, and keeps the attempt that it is for up to date.
func (w *world) deliver(event device.Event) {
	w.log("raise %v (%v) on %p", event.Kind, event.Err, event.ID)
	var target *attempt
	for _, e := range w.endpoints {
		for _, a := range e.past {
			if a.id != nil && event.ID == device.ID(a.id) {
				target = a
			}
		}
	}
	if target != nil {
		target.exited = target.exited || event.Kind == device.TimewaitExit && target.final != 0
		target.disturbed = target.disturbed || (event.Kind == device.Disconnected || event.Kind == device.Rejected) && target.id.Record().Disconnects == 0
	}
	before := len(w.dev.IDs())
	w.dev.Raise(event)
	synctest.Wait()
	if event.Reason == device.RejectStale {
		w.awaitBackoff(target, before)
	}
	if hop := w.newIDSince(before); hop != nil {
		w.must(target != nil && !target.established && event.Kind == device.Rejected, "only a rejection may make another identifier")
		target.id = hop
	}
}

// awaitBackoff lets time pass until a stale request is tried again, so that the new
// identifier is known to be this attempt's.
func (w *world) awaitBackoff(a *attempt, ids int) {
	if a == nil || a.established || a.passive || a.id.Record().Last != scripted.Connect {
		return
	}
	for range 200 {
		if len(w.dev.IDs()) > ids || a.id.Record().Destroyed {
			return
		}
		time.Sleep(10 * time.Millisecond)
		synctest.Wait()
	}
	w.must(false, "a stale request was neither tried again nor ended")
}

func (w *world) strayEvent(e *endpoint) {
	event := pick(w, []device.Event{
		{Kind: device.AddrResolved}, {Kind: device.RouteResolved}, {Kind: device.Established},
		{Kind: device.AddrError, Err: syscall.ETIMEDOUT}, {Kind: device.AddrError, Err: syscall.ENODEV},
		{Kind: device.RouteError, Err: syscall.EBUSY}, {Kind: device.RouteError, Err: syscall.EINVAL},
		{Kind: device.Unreachable, Err: syscall.ETIMEDOUT}, {Kind: device.Unreachable},
		{Kind: device.ConnectError, Err: syscall.EPERM}, {Kind: device.CallFailed, Err: syscall.ECONNREFUSED},
		{Kind: device.Rejected, Reason: device.RejectNoListener}, {Kind: device.Rejected, Reason: device.RejectConsumer, PrivateData: []byte(applicationWord)},
		{Kind: device.Disconnected}, {Kind: device.Disconnected}, {Kind: device.TimewaitExit}, {Kind: device.TimewaitExit},
		{Kind: device.QPError, Err: syscall.EIO},
	})
	if len(w.requests) > 0 && w.chance(4) {
		w.raise(&attempt{id: pick(w, w.requests).id}, event)
	} else if len(e.past) > 0 {
		if a := pick(w, e.past); a.id != nil {
			w.raise(a, event)
		}
	}
}

func (w *world) duplicateEvent(*endpoint) {
	if len(w.raised) > 0 {
		w.deliver(pick(w, w.raised))
	}
}

func (w *world) failCall(*endpoint) {
	call := pick(w, []scripted.Call{
		scripted.CreateID, scripted.CreateQP, scripted.Listen, scripted.ResolveAddr, scripted.ResolveRoute, scripted.Connect,
		scripted.Accept, scripted.Reject, scripted.Disconnect, scripted.PostSend, scripted.PostRecv, scripted.PostBind,
	})
	w.log("fail the next %s", call)
	w.dev.FailNext(call, syscall.ENOMEM)
}

// maxStep is the most time that passes between two observations.
const maxStep = 40 * time.Second

func (w *world) passTime(*endpoint) {
	d := pick(w, []time.Duration{300 * time.Millisecond, 3 * time.Second, 6 * time.Second, maxStep})
	w.log("let %v pass", d)
	time.Sleep(d)
}

func (w *world) deviceEvent(*endpoint) {
	if !w.chance(3) {
		return
	}
	kind := pick(w, []device.EventKind{device.PortDown, device.PortDown, device.PortDown, device.DeviceRemoval, device.AddrChange})
	w.removed = w.removed || kind != device.PortDown
	for _, e := range w.endpoints {
		if e.now != nil {
			e.now.disturbed = true
		}
	}
	w.deliver(device.Event{Kind: kind})
	w.observe()
	for _, e := range w.endpoints {
		w.must(e.closed || e.now == nil || e.now.final != 0, "an attempt outlived its link or its device")
	}
}

func (w *world) listen(e *endpoint) {
	options := ia.ListenOptions{Backlog: 2}
	switch w.rand.IntN(4) {
	case 0:
		options.Reserved = e.EP
	case 1:
		options.Template = &ia.Template{Zone: w.zone, Config: w.endpointConfig()}
	}
	w.log("listen: %+v", options)
	before := len(w.dev.IDs())
	point, err := w.adapter.Listen(dat.AnyQualifier, w.control, options)
	if w.removed {
		w.must(err != nil, "a removed device took a listener")
	} else if w.ok(err, dat.ErrInvalidState, dat.ErrInvalidHandle, dat.ErrInsufficientResources) {
		l := &listener{ServicePoint: point, id: w.newIDSince(before)}
		point.SetConsumerContext(l)
		w.listeners = append(w.listeners, l)
	}
}

// arrive brings a request, perhaps for a listener that has closed.
func (w *world) arrive(*endpoint) {
	if len(w.listeners) > 0 {
		w.log("a request arrives as %p", pick(w, w.listeners).id.Request(w.nextPeer(), nil))
	}
}

func (w *world) closeListener(e *endpoint) {
	if len(w.listeners) == 0 {
		return
	}
	w.arrive(e)
	synctest.Wait()
	l := pick(w, w.listeners)
	w.log("close listener %p", l)
	w.must(w.ok(l.Close(), dat.ErrInvalidHandle) != l.closed, "a listener closes once")
	l.closed = true
}

// respond answers a request, perhaps for the second time.
func (w *world) respond(e *endpoint) {
	if len(w.requests) == 0 {
		return
	}
	r := w.requests[len(w.requests)-1-w.rand.IntN(min(2, len(w.requests)))]
	_, err := r.Query()
	pending := w.ok(err, dat.ErrInvalidHandle)
	switch choice := w.rand.IntN(8); choice {
	case 0:
		err = r.Reject([]byte("no"))
	case 1:
		err = r.Redirect(dat.Redirect{Qualifier: 9})
	case 2:
		err = r.Handoff(pick(w, w.listeners).Qualifier())
	default:
		if r.endpoint != nil {
			e = r.endpoint
		}
		if err = e.Accept(r.CR, ep.AcceptOptions{Transport: w.transport()}); err == nil {
			if !slices.Contains(w.endpoints, e) {
				w.endpoints = append(w.endpoints, e)
			}
			w.begin(e, &attempt{id: r.id, passive: true})
		}
	}
	w.log("answer %p, on %p if by accepting: %v", r.id, e, err)
	answered := w.ok(err, dat.ErrInvalidHandle, dat.ErrInvalidState, dat.ErrInvalidParameter, dat.ErrInsufficientResources)
	_, err = r.Query()
	w.must(pending || !answered, "a request was answered twice")
	w.must((err == nil) == (pending && !answered), "a request stays pending exactly until an answer succeeds")
}
