package ep

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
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
	link        *workq.Link
	linkUsed    bool      // the provider has had it
	releasedAt  time.Time // zero if the endpoint's close cut timewait short
}

// newAttempt makes the queue pair here, in the caller's goroutine: that is slow on
// hardware, and a failure is then the call's own.
func (e *EP) newAttempt(op string, terms *spi.Terms) (*attempt, error) {
	if e.setup.connectionEVD == nil {
		return nil, daterr.Refuse(op, dat.ErrInvalidState, "the endpoint has no EVD for connection events; set Config.EVD or Config.ConnectionEVD")
	}
	terms.ReadsIn, terms.ReadsOut = uint8(max(e.setup.MaxReadsIn, 0)), uint8(max(e.setup.MaxReadsOut, 0))
	link, err := e.queues.NewLink()
	if err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return &attempt{ep: e, link: link, released: make(chan struct{})}, nil
}

func (e *EP) begin(a *attempt, conn spi.Conn, state dat.EPState) {
	a.conn = conn
	e.latest, e.state, e.reservation = a, state, nil
	e.unreleased = append(e.unreleased, a)
}

// report posts an event about the endpoint.
func (e *EP) report(d spi.Dispatcher, event dat.Event) {
	event.EP = e
	d.Post(event)
}

func (a *attempt) closeLink(leftover workq.Leftover) {
	a.link.Close(leftover)
	a.link = nil
}

func (a *attempt) Mutex() *sync.Mutex { return &a.ep.mu }

func (a *attempt) NewQP() (device.QP, error) {
	if a.linkUsed {
		a.closeLink(workq.KeepReceives)
		link, err := a.ep.queues.NewLink()
		if err != nil {
			return nil, err
		}
		a.link = link
	}
	a.linkUsed = true
	a.link.ReportTo(&a.conn)
	return a.link.QP, nil
}

func (a *attempt) Health() spi.Health {
	if a.link == nil {
		return spi.Health{}
	}
	return a.link.Health()
}

func (a *attempt) Traffic() spi.Traffic { return a.link.Traffic() }

func (a *attempt) Quiesce() { a.ep.queues.Requests.Quiesce() }

func (a *attempt) Probe(opcode device.Opcode) { a.ep.queues.Requests.Probe(opcode) }

func (a *attempt) Established(privateData []byte, readsOut int) {
	e := a.ep
	a.readsOut = readsOut
	a.established = true
	e.state = dat.StateConnected
	e.connects++
	e.queues.Requests.Open(readsOut > 0)
	e.report(e.setup.connectionEVD, dat.Event{Number: dat.Established, PrivateData: privateData})
	e.queues.Receives.SetWatermarks(e.setup.SoftWatermark, e.setup.HardWatermark)
	a.link.Deliver()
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
	e.queues.Refuse(refusal)
	if a.link != nil {
		a.closeLink(workq.FlushReceives)
	} else {
		e.queues.Receives.Flush()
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
