package ia_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/device/scripted"
)

// timewaitLimit is when the provider stops expecting TIMEWAIT_EXIT.
const timewaitLimit = 90 * time.Second

// nextPeer gives each request a port that is its identifier's index.
func (w *world) nextPeer() netip.AddrPort {
	return netip.AddrPortFrom(peer.Addr(), uint16(len(w.dev.IDs())))
}

// observe lets everything run, takes the events, and checks the rules.
func (w *world) observe() {
	synctest.Wait()
	var events []dat.Event
	// Taking a completion can uncover a fault, which has events of its own.
	for before := -1; before < len(events); {
		events = takeAll(takeAll(events, w.control), w.data)
		synctest.Wait()
		before = len(events)
		events = takeAll(takeAll(events, w.control), w.data)
	}
	if w.control != w.data {
		// Two EVDs show no order between them, but Established is posted first and the
		// final event last.
		rank := func(e dat.Event) int {
			switch {
			case e.Number == dat.Established:
				return 0
			case e.Number.Final():
				return 2
			}
			return 1
		}
		slices.SortStableFunc(events, func(a, b dat.Event) int { return rank(a) - rank(b) })
	}
	for _, event := range events {
		w.log("    %v, cookie %d: %v", event.Number, event.Cookie, event.Err)
		w.seen[event.Number]++
		w.checkEvent(event)
	}
	for _, event := range takeAll(nil, w.adapter.AsyncEVD()) {
		w.must(event.EP == nil || !modelOf(event.EP).closed, "an asynchronous event came after Close")
	}
	for _, e := range w.endpoints {
		for _, a := range e.past {
			w.checkTimewait(e, a)
		}
	}
	w.checkRMRs()
	w.ok(w.dev.Breaches())
	w.must(!strings.Contains(w.errors.String(), "impossible"), "a connection got an input that its table calls impossible")
}

func takeAll(events []dat.Event, from *evd.EVD) []dat.Event {
	for {
		event, err := from.Dequeue()
		if err != nil {
			return events
		}
		events = append(events, event)
	}
}

func modelOf(h dat.EP) *endpoint { return h.ConsumerContext().(*endpoint) }

func (w *world) checkEvent(event dat.Event) {
	if l, ok := sourceListener(event); ok {
		w.must(!l.closed, "a service point's event came after Close")
		if event.Number == dat.ConnectionRequest {
			w.noteRequest(event)
		}
		return
	}
	if event.Source == dat.Handle(w.srq) {
		w.must(w.shared[event.Cookie], "a shared receive completed twice")
		delete(w.shared, event.Cookie)
		if event.EP == nil {
			return
		}
	}
	e := modelOf(event.EP)
	a := e.now
	w.must(!e.closed, "an event came after Close")
	w.must(a != nil && a.final == 0, "an event came after the final one")
	switch {
	case event.Number == dat.Established:
		w.must(!a.established, "Established came twice")
		a.established = true
	case event.Number.Final():
		w.checkFinal(e, event)
	default:
		w.must(a.established || event.Err != nil, "a completion came before Established")
		if event.Source != dat.Handle(w.srq) {
			w.checkCompletion(e, event)
		}
	}
}

func sourceListener(event dat.Event) (l *listener, ok bool) {
	if event.Source != nil {
		l, ok = event.Source.ConsumerContext().(*listener)
	}
	return l, ok
}

func (w *world) noteRequest(event dat.Event) {
	param, err := event.CR.Query()
	w.ok(err)
	r := request{CR: event.CR, id: w.dev.IDs()[param.Remote.Port()]}
	if event.EP != nil {
		if event.EP.ConsumerContext() == nil {
			event.EP.SetConsumerContext(&endpoint{EP: ep.Of(event)})
		}
		r.endpoint = modelOf(event.EP)
	}
	w.requests = append(w.requests, r)
}

