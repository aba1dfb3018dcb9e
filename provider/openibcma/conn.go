package openibcma

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// conn is one end of one attempt: an [spi.Conn]. What it does is in table.go.
type conn struct {
	m      *manager
	serial uint64 // tells connections apart in the trace
	inbox  inbox

	// mu is its owner's lock, and guards the rest. It is the manager's passive lock while
	// a request is unanswered, and an endpoint's from then on.
	mu atomic.Pointer[sync.Mutex]

	owner         spi.Owner
	phase         phase // changes only in enter
	timers        [timerCount]*time.Timer
	postponed     *input
	id            device.ID // id and qp change only in manager.route
	qp            device.QP
	terms         spi.Terms
	local, remote netip.AddrPort

	dial      dialState
	keepalive keepaliveState
	ending    endingState
}

func (m *manager) newConn(mu *sync.Mutex) *conn {
	c := &conn{m: m, phase: idle}
	c.mu.Store(mu)
	m.add(c)
	return c
}

func (m *manager) NewConn(owner spi.Owner) spi.Conn {
	c := m.newConn(owner.Mutex())
	c.owner = owner
	return c
}

func (c *conn) Connect(to netip.AddrPort, terms spi.Terms, redirects spi.RedirectPolicy) {
	c.setTerms(terms)
	c.remote, c.dial.policy = to, redirects
	c.step(happened(connectCall, nil))
}

func (c *conn) Accept(terms spi.Terms) {
	offered := c.terms
	c.setTerms(terms)
	c.terms.ReadsIn = min(terms.ReadsIn, offered.ReadsIn)
	c.terms.ReadsOut = min(terms.ReadsOut, offered.ReadsOut)
	c.step(happened(acceptCall, nil))
}

func (c *conn) setTerms(terms spi.Terms) {
	c.terms = terms
	c.terms.TOS = cmp.Or(terms.TOS, c.m.config.TOS)
	if terms.TolerateStalls && c.m.attr.Caps.Has(device.CapWatchesPeer) {
		c.terms.Keepalive = 0 // a probe would take a paused peer for dead
	}
}

func (c *conn) Disconnect(flags dat.CloseFlags) {
	if flags == dat.Graceful {
		c.step(happened(gracefulCall, nil))
	} else {
		c.step(happened(abruptCall, nil))
	}
}

func (c *conn) Close() {
	c.step(happened(abruptCall, nil))
	c.step(happened(closeCall, nil))
}

func (c *conn) Addrs() (local, remote netip.AddrPort) { return c.local, c.remote }

// step runs an input through the table, and then each input that follows from it.
func (c *conn) step(in *input) {
	for in != nil {
		r := c.match(in)
		if r == nil {
			c.m.log.Error("a connection got an impossible input", "conn", c.serial, "phase", c.phase.String(), "input", in.kind.String())
			break
		}
		in.event, in.number = r.event, datEvent(c.phase, r.event)
		c.enter(cmp.Or(r.next, c.phase), in)
		in = r.do(c, in)
	}
	c.startTimers()
}

func (c *conn) match(in *input) *row {
	for i := range c.m.table {
		r := &c.m.table[i]
		if c.phase.is(r.in) && in.kind.is(r.on) && r.when(c, in) {
			return r
		}
	}
	return nil
}

// enter is the one place where the phase changes.
func (c *conn) enter(next phase, in *input) {
	if c.m.log.Enabled(context.Background(), slog.LevelDebug) {
		c.trace(next, in)
	}
	c.phase = next
	for id := range timerCount {
		if !next.is(timers[id].livesIn) {
			c.stopTimer(id)
		}
	}
}

// trace logs a step, unless it is only the routine of completions or of a Close.
func (c *conn) trace(next phase, in *input) {
	const routine = review | workCompleted | abruptCall | closeCall
	if next == c.phase && in.kind.is(routine) {
		return
	}
	attrs := []slog.Attr{
		slog.Uint64("conn", c.serial),
		slog.String("input", in.kind.String()),
		slog.String("from", c.phase.String()),
		slog.String("to", next.String()),
		slog.String("remote", c.remote.String()),
	}
	if c.local.IsValid() {
		attrs = append(attrs, slog.String("local", c.local.String()))
	}
	if in.event != none {
		attrs = append(attrs, slog.String("event", in.event.String()))
	}
	if in.Reason != 0 {
		attrs = append(attrs, slog.Int("reason", int(in.Reason)))
	}
	// A timer's cause is ready at each expiry, but is true only if it ends the connection.
	if in.Err != nil && (in.timer == nil || in.event != none) {
		attrs = append(attrs, slog.String("error", in.Err.Error()))
	}
	c.m.log.LogAttrs(context.Background(), slog.LevelDebug, "connection", attrs...)
}
