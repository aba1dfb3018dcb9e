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
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/reservation"
	"github.com/udapl/udapl/internal/spi"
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
	marks       []mark
	watermarked bool // it has ever had a soft watermark
	connects    uint64
	disconnects uint64

	requests requestQueue
	recvs    recvQueue
}

// New makes an unconnected endpoint in zone. Receives may be posted at once.
func New(zone dat.PZ, config Config) (*EP, error) {
	const op = "ep.New"
	s, err := newSetup(op, zone, config)
	if err != nil {
		return nil, err
	}
	e := &EP{adapter: s.zone.Adapter}
	e.requests.ep, e.recvs.ep = e, e
	e.requests.refusal = errNotConnected
	e.apply(s)
	handle.SetInner(e, (*endpoint)(e))
	if err := e.adapter.Tree.Join(&e.member, handle.EP, func() error { return nil }, e.destroy, s.uses...); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return e, nil
}

// Of returns the endpoint of an event, or nil if it has none.
func Of(event dat.Event) *EP {
	e, _ := event.EP.(*EP)
	return e
}

// apply needs both queues' locks, once others can see e.
func (e *EP) apply(s *setup) {
	e.setup = s
	e.requests.configure(s, s.MaxRequests+workq.SpareRequests)
	e.recvs.configure(s, s.MaxRecvs)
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
	e.state = dat.StateDisconnected
	e.requests.refuse(handle.ErrClosed)
	e.recvs.refuse(handle.ErrClosed)
	if !e.adapter.KeepPending {
		e.purge(e.setup.dispatchers())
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
	e.requests.mu.Lock()
	defer e.requests.mu.Unlock()
	e.recvs.mu.Lock()
	defer e.recvs.mu.Unlock()
	if !e.recvs.fits(s) {
		return daterr.Refuse(op, dat.ErrInvalidState, "the posted receives need the present zone, a receive EVD, no SRQ, and room for themselves")
	}
	if err := e.member.Use(s.uses...); err != nil {
		return daterr.Wrap(op, err)
	}
	// Close could not find them there.
	e.purge(slices.DeleteFunc(e.setup.dispatchers(), func(d spi.Dispatcher) bool { return slices.Contains(s.dispatchers(), d) }))
	e.apply(s)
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
	e.requests.refuse(errNotConnected)
	e.recvs.refuse(nil)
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

// Param describes an endpoint.
type Param struct {
	// Config holds the settings in force, with no default left as zero. While
	// the endpoint is connected, MaxReadsOut is what the peer granted.
	Config
	Zone  dat.PZ
	State dat.EPState

	// Local and Remote are the ends of the latest attempt, as far as they are
	// known. After a redirect, Remote is where the attempt ended up.
	Local, Remote netip.AddrPort
	// TimewaitExit is when the latest attempt left timewait; zero until it has.
	TimewaitExit time.Time

	// PendingRequests and PendingRecvs count the operations that are posted and
	// not known to be complete. DAT calls a queue with none idle.
	PendingRequests, PendingRecvs int
	// UnclaimedRecvs counts the messages whose completions wait in the EVD.
	UnclaimedRecvs int

	Counters Counters
}

// Counters count what an endpoint has done since it was made.
type Counters struct {
	// Connects counts the connections that were established, and Disconnects those
	// of them that have ended.
	Connects, Disconnects uint64
	// These count the operations posted.
	Sends, Writes, ImmediateWrites, Reads, Atomics, Recvs Tally
	// These count the messages, and the writes with immediate data, that arrived.
	Received, ReceivedImmediate Tally
}

// Tally is a number of operations and their total size.
type Tally struct{ Ops, Bytes uint64 }

func (t *Tally) add(bytes uint32) {
	t.Ops++
	t.Bytes += uint64(bytes)
}

// Query describes the endpoint.
func (e *EP) Query() (Param, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.member.Closed() {
		return Param{}, daterr.Closed("ep.Query")
	}
	param := Param{Config: e.setup.Config, Zone: e.setup.zoneHandle, State: e.currentState()}
	param.Counters.Connects, param.Counters.Disconnects = e.connects, e.disconnects
	if a := e.latest; a != nil {
		param.Local, param.Remote = a.conn.Addrs()
		param.TimewaitExit = a.releasedAt
		if a.established && e.state != dat.StateDisconnected && e.state != dat.StateUnconnected {
			param.MaxReadsOut = cmp.Or(a.readsOut, dat.None)
		}
	}
	e.requests.describe(&param)
	e.recvs.describe(&param)
	return param, nil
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
