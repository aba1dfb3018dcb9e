//go:build linux

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// queueDepth is more than any plan has outstanding on one queue.
const queueDepth = 64

// endpoint holds an endpoint to DAT's promises: completions in order, one for each
// operation that asked, and all of them between Established and one final event.
// Operations are numbered from 1 by their cookies.
type endpoint struct {
	*ep.EP
	hello
	sharedQueue bool

	established bool
	final       dat.Event
	// Requests: the last posted, the last that asked for a completion, the last
	// with one, and the last with a successful one.
	posted, signalled, completed, succeeded dat.Cookie
	recvsPosted, recvsCompleted             dat.Cookie
	arrivals                                []dat.Event // successful receives, yet to be checked
}

func (h *host) newEndpoint(events *evd.EVD, shared *ep.SRQ, client hello) (*endpoint, error) {
	made, err := ep.New(h.zone, ep.Config{EVD: events, SRQ: shared, MaxRequests: queueDepth, MaxRecvs: queueDepth})
	if err != nil {
		return nil, err
	}
	e := &endpoint{EP: made, hello: client, sharedQueue: shared != nil}
	e.SetConsumerContext(e)
	return e, nil
}

func endpointOf(event dat.Event) *endpoint { return event.EP.ConsumerContext().(*endpoint) }

// connect starts the attempt. Call release once it has had its answer.
func (e *endpoint) connect(v visit) (release func() bool, err error) {
	options := ep.ConnectOptions{PrivateData: e.encode(), Transport: v.transport, Timeout: testenv.Patience / 2}
	err = e.Connect(v.server.Addr(), dat.Qualifier(v.server.Port()), options)
	release = context.AfterFunc(v.serverAlive, func() {
		if e.State() == dat.StateActivePending {
			_ = e.Disconnect(dat.Abrupt) // it may have been closed meanwhile
		}
	})
	return release, err
}

func (e *endpoint) ended() bool { return e.final.Number.Final() }

// note checks one of the endpoint's events, and accounts for it.
func (e *endpoint) note(event dat.Event) error {
	isReceive := event.Op == dat.OpRecv || event.Op == dat.OpRecvInvalidate
	switch {
	case e.ended():
		return fmt.Errorf("%v came after %v", event.Number, e.final.Number)
	case event.Number.Final():
		e.final = event
		if e.completed < e.signalled || e.recvsCompleted < e.recvsPosted {
			return fmt.Errorf("%v came with %d of %d requests and %d of %d receives complete",
				event.Number, e.completed, e.signalled, e.recvsCompleted, e.recvsPosted)
		}
	case event.Number == dat.Established:
		if e.established {
			return errors.New("the connection was established twice")
		}
		e.established = true
	case event.Err == nil && !e.established:
		return fmt.Errorf("%v succeeded before the connection was established", event.Op)
	case isReceive:
		return e.noteReceive(event)
	case event.Cookie <= e.completed || event.Cookie > e.posted:
		return fmt.Errorf("request %d of %d completed after request %d", event.Cookie, e.posted, e.completed)
	default:
		e.completed = event.Cookie
		if event.Err == nil {
			e.succeeded = event.Cookie
		}
	}
	return nil
}

func (e *endpoint) noteReceive(event dat.Event) error {
	if !e.sharedQueue {
		e.recvsCompleted++
		if event.Cookie != e.recvsCompleted {
			return fmt.Errorf("receive %d completed in place of %d", event.Cookie, e.recvsCompleted)
		}
	}
	if event.Err == nil {
		e.arrivals = append(e.arrivals, event)
	}
	return nil
}

// endedEarly returns errEnded with what the final event says.
func (e *endpoint) endedEarly() error {
	cause := cmp.Or(e.final.Err, errors.New(e.final.Number.String()))
	return fmt.Errorf("%w, with %d of %d requests done: %w", errEnded, e.succeeded, e.posted, cause)
}

// checkCleanEnd checks the final event of a connection that one side ended gracefully.
func (e *endpoint) checkCleanEnd() error {
	if e.final.Number != dat.Disconnected || e.final.Err != nil || e.succeeded < e.signalled {
		return e.endedEarly()
	}
	return nil
}

// post posts a request. If the connection is ending it does nothing, since the
// final event will tell.
func (e *endpoint) post(request dat.Request, signal bool) error {
	request.Cookie = e.posted + 1
	if !signal {
		request.Flags = dat.CompletionSuppress
	}
	_, err := e.Post([]dat.Request{request})
	if err != nil {
		return unlessEnding(err)
	}
	e.posted++
	if signal {
		e.signalled = e.posted
	}
	return nil
}

func (e *endpoint) postRecv(segment dat.Segment) error {
	if err := e.PostRecv(e.recvsPosted+1, segment); err != nil {
		return unlessEnding(err)
	}
	e.recvsPosted++
	return nil
}

func unlessEnding(err error) error {
	if errors.Is(err, dat.ErrDisconnected) {
		return nil
	}
	return err
}

// takeMessage checks the oldest arrival, which lies at the start of buffer.
func (e *endpoint) takeMessage(buffer []byte, size, stream int) error {
	arrival := e.arrivals[0]
	e.arrivals = e.arrivals[1:]
	if arrival.Length != size {
		return fmt.Errorf("the message of stream %d has %d bytes, not %d", stream, arrival.Length, size)
	}
	return e.verify(buffer[:size], stream)
}

// owner closes what it has been given, the newest first.
type owner struct {
	host  *host
	owned []io.Closer
}

func (o *owner) register(size int, privileges dat.Privileges) (*ia.LMR, error) {
	region, err := o.host.zone.Register(make([]byte, size), privileges)
	if err == nil {
		o.owned = append(o.owned, region)
	}
	return region, err
}

func (o *owner) newEVD() (*evd.EVD, error) {
	events, err := evd.New(o.host.IA, evd.Config{Length: evd.MaxLength})
	if err == nil {
		o.owned = append(o.owned, events)
	}
	return events, err
}

// close reports a failure by itself, since no peer's death excuses one.
func (o *owner) close() {
	for _, object := range slices.Backward(o.owned) {
		if err := object.Close(); err != nil {
			o.host.fail(err)
		}
	}
	o.owned = nil
}
