//go:build linux && cgo

package main

// #include <sched.h>
// #include "provider.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
)

// fromDevice is the streams for which C uDAPL returns an empty queue or a time-out bare.
const fromDevice = dat.StreamDTO | dat.StreamRMRBind

// nothingCame returns the code of a dequeue or a wait that has no event.
func (d *dispatcher) nothingCame(code dat.Return) C.DAT_RETURN {
	if d.takes(fromDevice) {
		return bare(code)
	}
	return failure(code, C.DAT_NO_SUBTYPE)
}

//export udapl_evd_dequeue
func udapl_evd_dequeue(h C.DAT_HANDLE, out *C.DAT_EVENT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	switch {
	case d == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	var event [1]dat.Event
	_, err := d.DequeueBatch(event[:])
	switch {
	case err == nil:
		return d.translate(&event[0], out)
	case errors.Is(err, dat.ErrQueueEmpty):
		d.shareProcessor()
		return d.nothingCame(dat.ErrQueueEmpty)
	}
	return result(err)
}

// missesPerYield makes a yield a small part of the cost of polling in vain.
const missesPerYield = 32

// shareProcessor follows a dequeue that found nothing. C programs poll without pause, and
// an embedded device often serves more of them than the machine has cores. Each message
// would then wait for the end of a time slice.
func (d *dispatcher) shareProcessor() {
	if d.owner.description.Library == "" && d.misses.Add(1)%missesPerYield == 0 {
		C.sched_yield()
	}
}

//export udapl_evd_wait
func udapl_evd_wait(h C.DAT_HANDLE, timeout C.DAT_TIMEOUT, threshold C.DAT_COUNT, out *C.DAT_EVENT, more *C.DAT_COUNT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	switch {
	case d == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG4)
	case more == nil:
		return invalidParameter(C.DAT_INVALID_ARG5)
	}
	var event [1]dat.Event
	err := d.wait(timeout, int(threshold), event[:])
	*more = count(d.inner.Queued())
	if err == nil {
		return d.translate(&event[0], out)
	}
	if errors.Is(err, dat.ErrTimeoutExpired) {
		return d.nothingCame(dat.ErrTimeoutExpired)
	}
	if param, queryErr := d.Query(); queryErr == nil && !param.Waitable {
		return result(err, C.DAT_INVALID_ARG3, C.DAT_INVALID_STATE_EVD_UNWAITABLE)
	}
	return result(err, C.DAT_INVALID_ARG3)
}

func (d *dispatcher) wait(timeout C.DAT_TIMEOUT, threshold int, event []dat.Event) error {
	if timeout == C.DAT_TIMEOUT_INFINITE {
		_, err := d.WaitBatch(context.Background(), event, threshold)
		return err
	}
	if !d.limit.inUse.TryLock() {
		return &dat.Error{Op: "dat_evd_wait", Code: dat.ErrInvalidState, Err: errors.New("another thread is waiting, and an EVD has one waiter at a time")}
	}
	defer d.limit.inUse.Unlock()
	_, err := d.WaitBatch(d.limit.start(duration(timeout)), event, threshold)
	d.limit.stop()
	if err == nil || !errors.Is(err, dat.ErrInterruptedCall) {
		return err
	}
	// A short time can be up before the wait has looked at the queue.
	if threshold > 1 {
		param, err := d.Query()
		if err != nil || param.Queued < threshold {
			return dat.ErrTimeoutExpired
		}
	}
	if _, err := d.DequeueBatch(event); err != nil {
		return dat.ErrTimeoutExpired
	}
	return nil
}

func duration(timeout C.DAT_TIMEOUT) time.Duration { return time.Duration(timeout) * time.Microsecond }

// timeLimit is a context that serves one wait after another until it expires, so that
// a wait with a time-out allocates nothing.
type timeLimit struct {
	inUse sync.Mutex
	ctx   context.Context // nil if a new one is needed
	timer *time.Timer
}

// expired is the context of a wait with a time-out of 0.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (l *timeLimit) start(timeout time.Duration) context.Context {
	switch {
	case timeout == 0:
		return expired
	case l.ctx == nil:
		ctx, cancel := context.WithCancel(context.Background())
		l.ctx, l.timer = ctx, time.AfterFunc(timeout, cancel)
	default:
		l.timer.Reset(timeout)
	}
	return l.ctx
}

func (l *timeLimit) stop() {
	if l.ctx != nil && !l.timer.Stop() {
		l.ctx = nil
	}
}
