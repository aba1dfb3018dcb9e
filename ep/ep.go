// Package ep has DAT's endpoints and shared receive queues.
//
// An [EP] is one end of a reliable connection, with a queue for receives and a
// queue for requests: sends, RDMA writes and reads, atomics and binds. No call
// on it waits for the peer. [EP.Connect] and [EP.Accept] start an attempt, posts
// start operations, and every outcome is an event on one of the endpoint's EVDs.
//
// Each attempt ends in exactly one final event ([dat.EventNumber.Final]), unless
// the endpoint is closed first. Each operation that asked for a completion gets
// exactly one before that, in the order in which its queue took them.
//
// An [SRQ] is one pool of receives for many endpoints.
package ep

import (
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/reservation"
	"github.com/udapl/udapl/internal/workq"
)

type node = handle.Node

// EP is an endpoint. As a [dat.Handle] it has a consumer context. Its states are drawn at [dat.EPState].
type EP struct {
	node
	member  handle.Member
	adapter *iacore.Adapter

	// mu decides everything about the connection, for the provider too. Posts and
	// completions do not take it.
	mu          sync.Mutex
	state       dat.EPState
	reservation *reservation.Reservation // overrides StateUnconnected while it lasts
	setup       *setup
	latest      *attempt   // nil before the first
	unreleased  []*attempt // the live one, and those in timewait
	connects    uint64
	disconnects uint64

	queues workq.Pair
}

// New makes an unconnected endpoint in zone. Receives may be posted at once.
func New(zone dat.PZ, config Config) (*EP, error) {
	const op = "ep.New"
	s, err := newSetup(op, zone, config)
	if err != nil {
		return nil, err
	}
	e := &EP{adapter: s.zone.Adapter, setup: s}
	e.queues.Init(e, &e.member, s.queues())
	handle.SetInner(e, (*endpoint)(e))
	if err := e.adapter.Tree.Join(e, &e.member, handle.EP, func() error { return nil }, e.destroy, s.uses...); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return e, nil
}

// Of returns the endpoint of an event, or nil if it has none.
func Of(event dat.Event) *EP {
	e, _ := event.EP.(*EP)
	return e
}

// Close ends any connection abruptly and frees the endpoint, without waiting for
// the peer or for timewait. The endpoint's queued events are removed, none comes
// later, and all posted memory is the caller's again. It fails with
// [dat.ErrInvalidState] while a service point or a request holds the endpoint.
func (e *EP) Close() error { return daterr.Wrap("ep.Close", e.member.Close()) }

func (e *EP) destroy() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, a := range slices.Clone(e.unreleased) {
		a.conn.Close()
	}
	e.queues.Refuse(handle.ErrClosed)
	for _, d := range e.setup.dispatchers() {
		if e.adapter.KeepPending {
			d.Disown(e)
		} else {
			e.queues.Purge(d)
		}
	}
	return nil
}

// Modify replaces the endpoint's zone and settings; start from [EP.Query]. It is
// allowed until an attempt begins, and after [EP.Reset]. Posted receives stay, so
// while there are any the zone and SRQ must too, and they must still fit. The
// endpoint's events are removed from an EVD that it leaves. If Modify fails,
// nothing has changed.
func (e *EP) Modify(zone dat.PZ, config Config) error {
	const op = "ep.Modify"
	s, err := newSetup(op, zone, config)
	if err != nil {
		return err
	}
	if s.zone.Adapter != e.adapter {
		return daterr.Refuse(op, dat.ErrInvalidHandle, "the zone belongs to another adapter")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expect(op, dat.StateUnconnected, dat.StateReserved, dat.StatePassivePending, dat.StateTentativePending); err != nil {
		return err
	}
	err = e.queues.Reconfigure(s.queues(), func() error { return e.member.Use(s.uses...) })
	if err != nil {
		return daterr.Wrap(op, err)
	}
	for _, d := range e.setup.dispatchers() {
		if !slices.Contains(s.dispatchers(), d) {
			e.queues.Purge(d) // Close could not find them there
		}
	}
	e.setup = s
	return nil
}

// Reset makes a disconnected endpoint unconnected, ready for another attempt,
// which gets a queue pair of its own. It does not wait for timewait.
func (e *EP) Reset() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expect("ep.Reset", dat.StateDisconnected, dat.StateUnconnected); err != nil {
		return err
	}
	e.state = dat.StateUnconnected
	e.queues.Reset()
	return nil
}

// State returns the endpoint's state, which is [dat.StateDisconnected] once it is
// closed. The state changes just before the event that reports the change.
func (e *EP) State() dat.EPState {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.currentState()
}

func (e *EP) currentState() dat.EPState {
	switch {
	case e.member.Closed():
		return dat.StateDisconnected
	case e.state == dat.StateUnconnected:
		return e.reservation.State()
	}
	return e.state
}

// expect refuses op unless the endpoint is open and in one of the states.
func (e *EP) expect(op string, states ...dat.EPState) error {
	state := e.currentState()
	switch {
	case e.member.Closed():
		return daterr.Closed(op)
	case slices.Contains(states, state):
		return nil
	case state == dat.StateDisconnected:
		return daterr.Refuse(op, dat.ErrInvalidState, "the endpoint is in %v; call Reset to use it again", state)
	}
	return daterr.Refuse(op, dat.ErrInvalidState, "the endpoint is in %v", state)
}

// endpoint is the side of an EP that service points see.
type endpoint EP

func (inner *endpoint) Reserve(op string, adapter *iacore.Adapter, state dat.EPState) (*reservation.Reservation, error) {
	e := (*EP)(inner)
	if adapter != e.adapter {
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the endpoint belongs to another adapter")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expect(op, dat.StateUnconnected); err != nil {
		return nil, err
	}
	reserved, err := reservation.New(&e.member, state)
	e.reservation = reserved
	return reserved, daterr.Wrap(op, err)
}