func (w *world) checkCompletion(e *endpoint, event dat.Event) {
	if event.Op == dat.OpRecv {
		w.must(len(e.recvs) > 0 && e.recvs[0] == event.Cookie, "receives complete once, in order")
		e.recvs = e.recvs[1:]
		return
	}
	for len(e.sends) > 0 && e.sends[0].suppressed && e.sends[0].cookie != event.Cookie {
		e.sends = e.sends[1:]
	}
	w.must(len(e.sends) > 0 && e.sends[0].cookie == event.Cookie, "requests complete once, in order")
	w.must(!e.sends[0].suppressed || event.Err != nil, "a suppressed request reported its success")
	if r := e.sends[0].rmr; r != nil {
		w.checkBind(r, event)
	}
	e.sends = e.sends[1:]
}

func (w *world) checkFinal(e *endpoint, event dat.Event) {
	a := e.now
	a.final, a.endedAt = event.Number, time.Now()
	allowed := []dat.EventNumber{dat.Disconnected, dat.Broken, dat.PeerRejected, dat.NonPeerRejected, dat.TimedOut, dat.Unreachable}
	switch {
	case a.established:
		allowed = allowed[:2]
	case a.passive:
		allowed = []dat.EventNumber{dat.Disconnected, dat.AcceptCompletionError}
	}
	w.must(slices.Contains(allowed, event.Number), "the final event does not fit the phase")
	w.must(event.Err != nil || event.Number == dat.Disconnected, "a failure has no cause")
	w.must(e.State() == dat.StateDisconnected, "the state disagrees with the final event")
	w.must(len(e.recvs) == 0, "a receive had no completion before the final event")
	w.must(!slices.ContainsFunc(e.sends, func(s send) bool { return !s.suppressed }), "a request had no completion before the final event")
	e.sends = nil
	if event.Number == dat.Disconnected && a.graceful && !a.disturbed {
		w.must(a.id.Record().SendsAtDisconnect == 0, "a graceful disconnect overtook a posted send")
	}
}

func (a *attempt) over() bool {
	select {
	case <-a.waited:
		return true
	default:
		return false
	}
}

// checkTimewait holds WaitTimewait and the identifier's life to the same rule.
func (w *world) checkTimewait(e *endpoint, a *attempt) {
	w.must(a.id == nil || a.id.Record().Destroyed == a.over(), "the identifier lives exactly until timewait ends")
	switch {
	case e.closed:
		w.must(a.over(), "Close left an attempt unreleased")
	case a.final == 0:
		w.must(!a.over(), "timewait ended before the connection did")
	case a.exited || !a.established || !w.timewait || w.removed:
		w.must(a.over(), "timewait outlasted its end")
	case time.Since(a.endedAt) < timewaitLimit-maxStep:
		w.must(!a.over() || w.fellSilent, "timewait ended with no TIMEWAIT_EXIT")
	}
}

// checkSettled follows a long silence, which only a connection left alone outlasts.
func (w *world) checkSettled() {
	for _, e := range w.endpoints {
		if a := e.now; a != nil && !e.closed {
			w.must(a.final != 0 || a.established && !a.graceful, "an attempt, or a disconnect, never ended")
			w.must(a.final == 0 || a.over(), "timewait never ended")
		}
	}
	// A request that is not pending has been handed off, claimed or destroyed.
	kept := make(map[*scripted.ID]bool)
	for _, r := range w.requests {
		_, err := r.Query()
		kept[r.id] = kept[r.id] || err == nil
	}
	for _, l := range w.listeners {
		kept[l.id] = !l.closed && !w.removed
	}
	for _, e := range w.endpoints {
		if e.live() {
			kept[e.now.id] = true
		}
	}
	for _, id := range w.dev.IDs() {
		w.must(id.Record().Destroyed != kept[id], "an identifier lives exactly as long as it has a use")
	}
}

func (w *world) checkReleased() {
	w.ok(w.dev.Breaches())
	for _, e := range w.endpoints {
		for _, a := range e.past {
			w.must(a.over(), "the adapter's close left an attempt unreleased")
		}
	}
}
