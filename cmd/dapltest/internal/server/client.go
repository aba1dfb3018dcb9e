package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/performance"
	"github.com/udapl/udapl/cmd/dapltest/internal/scenario"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// clientConn is one client's control connection.
type clientConn struct {
	*Server
	name string
	conn *link.Conn
	peer wire.Peer
}

func (s *Server) serveClient(ctx context.Context, request dat.CR, quit func()) {
	v := &clientConn{Server: s, name: peerName(request)}
	control := link.NewSession(ctx, s.adapter)
	defer v.free(control)

	if err := v.admit(control, request); err != nil {
		_ = request.Reject([]byte("the server's adapter failed")) // unless it is answered already
		s.noteRefusal(v.name, err)
		return
	}
	command, err := v.readCommand()
	if err != nil {
		v.refuse(err)
	} else {
		if _, ok := command.(wire.Quit); ok {
			quit()
		}
		v.run(ctx, command)
	}
	// Hanging up first could cost the client a completion. If it does not hang up
	// in time, it is cut off.
	_ = v.conn.Group.AwaitHangup()
}

func (v *clientConn) free(session *link.Session) {
	if err := session.Close(); err != nil {
		v.console.Warnf("client %s: %v", v.name, err)
	}
}

func (v *clientConn) admit(control *link.Session, request dat.CR) (err error) {
	v.conn, err = control.NewControl()
	if err != nil {
		return err
	}
	return v.conn.Admit(request, ep.AcceptOptions{})
}

func (v *clientConn) readCommand() (wire.Command, error) {
	first, err := v.conn.Receive()
	if err != nil {
		return nil, err
	}
	hello, err := wire.ParseHello(first)
	if err != nil {
		return nil, err
	}
	v.peer = hello.Peer
	second, err := v.conn.Receive()
	if err != nil {
		return nil, err
	}
	return wire.ParseCommand(hello.Test, second)
}

func (v *clientConn) refuse(why error) {
	v.noteRefusal(v.name, why)
	silent := errors.Is(why, dat.ErrTimeoutExpired)
	if silent || v.conn.Send(wire.Welcome{Peer: wire.Self, Refusal: verdictOf(why)}.Encode()) != nil {
		_ = v.conn.Disconnect(dat.Abrupt) // closing it will do the same
	}
}

func verdictOf(err error) wire.Verdict {
	var unsupported link.UnsupportedError
	switch {
	case err == nil:
		return wire.Verdict{}
	case errors.As(err, &unsupported):
		return wire.Verdict{Outcome: wire.Unsupported, Reason: err.Error()}
	}
	return wire.Verdict{Outcome: wire.Failed, Reason: err.Error()}
}

// run carries out command. All that the test took is free before the client hears
// the verdict, so that its next test finds room.
func (v *clientConn) run(ctx context.Context, command wire.Command) {
	began, err := v.attempt(ctx, command)
	if !began {
		v.refuse(err)
		return
	}
	v.noteResult(v.name, command, err)
	if v.peer.Extended() {
		_ = v.conn.Send(verdictOf(err).Encode()) // the client may have gone
	}
}

func (v *clientConn) attempt(ctx context.Context, command wire.Command) (began bool, err error) {
	job, err := plan(command)
	if err != nil {
		return false, err
	}
	if err := v.budget.take(job.cost); err != nil {
		return false, err
	}
	defer v.budget.give(job.cost)
	session := link.NewSession(ctx, v.adapter)
	defer v.free(session)
	defer session.Show()

	serve, err := job.prepare(session)
	if err != nil {
		return false, err
	}
	first, err := v.qualifiers.listen(session, job.endpoints, job.reserved)
	if err != nil {
		return false, err
	}
	if err := v.conn.Send(wire.Welcome{Peer: wire.Self, First: first}.Encode()); err != nil {
		return false, err
	}
	if v.Debug {
		v.console.Printf("client %s started: %v", v.name, command)
	}
	return true, v.supervise(session, serve)
}

// lastEventsTime is how long a test may go on once its client has gone. C's client
// leaves without waiting for the server's side to end.
const lastEventsTime = time.Second

// supervise runs serve, and cuts it short if the client goes. The test itself
// would not notice while it waits for a connection.
func (v *clientConn) supervise(session *link.Session, serve runSide) error {
	var cutShort *time.Timer
	stop := v.conn.Watch(func() { cutShort = time.AfterFunc(lastEventsTime, session.Interrupt) })
	err := serve(v.peer)
	stop()
	switch {
	case cutShort == nil || cutShort.Stop() || err == nil:
		return err
	case session.Finished():
		return nil // Only a disconnect was lost, which a client that has exited cannot repeat.
	}
	return fmt.Errorf("the client has gone: %w", err)
}

// runSide runs the server's side of a test.
type runSide = func(client wire.Peer) error

// job is a test whose cost is known, and for which nothing is allocated yet.
type job struct {
	cost
	reserved bool // whether its service points are
	prepare  func(*link.Session) (runSide, error)
}

func plan(command wire.Command) (job, error) {
	switch command := command.(type) {
	case wire.Transaction:
		return job{cost{transaction.Footprint(command), command.Endpoints()}, command.Reserved, func(session *link.Session) (runSide, error) {
			test, err := transaction.Prepare(session, command, wire.Server)
			return test.Serve, err
		}}, nil
	case wire.Performance:
		return job{cost: cost{performance.Footprint(command), 1}, prepare: func(session *link.Session) (runSide, error) {
			test, err := performance.PrepareServer(session, command)
			return test.Serve, err
		}}, nil
	case wire.Scenario:
		chosen, err := scenario.Find(command)
		bytes := scenario.Footprint + int64(chosen.Conns)*link.EndpointFootprint
		return job{cost: cost{bytes, chosen.Conns}, prepare: chosen.PrepareServer}, err
	default: // a quit, whose answer is all that there is to it
		return job{prepare: func(*link.Session) (runSide, error) {
			return func(wire.Peer) error { return nil }, nil
		}}, nil
	}
}
