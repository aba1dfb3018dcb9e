package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
)

// EventError is an event that a tool did not want.
type EventError struct{ Event dat.Event }

// Error names the DAT event and its cause.
func (e *EventError) Error() string {
	text := e.Event.Number.String()
	if e.Event.Number == dat.DTOCompletion {
		text += ": " + e.Event.Op.String()
	}
	switch {
	case e.Event.Err != nil:
		// A connection's cause names the event itself.
		return text + ": " + strings.TrimPrefix(e.Event.Err.Error(), text+": ")
	case e.Event.Number == dat.Disconnected:
		return text + ": the peer ended the connection early; its own output may say why"
	}
	return text + ": not expected now"
}

func (e *EventError) Unwrap() error { return e.Event.Err }

// Waiter takes the events of one EVD, for one goroutine, and bounds each wait.
// Set the exported fields before the first call, and call [Waiter.Stop] after the last.
type Waiter struct {
	EVD *evd.EVD
	// Timeout is the limit of each wait. Zero means none.
	Timeout time.Duration
	// Poll spins on the EVD and never sleeps.
	Poll bool
	// CNO, if set, is waited on in place of the EVD, which must be its only one.
	CNO *evd.CNO
	// Pacer is also for the goroutine's own polling loops.
	Pacer Pacer

	// A context for each wait would cost more than a fast wait does. So one is
	// kept until it expires, which may be before the current wait's deadline.
	parent, bounded context.Context
	cancel          context.CancelFunc
}

// Stop releases the waiter's timer. The waiter can still be used.
func (w *Waiter) Stop() {
	if w.cancel != nil {
		w.cancel()
	}
	w.parent, w.bounded, w.cancel = nil, nil, nil
}

// SetTimeout changes the limit of later waits.
func (w *Waiter) SetTimeout(timeout time.Duration) {
	w.Stop()
	w.Timeout = timeout
}

// Next returns the next event, whatever it is. After the time limit its error
// matches [dat.ErrTimeoutExpired].
func (w *Waiter) Next(ctx context.Context) (dat.Event, error) {
	if w.Timeout <= 0 {
		return w.take(ctx)
	}
	deadline := time.Now().Add(w.Timeout)
	for {
		if w.parent != ctx {
			w.Stop()
			w.parent = ctx
			w.bounded, w.cancel = context.WithDeadline(ctx, deadline)
		}
		event, err := w.take(w.bounded)
		if err == nil || w.bounded.Err() == nil || ctx.Err() != nil {
			return event, err
		}
		w.Stop()
		if !time.Now().Before(deadline) {
			return event, fmt.Errorf("%w: nothing came in %v (see --timeout)", dat.ErrTimeoutExpired, w.Timeout)
		}
	}
}

// Expect returns the next event, or an [EventError] unless that is a success with
// the number want. It passes over flushed completions, which say nothing of the
// cause: the connection's final event follows them, and must come to this EVD too.
func (w *Waiter) Expect(ctx context.Context, want dat.EventNumber) (dat.Event, error) {
	for {
		event, err := w.Next(ctx)
		switch {
		case err != nil:
			return event, fmt.Errorf("waiting for %v: %w", want, err)
		case event.Status == dat.StatusFlushed:
		case event.Number != want || event.Err != nil:
			return event, &EventError{event}
		default:
			return event, nil
		}
	}
}

func (w *Waiter) take(ctx context.Context) (dat.Event, error) {
	if !w.Poll && w.CNO == nil {
		return w.EVD.Wait(ctx)
	}
	if w.CNO == nil {
		w.Pacer.Begin()
		defer w.Pacer.End()
	}
	for {
		if err := ctx.Err(); err != nil {
			return dat.Event{}, err
		}
		if w.CNO != nil {
			if _, err := w.CNO.Wait(ctx); err != nil {
				return dat.Event{}, err
			}
		}
		if event, err := w.EVD.Dequeue(); !errors.Is(err, dat.ErrQueueEmpty) {
			return event, err
		}
		w.Pacer.Relax()
	}
}
