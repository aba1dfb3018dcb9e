package rig

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
)

// Queue is an EVD whose events a test foretells, one by one.
type Queue struct {
	EVD *evd.EVD
	t   *testing.T
}

// Next waits for the next event.
func (q Queue) Next() dat.Event {
	q.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	event, err := q.EVD.Wait(ctx)
	require.NoError(q.t, err)
	return event
}

// Expect requires the next event to have the given number.
func (q Queue) Expect(number dat.EventNumber) dat.Event {
	q.t.Helper()
	event := q.Next()
	if event.Number != number {
		q.t.Fatalf("want %v, got %s", number, Describe(event))
	}
	return event
}

// Done requires the next event to be the success of an operation.
func (q Queue) Done(op dat.Op, cookie dat.Cookie) dat.Event {
	q.t.Helper()
	return q.Completed(op, cookie, dat.StatusSuccess)
}

// Completed requires the next event to be the end of an operation.
func (q Queue) Completed(op dat.Op, cookie dat.Cookie, status dat.Status) dat.Event {
	q.t.Helper()
	want := dat.Event{Number: dat.DTOCompletion, Op: op, Cookie: cookie, Status: status}
	if op == dat.OpBind {
		want.Number = dat.RMRBindCompletion
	}
	if status != dat.StatusSuccess {
		want.Err = status
	}
	event := q.Next()
	if Describe(event) != Describe(want) {
		q.t.Errorf("want %s, got %s", Describe(want), Describe(event))
		if event.Status == dat.StatusFlushed {
			_, final := q.UntilFinal()
			q.t.Logf("the connection ended with %s", Describe(final))
		}
		q.t.FailNow()
	}
	return event
}

// Failed requires the next event to be a connection's failure, and returns its cause.
func (q Queue) Failed(number dat.EventNumber, reason openibcma.Event) *openibcma.Cause {
	q.t.Helper()
	event := q.Expect(number)
	var cause *openibcma.Cause
	require.ErrorAs(q.t, event.Err, &cause)
	require.Equal(q.t, reason.String(), cause.Event.String(), "%v", cause)
	require.Equal(q.t, number, cause.Number)
	return cause
}

// Disconnected requires the next event to be an orderly end.
func (q Queue) Disconnected() {
	q.t.Helper()
	require.NoError(q.t, q.Expect(dat.Disconnected).Err)
}

// UntilFinal returns the events up to a connection's final one, and that.
func (q Queue) UntilFinal() (before []dat.Event, final dat.Event) {
	q.t.Helper()
	for final = q.Next(); !final.Number.Final(); final = q.Next() {
		before = append(before, final)
	}
	return before, final
}

// Empty requires that no event is queued.
func (q Queue) Empty() {
	q.t.Helper()
	event, err := q.EVD.Dequeue()
	require.ErrorIs(q.t, err, dat.ErrQueueEmpty, "unexpected %s", Describe(event))
}

// Holds waits until at least n events are queued, and takes none.
func (q Queue) Holds(n int) {
	q.t.Helper()
	Until(q.t, fmt.Sprintf("%d events are queued", n), func() bool { return Get(q.t, q.EVD.Query).Queued >= n })
}

// Outcome is how a wait ended.
type Outcome struct {
	Events []dat.Event
	Err    error
}

// Park starts a goroutine that waits for threshold events, and returns once it sleeps.
func (q Queue) Park(ctx context.Context, threshold int) <-chan Outcome {
	q.t.Helper()
	parks := Get(q.t, q.EVD.Query).Counters.Parks
	outcome := make(chan Outcome, 1)
	go func() {
		events := make([]dat.Event, threshold)
		n, err := q.EVD.WaitBatch(ctx, events, threshold)
		outcome <- Outcome{events[:n], err}
	}()
	Until(q.t, "the waiter parks", func() bool { return Get(q.t, q.EVD.Query).Counters.Parks > parks })
	return outcome
}

// Describe returns an event as text, without its handles.
func Describe(event dat.Event) string {
	text := event.Number.String()
	if event.Number == dat.DTOCompletion || event.Number == dat.RMRBindCompletion {
		text += fmt.Sprintf(" of %v %d with %v", event.Op, event.Cookie, event.Status)
	}
	if event.Err != nil {
		text += fmt.Sprintf(" (%v)", event.Err)
	}
	return text
}
