//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// siw (Linux 6.12) answers a request before it starts to read from the socket,
// and finds frames that arrived in between only when more come. So the connecting
// side sends an empty write after each of these pauses.
var prodPauses = []time.Duration{200 * time.Millisecond, 2 * time.Second}

// prod sends those writes. The queue has room for them, and siw's library has a
// lock for posting, so the caller's own posts may go on.
func (q *qp) prod(pauses []time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped || len(pauses) == 0 {
		return
	}
	q.prodTimer = time.AfterFunc(pauses[0], func() {
		q.mu.Lock()
		if !q.stopped && !q.quiet.Load() {
			// A queue pair that refuses it has left service, which shows elsewhere.
			_, _ = q.PostSend([]device.SendWR{{ID: C.HIDDEN_ID, Opcode: device.OpWrite}}, nil)
		}
		q.mu.Unlock()
		q.prod(pauses[1:])
	})
}
