package conformance

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/test/internal/rig"
)

func newCNO(t *testing.T, h *rig.Host) *evd.CNO {
	t.Helper()
	cno, err := evd.NewCNO(h.IA, evd.CNOConfig{})
	require.NoError(t, err)
	return cno
}

func awaitTrigger(t *testing.T, cno *evd.CNO, want rig.Queue) {
	t.Helper()
	got, err := cno.Wait(rig.Context(t))
	require.NoError(t, err)
	require.Same(t, want.EVD, got)
}

func notTriggered(t *testing.T, cno *evd.CNO) {
	t.Helper()
	refused(t, dat.ErrTimeoutExpired, rig.Err(cno.Wait(briefly(t))))
	require.ErrorIs(t, rig.Err(cno.Triggered()), dat.ErrQueueEmpty)
}

func TestCNOSaysWhichEVDHasEvents(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		cno := newCNO(t, h)
		one, other := newFeed(h, evd.Config{CNO: cno}), newFeed(h, evd.Config{CNO: cno})
		notTriggered(t, cno)
		other.arrive(1)
		awaitTrigger(t, cno, other.Queue)
		awaitTrigger(t, cno, other.Queue) // it consumes no event

		one.arrive(2)
		one.Holds(1)
		assert.Equal(t, 2, rig.Get(t, cno.Query).Triggered)
		first := rig.Get(t, cno.Triggered)
		assert.NotSame(t, first, rig.Get(t, cno.Triggered), "they take turns")
		other.Done(dat.OpRecv, 1)
		one.Done(dat.OpRecv, 2)
		notTriggered(t, cno)
	})
}

func TestCNOChannelLosesNoWakeUp(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		cno := newCNO(t, h)
		f := newFeed(h, evd.Config{CNO: cno})
		for range 10 {
			f.arrive(0, 1, 2)
			for cookie := range dat.Cookie(3) {
				rig.Await(t, cno.Ready())
				assert.Equal(t, cookie, rig.Get(t, f.EVD.Dequeue).Cookie)
			}
		}
		silent(t, cno.Ready(), "the channel yields with no event queued")
	})
}

func TestCNOAgentIsCalledOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		calls := make(chan *evd.EVD, 4)
		agent := func(events *evd.EVD) { calls <- events }
		cno, err := evd.NewCNO(h.IA, evd.CNOConfig{Agent: agent})
		require.NoError(t, err)
		assert.NotNil(t, rig.Get(t, cno.Query).Agent)
		f := newFeed(h, evd.Config{CNO: cno})
		f.arrive(1, 2)
		assert.Same(t, f.EVD, rig.Await(t, calls))
		silent(t, calls, "a second call")
		assert.Nil(t, rig.Get(t, cno.Query).Agent)

		require.NoError(t, cno.SetAgent(agent))
		assert.Same(t, f.EVD, rig.Await(t, calls), "for the events that are there already")
	})
}

func TestWhatDoesNotTriggerACNO(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		cno := newCNO(t, h)
		f := newFeed(h, evd.Config{CNO: cno})

		require.NoError(t, f.EVD.SetEnabled(false))
		f.arrive(1)
		f.Holds(1)
		notTriggered(t, cno)
		assert.False(t, rig.Get(t, f.EVD.Query).Enabled)
		require.NoError(t, f.EVD.SetEnabled(true))
		awaitTrigger(t, cno, f.Queue)

		waiter := f.Park(t.Context(), 2) // an EVD's own waiter comes first
		notTriggered(t, cno)
		f.arrive(2)
		assert.Equal(t, []dat.Cookie{1, 2}, cookies(rig.Await(t, waiter).Events))

		sender, receiver := h.PairWith(ep.Config{RequestEVD: f.EVD}, ep.Config{})
		receiver.Recv(1)
		require.NoError(t, sender.PostSend(3, dat.CompletionUnsignalled))
		f.Holds(1)
		notTriggered(t, cno)
	})
}

func TestEVDMovesBetweenCNOs(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		first, second := newCNO(t, h), newCNO(t, h)
		f := newFeed(h, evd.Config{})
		require.NoError(t, f.EVD.SetCNO(first))
		f.arrive(1)
		awaitTrigger(t, first, f.Queue)

		require.NoError(t, f.EVD.SetCNO(second))
		assert.Same(t, second, rig.Get(t, f.EVD.Query).CNO)
		notTriggered(t, first)
		require.NoError(t, first.Close())
		refused(t, dat.ErrInvalidHandle, f.EVD.SetCNO(first))
		awaitTrigger(t, second, f.Queue)

		waiter := f.Park(t.Context(), 2)
		require.NoError(t, f.EVD.SetCNO(nil))
		require.NoError(t, second.Close())
		f.arrive(2)
		assert.Equal(t, []dat.Cookie{1, 2}, cookies(rig.Await(t, waiter).Events))
	})
}

func TestClosingACNOEndsItsWaiters(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		cno, ended := newCNO(t, h), make(chan error, 2)
		for range cap(ended) {
			go func() { ended <- rig.Err(cno.Wait(t.Context())) }()
		}
		silent(t, ended, "a wait ended by itself")
		require.NoError(t, cno.Close())
		for range cap(ended) {
			// A goroutine that had not got as far as waiting finds the handle closed.
			if err := rig.Await(t, ended); !errors.Is(err, dat.ErrInvalidHandle) {
				refused(t, dat.ErrAbort, err)
			}
		}
		rig.Await(t, cno.Ready())
	})
}
