package link

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// Group is a zone, and connections in it that share an EVD.
type Group struct {
	Zone  *ia.PZ
	Conns []*Conn

	session *Session
	waiter  cli.Waiter
	owned   []io.Closer // in the order made
	unused  dat.Segment // registered, and not handed out yet
	done    bool        // with its part of the test
}

// NewGroup adds a group to the session.
func (s *Session) NewGroup() (*Group, error) {
	g := &Group{session: s, waiter: cli.Waiter{Timeout: s.Adapter.Timeout}}
	s.groups = append(s.groups, g)
	var err error
	g.Zone, err = s.Adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	g.Own(g.Zone)
	// The endpoints' queues bound what can be waiting, and length costs no memory.
	g.waiter.EVD, err = evd.New(s.Adapter.IA, evd.Config{Length: evd.MaxLength, KeepThread: true})
	if err != nil {
		return nil, err
	}
	g.Own(g.waiter.EVD)
	return g, nil
}

// Adapter returns the group's adapter.
func (g *Group) Adapter() *Adapter { return g.session.Adapter }

// Own has object closed with the session, after the group's endpoints.
func (g *Group) Own(object io.Closer) { g.owned = append(g.owned, object) }

// SetPolling says whether the group's waits spin, or sleep as they do at first.
func (g *Group) SetPolling(poll bool) { g.waiter.Poll = poll }

// WaitWithoutLimit lifts the time limit from the group's waits until restore is called.
func (g *Group) WaitWithoutLimit() (restore func()) { return g.limitWaits(0) }

func (g *Group) limitWaits(limit time.Duration) (restore func()) {
	g.waiter.SetTimeout(limit)
	return func() { g.waiter.SetTimeout(g.session.Adapter.Timeout) }
}

// Next waits for the group's next event, and accounts for it on its connection.
func (g *Group) Next() (dat.Event, error) {
	event, err := g.waiter.Next(g.session.ctx)
	if err != nil || event.Number == dat.SoftwareEvent {
		return event, err
	}
	var subject dat.Handle = event.EP
	if event.Number == dat.ConnectionRequest {
		subject = event.Source
	}
	if subject == nil {
		return event, &cli.EventError{Event: event}
	}
	return event, subject.ConsumerContext().(*Conn).note(&event)
}

// Hangup disconnects every connection gracefully, and waits until they have ended.
func (g *Group) Hangup() error {
	for _, conn := range g.Conns {
		if err := conn.Disconnect(dat.Graceful); err != nil {
			return err
		}
	}
	return g.AwaitHangup()
}

// cServerTime is how long a C server has to hang up: enough for soft RoCE to repeat a send three times.
const cServerTime = 2 * time.Second

// Leave is Hangup for a client whose test has passed. A C server gets to hang up first, which it
// does once its last send has completed. If that send's ACK is lost, a disconnect from this side
// flushes the send, and the server then fails or crashes.
func (g *Group) Leave(server wire.Peer) error {
	if !server.Extended() {
		restore := g.limitWaits(cServerTime)
		err := g.AwaitHangup()
		restore()
		if !errors.Is(err, dat.ErrTimeoutExpired) {
			return err
		}
	}
	return g.Hangup()
}

// AwaitHangup waits until every connection has ended, in whatever way.
func (g *Group) AwaitHangup() error {
	for _, conn := range g.Conns {
		if _, err := conn.AwaitEnd(); err != nil {
			return err
		}
	}
	return nil
}

// Finish notes that the group's part of the test has passed, and awaits the hang-up.
func (g *Group) Finish() error {
	g.done = true
	return g.AwaitHangup()
}

func (g *Group) close() error {
	g.waiter.Stop()
	var err error
	for _, conn := range g.Conns {
		err = errors.Join(err, conn.stopListening(), conn.Close())
	}
	for _, object := range slices.Backward(g.owned) {
		err = errors.Join(err, object.Close())
	}
	return err
}
