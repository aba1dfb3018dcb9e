package transaction

import (
	"fmt"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

// thread takes its connections through each operation together.
type thread struct {
	*Test
	group    *link.Group
	conns    []*connection
	progress *cli.Progress
}

// open connects the connections one after another, as C's side expects.
func (t *thread) open(connect func(*link.Conn) error, peer wire.Peer) error {
	for _, conn := range t.conns {
		if err := connect(conn.Conn); err != nil {
			return err
		}
		if err := t.exchangeTables(conn, peer); err != nil {
			return fmt.Errorf("exchanging addresses: %w", err)
		}
	}
	t.fill(0)
	return nil
}

func (t *thread) exchangeTables(conn *connection, peer wire.Peer) error {
	ours := make([]byte, wire.TableSize)
	for i, slot := range conn.slots {
		slot.Put(ours[i*wire.SlotSize:], peer)
	}
	if t.side == wire.Client {
		if err := conn.Send(ours); err != nil {
			return err
		}
	}
	theirs, err := conn.Receive()
	if err != nil {
		return err
	}
	for i, op := range t.steps {
		if op.Initiator == t.side && op.Kind != wire.Send {
			conn.requests[i].Remote = wire.SlotAt(theirs[i*wire.SlotSize:], wire.Self).Remote(op.Length())
		}
	}
	if t.side == wire.Server {
		return conn.Send(ours)
	}
	return nil
}

func (t *thread) sendSync() error {
	for _, conn := range t.conns {
		if err := conn.Send(make([]byte, wire.SyncSize)); err != nil {
			return err
		}
	}
	return nil
}

func (t *thread) awaitSync() error {
	for _, conn := range t.conns {
		if err := conn.AwaitMessage(); err != nil {
			return fmt.Errorf("synchronising: %w", err)
		}
	}
	return nil
}

func (t *thread) serverSync() error {
	if err := t.sendSync(); err != nil {
		return err
	}
	return t.awaitSync()
}

// iterate is the timed part. It allocates nothing.
func (t *thread) iterate() error {
	t.group.SetPolling(t.Poll)
	defer t.group.SetPolling(false)
	// Once this step is done, the peer is waiting and has moved all its data.
	checkpoint := len(t.Ops) + int(t.side)
	for iteration := range t.Iterations {
		last := iteration == t.Iterations-1
		if last {
			// Receives match in order, and none is posted again from here on.
			for _, conn := range t.conns {
				if err := conn.Offer(conn.sync); err != nil {
					return err
				}
			}
		}
		for i := range t.steps {
			if err := t.step(i, last); err != nil {
				return fmt.Errorf("iteration %d, operation %d (%v): %w", iteration+1, i+1, t.steps[i], err)
			}
			if t.Validate && i == checkpoint {
				if err := t.check(iteration); err != nil {
					return err
				}
				t.fill(iteration + 1)
			}
		}
		t.progress.Add(1)
	}
	return nil
}

func (t *thread) step(i int, last bool) error {
	op := &t.steps[i]
	paired := op.Paired && t.side == wire.Client
	switch {
	case op.Initiator == t.side:
		for _, conn := range t.conns {
			if err := conn.Start(conn.requests[i : i+1]...); err != nil {
				return err
			}
		}
		if !paired {
			return t.settle()
		}
	case op.Kind == wire.Send:
		for _, conn := range t.conns {
			if err := receive(conn, conn.requests[i].Segments, !last); err != nil {
				return err
			}
		}
		if paired {
			return t.settle()
		}
	}
	return nil
}

func receive(conn *connection, segments []dat.Segment, again bool) error {
	err := conn.AwaitMessage()
	if err != nil || !again {
		return err
	}
	return conn.Offer(segments...)
}

func (t *thread) settle() error {
	for _, conn := range t.conns {
		if err := conn.Settle(0); err != nil {
			return err
		}
	}
	return nil
}
