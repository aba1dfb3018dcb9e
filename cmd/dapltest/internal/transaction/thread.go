package transaction

import (
	"fmt"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

// thread takes its lanes through each operation together.
type thread struct {
	*Test
	group    *link.Group
	lanes    []*lane
	progress *cli.Progress
}

// open connects the lanes one after another, as C's side expects.
func (t *thread) open(connect func(*link.Conn) error, peer wire.Peer) error {
	for _, lane := range t.lanes {
		if err := connect(lane.Conn); err != nil {
			return err
		}
		if err := t.exchangeTables(lane, peer); err != nil {
			return fmt.Errorf("exchanging addresses: %w", err)
		}
	}
	t.fill(0)
	return nil
}

func (t *thread) exchangeTables(lane *lane, peer wire.Peer) error {
	ours := make([]byte, wire.TableSize)
	for i, slot := range lane.slots {
		slot.Put(ours[i*wire.SlotSize:], peer)
	}
	if t.side == wire.Client {
		if err := lane.Send(ours); err != nil {
			return err
		}
	}
	theirs, err := lane.Receive()
	if err != nil {
		return err
	}
	for i, op := range t.steps {
		if op.Initiator == t.side && op.Kind != wire.Send {
			lane.requests[i].Remote = wire.SlotAt(theirs[i*wire.SlotSize:], wire.Self).Remote(op.Length())
		}
	}
	if t.side == wire.Server {
		return lane.Send(ours)
	}
	return nil
}

func (t *thread) sendSync() error {
	for _, lane := range t.lanes {
		if err := lane.Send(make([]byte, wire.SyncSize)); err != nil {
			return err
		}
	}
	return nil
}

func (t *thread) awaitSync() error {
	for _, lane := range t.lanes {
		if err := lane.AwaitMessage(); err != nil {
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
			for _, lane := range t.lanes {
				if err := lane.Offer(lane.sync); err != nil {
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
	case t.answered[i]:
		for _, lane := range t.lanes {
			if err := lane.StartQuietly(lane.requests[i]); err != nil {
				return err
			}
		}
	case op.Initiator == t.side:
		for _, lane := range t.lanes {
			if err := lane.Start(lane.requests[i : i+1]...); err != nil {
				return err
			}
		}
		if !paired {
			return t.settle()
		}
	case op.Kind == wire.Send:
		for _, lane := range t.lanes {
			if err := receive(lane, lane.requests[i].Segments, !last); err != nil {
				return err
			}
		}
		if paired {
			return t.settle()
		}
	}
	return nil
}

func receive(lane *lane, segments []dat.Segment, again bool) error {
	if err := lane.AwaitMessage(); err != nil || !again {
		return err
	}
	return lane.Offer(segments...)
}

func (t *thread) settle() error {
	for _, lane := range t.lanes {
		if err := lane.Settle(0); err != nil {
			return err
		}
	}
	return nil
}
