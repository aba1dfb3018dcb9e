package openibcma

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// phase is where a connection stands. Each is a bit, so that the event map can
// name several.
//
//	resolvingAddr ─► resolvingRoute ─► connecting ─┐  (a redirect starts again)
//	                 pending ────────► accepting ──┴► connected ─► draining ─► disconnecting
//
// The last three end in timewait, if the device has one. Everything ends in released.
type phase uint16

const (
	resolvingAddr phase = 1 << iota
	resolvingRoute
	connecting
	pending // a request that no endpoint has claimed
	accepting
	connected
	draining      // posted requests go before the disconnect request
	disconnecting // the peer's answer comes before the error state
	timewait
	released
	listening // a listener's only phase

	resolving = resolvingAddr | resolvingRoute
	active    = resolving | connecting
	live      = connected | draining | disconnecting
)

// conn is one end of one attempt: an [spi.Conn].
//
// It has no lock of its own. Its owner's decides everything: the manager's passive
// lock while it is pending, and an endpoint's from then on. API calls, events and
// timers all come to step under that lock.
type conn struct {
	m         *manager
	mu        atomic.Pointer[sync.Mutex]
	reviewDue atomic.Bool

	owner spi.Owner
	phase phase
	id    device.ID // id and qp change only in manager.route
	qp    device.QP
	terms spi.Terms

	local, remote netip.AddrPort
	deadline      alarm // for the phase
	tick          alarm // for a pause, a keepalive, or an unexplained flush

	dial    dialing
	request *request // while pending
	// early is what came too soon to be acted on: the end of a request that was
	// still pending, or a fault of a queue pair that was not yet established.
	early *input

	notified    bool // the CM knows that data has come
	suspect     bool // work was flushed, and no event has said why
	answerDue   bool // the peer asked to disconnect while this side was draining
	outstanding int  // requests left, when last counted while draining
}

func (m *manager) newConn(p phase, mu *sync.Mutex) *conn {
	c := &conn{m: m, phase: p}
	c.mu.Store(mu)
	m.add(c)
	return c
}

// lock takes the lock of whoever owns c by the time that it is had.
func (c *conn) lock() *sync.Mutex {
	for {
		mu := c.mu.Load()
		mu.Lock()
		if c.mu.Load() == mu {
			return mu
		}
		mu.Unlock()
	}
}

func (c *conn) Addrs() (local, remote netip.AddrPort) { return c.local, c.remote }

// deliver steps c with a device's event, unless that is for an identifier or a
// queue pair that c has let go of since it was looked up.
func (c *conn) deliver(event device.Event) {
	defer c.lock().Unlock()
	wholeDevice := event.Kind == device.PortDown || event.Kind == device.DeviceRemoval
	if wholeDevice || event.ID != nil && event.ID == c.id || event.QP != nil && event.QP == c.qp {
		c.step(input{Event: event})
	}
}

// step is the one place that advances a connection.
func (c *conn) step(in input) {
	switch {
	case c.phase == released:
		return
	case c.phase == pending:
		if c.early == nil && in.Kind != device.Established && in.Kind != device.PortDown && lookup(accepting, &in) != nil {
			c.early = &in
		}
		return
	case c.phase == timewait:
		c.stepTimewait(&in)
		return
	case c.phase&(active|accepting) != 0 && in.Kind == device.QPError:
		// A rejection can stop the queue pair too, so the CM has the last word.
		c.early = cmp.Or(c.early, &in)
		return
	case c.phase&active != 0 && c.stepDial(&in):
		return
	case c.phase == accepting && in.Kind == device.Disconnected && c.owner.Health().EarlyData:
		// The peer's last handshake message was lost, but its data was not.
		c.step(happened(device.Established, nil))
		c.step(in)
		return
	case c.phase == draining && in.Kind == device.Disconnected && c.m.attr.Caps.Has(device.CapLateAnswer):
		// Both sides are disconnecting, and the peer receives until it is answered.
		if !c.answerDue {
			c.answerDue, c.outstanding = true, 0
			c.review()
		}
		return
	}
	r := lookup(c.phase, &in)
	if r != nil && r.event == EventDisconnected && c.phase&live != 0 {
		// A fault that only the CQ has seen is the true cause. But a peer that has
		// disconnected may well stop acknowledging.
		if fault := c.owner.Health().Fault; fault != nil && (!c.answerDue || !errors.Is(fault, dat.StatusTransport)) {
			in = happened(transportFault, fault)
			r = lookup(c.phase, &in)
		}
	}
	switch {
	case r == nil:
		c.m.log.Debug("dropped an event outside its phase", "event", in.Kind, "remote", c.remote)
	case r.number == dat.Established:
		c.establish(&in)
	default:
		c.end(r, &in)
	}
}

