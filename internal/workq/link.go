package workq

import (
	"errors"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
)

// Link joins a Pair to one queue pair, and notes what its completions have shown. Each
// try at a connection needs a new one, since a rejection can leave a queue pair unusable.
type Link struct {
	memreg.Binder
	pair *Pair

	conn      atomic.Pointer[spi.Conn] // while there is a connection to tell
	fault     atomic.Pointer[error]
	stopped   atomic.Bool
	earlyData atomic.Bool
	closing   atomic.Bool
}

// NewLink makes a queue pair, with the receives that are posted on it. Its completions
// are held back until [Link.Deliver].
func (p *Pair) NewLink() (*Link, error) {
	requests, receives := &p.Requests, &p.Receives
	config := device.QPConfig{
		SendDepth: requests.Depth + spareRequests, SendSGE: requests.MaxSegments,
		RecvDepth: receives.Depth, RecvSGE: receives.MaxSegments,
		Inline: p.adapter.Inline,
	}
	if receives.shared != nil {
		config.SRQ = receives.shared.device
	}
	var err error
	if config.SendCQ, err = requests.EVD.CQ(); err != nil {
		return nil, err
	}
	if config.RecvCQ, err = receives.EVD.CQ(); err != nil {
		return nil, err
	}
	qp, err := requests.zone.PD.CreateQP(config)
	if err != nil {
		return nil, err
	}
	l := &Link{Binder: memreg.Binder{QP: qp}, pair: p}
	requests.attach(l)
	if err := receives.attach(l); err != nil {
		l.Close(KeepReceives)
		return nil, err
	}
	return l, nil
}

// ReportTo has conn asked for a review whenever there is news for [Link.Health].
func (l *Link) ReportTo(conn *spi.Conn) { l.conn.Store(conn) }

// review is how a completion, which holds no lock of the endpoint, reaches the provider.
func (l *Link) review() {
	if conn := l.conn.Load(); conn != nil {
		(*conn).Review()
	}
}

// noteFault keeps the first cause.
func (l *Link) noteFault(cause error) {
	if l.fault.CompareAndSwap(nil, &cause) {
		l.review()
	}
}

// note sets one of the link's flags.
func (l *Link) note(flag *atomic.Bool) {
	if !flag.Swap(true) {
		l.review()
	}
}

// Health implements [spi.Owner.Health].
func (l *Link) Health() spi.Health {
	l.drain()
	health := spi.Health{Stopped: l.stopped.Load(), EarlyData: l.earlyData.Load()}
	if fault := l.fault.Load(); fault != nil {
		health.Fault = *fault
	}
	return health
}

// Traffic implements [spi.Owner.Traffic].
func (l *Link) Traffic() spi.Traffic {
	arrived := l.pair.Receives.arrivals()
	traffic := l.pair.Requests.traffic()
	traffic.Arrived = arrived
	return traffic
}

// Deliver ends the holding back of completions, once Established has been posted.
func (l *Link) Deliver() {
	l.pair.Requests.deliver()
	l.pair.Receives.deliver()
}

// drain retires what has arrived for both queues, which often share one CQ.
func (l *Link) drain() {
	requests, receives := l.pair.Requests.EVD, l.pair.Receives.EVD
	requests.Update(nil)
	if receives != requests {
		receives.Update(nil)
	}
}

// Leftover is what becomes of the posted receives when a link closes.
type Leftover bool

// Requests are always flushed, since only a connection has any.
const (
	KeepReceives  Leftover = false // for the next link
	FlushReceives Leftover = true
)

// Close destroys the queue pair. It does the flush itself, because a device may take
// work in the error state and never report it.
func (l *Link) Close(leftover Leftover) {
	p := l.pair
	l.conn.Store(nil)
	p.Requests.withholdQP()
	p.Receives.withholdQP()
	l.closing.Store(true)
	stopErr := l.QP.SetError()
	// Destroying a queue pair may take its completions out of the CQ.
	l.drain()
	l.RevokeAll()
	p.counts = p.deviceCounts()
	if err := errors.Join(stopErr, l.QP.Destroy()); err != nil {
		p.adapter.Log.Warn("could not free a queue pair", "error", err)
	}
	p.Requests.detach()
	p.Receives.detach(leftover)
}
