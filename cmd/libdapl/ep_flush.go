//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/dat"
)

// latePosts are those that came after the connection began to end. The Go API refuses
// them, and C takes and flushes them, behind whatever their queue still holds.
type latePosts struct {
	waiting atomic.Bool // there are some

	mu          sync.Mutex
	completions []dat.Event
}

// refusedPost returns the code for a post that the Go API refused. If it came too late,
// it succeeds, and completion will report it as flushed.
func (e *endpoint) refusedPost(err error, completion dat.Event) C.DAT_RETURN {
	if !errors.Is(err, dat.ErrDisconnected) || e.evdFor(completion.Op) == nil {
		return e.failed(err, C.DAT_INVALID_ARG3)
	}
	completion.EP, completion.Status, completion.Err = e.EP, dat.StatusFlushed, dat.StatusFlushed
	e.late.mu.Lock()
	e.late.completions = append(e.late.completions, completion)
	first := !e.late.waiting.Swap(true)
	e.late.mu.Unlock()

	// Each event of the endpoint that the program takes brings another try. The earlier
	// posts may all be suppressed and succeed, so the connection's end brings one too.
	e.flushLatePosts()
	if first && e.late.waiting.Load() {
		go func() {
			_, _ = e.WaitTimewait(context.Background()) // it fails if the endpoint is freed
			e.flushLatePosts()
		}()
	}
	return C.DAT_SUCCESS
}

func (e *endpoint) evdFor(op dat.Op) *dispatcher {
	if op == dat.OpRecv {
		return e.settings.Load().recvEVD
	}
	return e.settings.Load().requestEVD
}

// flushLatePosts reports those whose turn has come.
func (e *endpoint) flushLatePosts() {
	e.late.mu.Lock()
	defer e.late.mu.Unlock()
	if len(e.late.completions) == 0 {
		return
	}
	param, err := e.Query()
	e.late.completions = slices.DeleteFunc(e.late.completions, func(completion dat.Event) bool {
		ahead := param.PendingRequests
		if completion.Op == dat.OpRecv {
			ahead = param.PendingRecvs
		}
		if ahead == 0 && err == nil {
			e.evdFor(completion.Op).inner.Post(completion)
		}
		return ahead == 0
	})
	e.late.waiting.Store(len(e.late.completions) > 0)
}
