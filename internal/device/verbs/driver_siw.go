//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
)

// siw is the kernel's soft iWARP. Its hooks are long enough for more files, which are
// named driver_siw_*.go.
var siw = driver{
	name:           "siw",
	holdsUpRemoval: true,
	// A queued answer to an empty read has the buffer of the request before it.
	caps:  device.CapFragileEmptyReads,
	lacks: device.CapReadNeedsRemoteWrite,
	// It loses the flag of a solicited message.
	noSolicitedArming: true,
	endedErrno:        syscall.ENOTCONN,
	// It refuses a receive with no SGE, and takes the length of such a read from
	// whatever last used its place in the queue.
	emptyNeedsSGE:        true,
	doorbellIsCommand:    true,
	doorbellHidesRefusal: true,
	markReceives:         true,
	reportsZeroDepths:    true,

	spareSends: device.FirstFrameReminders,
	newHooks:   newSIWAdapter,
	hooked: []string{
		"cover-mapping-offset", "fence-deregistration", "order-completions", "hold-behind-reads", "signal-large-requests",
		"first-frame-rule",
	},
}

// siwAdapter implements [adapterHooks].
type siwAdapter struct {
	noHooks
	cover       *C.struct_ibv_cq
	connections atomic.Int32 // queue pairs that are connected, and not stopped
	unread      unreadSearch
	pauses      pauses
}

// newSIWAdapter covers offset 0x90000 of the context with a mapping that starts
// below it. siw's library takes that offset for a failure, and as the kernel
// hands out the lowest free one, every later queue would be refused there.
func newSIWAdapter(a *adapter) (adapterHooks, error) {
	const entries = 1 << 15 // of 32 bytes each
	cover, errno := C.ibv_create_cq(a.context, entries, nil, nil, 0)
	if cover == nil {
		return nil, notCreated("ibv_create_cq", errno)
	}
	return &siwAdapter{cover: cover}, nil
}

func (s *siwAdapter) close() {
	s.unread.stop()
	C.ibv_destroy_cq(s.cover)
}

func (s *siwAdapter) hookCQ(c *cq) cqHooks { return newSIWCQ(c.poll, c.Wake) }

func (s *siwAdapter) hookQP(q *qp) qpHooks {
	hooks := &siwQP{qp: q, owner: s}
	hooks.sends = siwSendQueue{num: q.num, submit: q.post, cq: q.send.rawCQ.cq.hooks.(*siwCQ)}
	hooks.sends.cq.join(&hooks.sends)
	hooks.recvCQ = hooks.sends.cq
	if q.recv.rawCQ != nil {
		hooks.recvCQ = q.recv.rawCQ.cq.hooks.(*siwCQ)
		hooks.recvCQ.join(&hooks.sends)
	}
	return hooks
}

// deregistered waits for a peer's write that was being placed, as siw does not. It
// checks the key for each piece, and copies that with preemption off, so the copy is
// over after one RCU grace period, which is what this barrier waits for.
func (s *siwAdapter) deregistered(m *mr) {
	const membarrierGlobal = 1
	if m.access&device.AccessRemoteWrite != 0 && s.connections.Load() > 0 {
		_, _, _ = unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0) // A kernel that refuses has no other way.
	}
}

// siwQP implements [qpHooks].
type siwQP struct {
	*qp
	owner  *siwAdapter
	sends  siwSendQueue
	recvCQ *siwCQ
	first  firstFrames
}

func (q *siwQP) post(wrs []device.SendWR, sges []device.SGE) (int, error) {
	return q.sends.post(wrs, sges)
}

func (q *siwQP) stopped() {
	q.endFirstFrames()
	q.sends.stop()
	q.sends.cq.leave(&q.sends)
	q.recvCQ.leave(&q.sends)
}
