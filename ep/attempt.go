package ep

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/workq"
)

// attempt is one try at a connection, from Connect or Accept to the end of
// timewait. It is the endpoint as the provider sees it: an [spi.Owner].
type attempt struct {
	ep       *EP
	released chan struct{}

	// Guarded by the endpoint's lock.
	conn        spi.Conn
	active      bool
	established bool
	readsOut    int // agreed with the peer, once established
	link        *link
	linkUsed    bool      // the provider has had it
	releasedAt  time.Time // zero if the endpoint's close cut timewait short
}

// link is one queue pair, and what its completions have shown. A queue pair
// cannot be tried twice: on soft iWARP a rejection leaves it unusable.
type link struct {
	memreg.Binder
	// conn is set once the provider can be told, and cleared when it has no need.
	conn      atomic.Pointer[spi.Conn]
	fault     atomic.Pointer[error]
	stopped   atomic.Bool
	earlyData atomic.Bool
}

// review is how a completion, which holds no lock of the endpoint, reaches the provider.
func (l *link) review() {
	if conn := l.conn.Load(); conn != nil {
		(*conn).Review()
	}
}

func (l *link) fail(cause error) {
	if l.fault.CompareAndSwap(nil, &cause) {
		l.review()
	}
}

func (l *link) raise(flag *atomic.Bool) {
	if !flag.Swap(true) {
		l.review()
	}
}

// newAttempt makes the queue pair here, in the caller's goroutine: that is slow on
// hardware, and a failure is then the call's own.
func (e *EP) newAttempt(op string, terms *spi.Terms) (*attempt, error) {
	if e.setup.connectionEVD == nil {
		return nil, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint has no EVD for connection events; set Config.EVD or Config.ConnectionEVD")
	}
	terms.ReadsIn, terms.ReadsOut = uint8(max(e.setup.MaxReadsIn, 0)), uint8(max(e.setup.MaxReadsOut, 0))
	a := &attempt{ep: e, released: make(chan struct{})}
	if err := a.makeQP(); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return a, nil
}

func (e *EP) begin(a *attempt, conn spi.Conn, state dat.EPState) {
	a.conn = conn
	e.latest, e.state, e.reservation = a, state, nil
	e.unreleased = append(e.unreleased, a)
}

func (a *attempt) makeQP() error {
	e, s := a.ep, a.ep.setup
	requestHome, recvHome := s.homes()
	config := device.QPConfig{
		SendDepth: s.MaxRequests + workq.SpareRequests, SendSGE: s.MaxRequestSegments,
		RecvDepth: s.MaxRecvs, RecvSGE: s.MaxRecvSegments,
		Inline: e.adapter.Inline,
	}
	if s.SRQ != nil {
		config.SRQ = s.SRQ.device
	}
	var err error
	if config.SendCQ, err = requestHome.CQ(); err != nil {
		return err
	}
	if config.RecvCQ, err = recvHome.CQ(); err != nil {
		return err
	}
	qp, err := s.zone.PD.CreateQP(config)
	if err != nil {
		return err
	}
	a.link = &link{Binder: memreg.Binder{QP: qp}}
	e.requests.attach(a.link, requestHome)
	if err := e.recvs.attach(a.link, recvHome); err != nil {
		a.dropQP(keepWork)
		return err
	}
	return nil
}

// fate is what becomes of the work that a queue holds when its queue pair goes.
type fate bool

const (
	keepWork  fate = false // for the next queue pair
	flushWork fate = true
)

// dropQP does the flush itself, because devices lose completions: soft RoCE and
// soft iWARP both take a receive in the error state and never report it.
func (a *attempt) dropQP(work fate) {
	e, l := a.ep, a.link
	a.link = nil
	l.conn.Store(nil)
	e.requests.unplug()
	e.recvs.unplug()
	stopErr := l.QP.SetError()
	// Destroying a queue pair may take its completions out of the CQ.
	e.drain()
	l.RevokeAll()
	if err := errors.Join(stopErr, l.QP.Destroy()); err != nil {
		e.adapter.Log.Warn("could not free a queue pair", "error", err)
	}
	e.mark(e.requests.home, e.requests.detach())
	e.mark(e.recvs.home, e.recvs.detach(work))
}

// drain retires what has arrived for both queues, which often share one CQ.
func (e *EP) drain() {
	e.requests.home.Update(nil)
	if e.recvs.home != e.requests.home {
		e.recvs.home.Update(nil)
	}
}

func (a *attempt) Mutex() *sync.Mutex { return &a.ep.mu }

func (a *attempt) NewQP() (device.QP, error) {
	if a.linkUsed {
		a.dropQP(keepWork)
		if err := a.makeQP(); err != nil {
			return nil, err
		}
	}
	a.linkUsed = true
	a.link.conn.Store(&a.conn)
	return a.link.QP, nil
}

func (a *attempt) Health() spi.Health {
	if a.link == nil {
		return spi.Health{}
	}
	a.ep.drain()
	health := spi.Health{Stopped: a.link.stopped.Load(), EarlyData: a.link.earlyData.Load()}
	if fault := a.link.fault.Load(); fault != nil {
		health.Fault = *fault
	}
	return health
}

func (a *attempt) Traffic() spi.Traffic {
	arrived := a.ep.recvs.arrivals()
	traffic := a.ep.requests.traffic()
	traffic.Arrived = arrived
	return traffic
}

func (a *attempt) Quiesce() { a.ep.requests.quiesce() }

func (a *attempt) Probe(opcode device.Opcode) { a.ep.requests.keepalive(opcode) }

func (a *attempt) Established(privateData []byte, readsOut int) {
	e := a.ep
	a.readsOut = readsOut
	a.established = true
	e.state = dat.StateConnected
	e.connects++
	e.requests.open(readsOut)
	e.report(e.setup.connectionEVD, dat.Event{Number: dat.Established, PrivateData: privateData})
	e.requests.ungate()
	e.recvs.established()
}

func (a *attempt) Faulted(cause error) {
	a.ep.report(a.ep.adapter.Async, dat.Event{Number: dat.AsyncEPBroken, Err: cause})
}

func (a *attempt) Ended(final dat.Event) {
	e := a.ep
	// DAT would take a later post and flush it, but that completion would come
	// after the final event.
	refusal := fmt.Errorf("%w: %v", dat.ErrDisconnected, final.Number)
	if final.Err != nil {
		refusal = fmt.Errorf("%w: %w", dat.ErrDisconnected, final.Err)
	}
	e.requests.refuse(refusal)
	e.recvs.refuse(refusal)
	if a.link != nil {
		a.dropQP(flushWork)
	} else {
		e.mark(e.recvs.home, e.recvs.flushUnattached())
	}
	e.state = dat.StateDisconnected
	if a.established {
		e.disconnects++
	}
	if !e.member.Closed() {
		e.report(e.setup.connectionEVD, final)
	}
}

func (a *attempt) Released() {
	e := a.ep
	e.unreleased = slices.DeleteFunc(e.unreleased, func(other *attempt) bool { return other == a })
	if !e.member.Closed() {
		a.releasedAt = time.Now()
	}
	close(a.released)
}