// start gives an attempt its terms and its one deadline.
func (c *conn) start(terms spi.Terms) {
	c.terms = terms
	c.terms.TOS = cmp.Or(terms.TOS, c.m.config.TOS)
	if terms.Timeout > 0 {
		c.deadline.set(c, terms.Timeout, func() {
			c.step(happened(deadlinePassed, fmt.Errorf("no answer within %v: %w", terms.Timeout, os.ErrDeadlineExceeded)))
		})
	}
}

func (c *conn) establish(in *input) {
	var privateData []byte
	dialled := c.phase == connecting
	if dialled {
		privateData = in.PrivateData
		c.terms.ReadsOut = min(c.terms.ReadsOut, in.ReadsOut)
		c.local = cmp.Or(c.id.LocalAddr(), c.local)
	}
	c.phase, c.terms.PrivateData = connected, nil
	c.deadline.stop()
	c.tick.stop()
	c.m.log.Debug("established", "local", c.local, "remote", c.remote)
	c.owner.Established(privateData, int(c.terms.ReadsOut))
	c.scheduleKeepalive()
	if early := c.early; early != nil {
		c.early = nil
		c.step(*early)
	}
}

// end reports the final event. The peer is told before the queue pair stops.
func (c *conn) end(r *row, in *input) {
	wasLive := c.phase&live != 0
	c.phase = timewait
	c.deadline.stop()
	c.tick.stop()
	if wasLive {
		// This asks, or answers. It is right to repeat it: on soft RoCE, requests
		// that cross get no TIMEWAIT_EXIT otherwise.
		c.m.note("disconnecting", c.id.Disconnect())
	} else {
		c.dropID()
	}
	c.m.route(c, c.id, nil)

	final := dat.Event{Number: r.number}
	if r.event != EventDisconnected {
		cause := c.explain(r, in)
		c.m.log.Info("connection failed", "error", cause)
		if final.Err = cause; in.Kind == device.QPError {
			c.owner.Faulted(cause)
		}
	}
	if r.event == EventRejectedWithData {
		final.PrivateData = in.PrivateData[wordSize:]
	}
	c.owner.Ended(final)

	if wasLive && c.m.attr.Caps.Has(device.CapTimewait) && in.Kind != device.DeviceRemoval {
		c.deadline.set(c, timewaitLimit, c.release)
	} else {
		c.release()
	}
}

func (c *conn) explain(r *row, in *input) *Cause {
	if in.Err == nil && c.early != nil {
		in.Err = c.early.Err
	}
	cause := newCause(r, in, c.remote)
	if in.Kind == redirectRefused {
		cause.Redirect = c.dial.redirect
		if rejection := c.dial.rejection; rejection != nil {
			cause.CMEvent, cause.Reason = rejection.Kind.String(), RejectReason(rejection.Reason)
		}
	}
	return cause
}

func (c *conn) dropID() {
	if id := c.id; id != nil {
		c.m.route(c, nil, c.qp)
		c.m.note("destroying a CM identifier", id.Destroy())
	}
}

// release is the end of every path, and the phase lets it run only once.
func (c *conn) release() {
	if c.phase == released {
		return
	}
	c.phase = released
	c.deadline.stop()
	c.dropID()
	c.m.forget(c)
	if c.owner != nil {
		c.owner.Released()
	}
}

func (c *conn) Close() {
	c.step(happened(disconnectDone, nil))
	c.release()
}

// alarm is a timer that runs under the connection's lock, and never once stopped.
type alarm struct{ timer *time.Timer }

func (a *alarm) set(c *conn, after time.Duration, ring func()) {
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		defer c.lock().Unlock()
		if a.timer == timer {
			a.timer = nil
			ring()
		}
	})
	a.timer = timer
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
