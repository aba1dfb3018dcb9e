// Package transaction runs either side of -T T.
package transaction

import (
	"sync"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// Test is one side of a transaction, ready to connect.
type Test struct {
	wire.Transaction
	session *link.Session
	side    wire.Side
	steps   []wire.Op
	threads []*thread
	// pattern, if nil, is the best that the peer knows.
	pattern pattern
}

// Footprint bounds the memory that Prepare takes for command.
func Footprint(command wire.Transaction) int64 {
	bytes := int64(link.EndpointFootprint)
	for _, op := range command.Steps() {
		bytes += link.Footprint(op.Length())
	}
	return bytes * int64(command.Endpoints())
}

// Prepare makes the endpoints and buffers of one side in session, and posts the
// first receives.
func Prepare(session *link.Session, command wire.Transaction, side wire.Side) (*Test, error) {
	t := &Test{Transaction: command, session: session, side: side, steps: command.Steps()}
	config, err := t.endpointConfig()
	if err != nil {
		return nil, err
	}
	for range t.Threads {
		group, err := session.NewGroup()
		if err != nil {
			return nil, err
		}
		thread := &thread{Test: t, group: group}
		for range t.Width {
			conn, err := t.newConn(group, config)
			if err != nil {
				return nil, err
			}
			thread.conns = append(thread.conns, conn)
		}
		t.threads = append(t.threads, thread)
	}
	return t, nil
}

// endpointConfig asks for no more than the operations need, since deep queues on
// many endpoints exhaust some devices.
func (t *Test) endpointConfig() (ep.Config, error) {
	const framing = 3 // the table and the two syncs
	const requests = 16
	config := ep.Config{MaxRecvs: framing, MaxRequests: requests, MaxRecvSegments: 1, MaxRequestSegments: 1}
	for _, op := range t.steps {
		switch {
		case op.Initiator == t.side:
			config.MaxRequestSegments = max(config.MaxRequestSegments, op.Segments)
			if op.Paired {
				config.MaxRequests++
			}
		case op.Kind == wire.Send:
			config.MaxRecvSegments = max(config.MaxRecvSegments, op.Segments)
			config.MaxRecvs++
		default:
			continue // a target needs only memory
		}
		if err := t.session.Adapter.Allows(op.Transfer); err != nil {
			return config, err
		}
	}
	return config, nil
}

// Serve runs the server's side, once the session listens.
func (t *Test) Serve(client wire.Peer) error {
	t.choosePattern(client)
	answer := func(conn *link.Conn) error { return conn.Answer(ep.AcceptOptions{}) }
	return t.session.Parallel(t.Threads, func(i int) error {
		thread := t.threads[i]
		if err := thread.open(answer, client); err != nil {
			return err
		}
		if err := thread.serverSync(); err != nil {
			return err
		}
		if err := thread.iterate(); err != nil {
			return err
		}
		if err := thread.serverSync(); err != nil {
			return err
		}
		return thread.group.Finish()
	})
}

// Run runs the client's side. It counts each thread's iterations on progress.
func (t *Test) Run(to link.Target, server wire.Peer, progress *cli.Progress) (Result, error) {
	t.choosePattern(server)
	dial := func(conn *link.Conn) error {
		_, err := conn.Dial(to, ep.ConnectOptions{PrivateData: []byte(wire.Greeting)})
		return err
	}
	// The clock starts when every thread is connected.
	err := t.session.Parallel(t.Threads, func(i int) error {
		t.threads[i].progress = progress
		if err := t.threads[i].open(dial, server); err != nil {
			return err
		}
		return t.threads[i].awaitSync()
	})
	if err != nil {
		return Result{}, err
	}
	var elapsed struct {
		sync.Mutex
		longest time.Duration
	}
	start := time.Now()
	err = t.session.Parallel(t.Threads, func(i int) error {
		thread := t.threads[i]
		for _, phase := range []func() error{thread.sendSync, thread.iterate, thread.awaitSync} {
			if err := phase(); err != nil {
				return err
			}
		}
		elapsed.Lock()
		elapsed.longest = time.Since(start)
		elapsed.Unlock()
		// A C server hangs up as soon as it has this, so it may well be flushed.
		if err := thread.sendSync(); err != nil {
			return err
		}
		return thread.group.Leave(server)
	})
	return t.result(elapsed.longest), err
}

// connection has a buffer for each operation.
type connection struct {
	*link.Conn
	requests []dat.Request // an operation of the peer's has only Segments
	slots    [wire.MaxOps]wire.Slot
	sync     dat.Segment // what arrives in it is ignored
}

func (t *Test) newConn(group *link.Group, config ep.Config) (*connection, error) {
	conn, err := group.NewConn(config)
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, requests: make([]dat.Request, len(t.steps))}
	c.sync, err = group.Buffer(wire.SyncSize)
	if err != nil {
		return nil, err
	}
	if err := conn.Expect(wire.TableSize); err != nil {
		return nil, err
	}
	if err := conn.Offer(c.sync); err != nil {
		return nil, err
	}
	for i, op := range t.steps {
		if err := c.prepare(i, op, op.Initiator == t.side); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *connection) prepare(i int, op wire.Op, ours bool) error {
	if !ours && op.Kind != wire.Send {
		segment, remote, err := c.Group.Expose(op.Length(), op.Kind.Access())
		c.requests[i].Segments, c.slots[i] = []dat.Segment{segment}, wire.SlotOf(remote)
		return err
	}
	segments, err := c.Group.Scatter(op.Transfer)
	c.requests[i] = dat.Request{Op: op.Kind.Op(), Segments: segments}
	if err != nil || ours {
		return err
	}
	return c.Offer(segments...)
}
