package emul

import (
	"slices"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// Inbox is the receive that a queue pair's present message is filling.
type Inbox struct {
	qp    *QP
	queue *recvQueue
	keys  localKeys
	waits atomic.Uint64

	id    device.WRID
	sges  []device.SGE
	size  int
	taken bool

	// The queue's lock guards these.
	place       link[Inbox]
	takenBefore uint64 // how many receives the queue had given out, at Await or Advanced
}

func (in *Inbox) init(q *QP, queue *recvQueue) {
	in.qp, in.queue = q, queue
	in.keys = localKeys{pd: queue.pd, need: device.AccessLocalWrite}
}

func (in *Inbox) fill(id device.WRID, sges []device.SGE) {
	in.id, in.taken = id, true
	in.sges = slices.Grow(in.sges[:0], len(sges))[:len(sges)]
	copySGEs(in.sges, sges)
	in.size = int(min(totalLength(sges), MaxMessage))
}

// Take puts the oldest posted receive in the empty inbox, and reports whether there was one.
func (in *Inbox) Take() bool { return in.queue.take(in, false) || in.missed() }

// Await is Take for a wire whose message can wait. After a false result, the connection's
// ReceivePosted is called when it should try again.
func (in *Inbox) Await() bool { return in.queue.take(in, true) || in.missed() }

func (in *Inbox) missed() bool {
	in.waits.Add(1)
	in.qp.pd.dev.receiveWaits.Add(1)
	return false
}

// Advanced reports whether connections that waited longer have been given receives, since
// Await or the last call. If so, this one's turn is coming.
func (in *Inbox) Advanced() bool {
	in.queue.mu.Lock()
	defer in.queue.mu.Unlock()
	before := in.takenBefore
	in.takenBefore = in.queue.posted.head
	return in.takenBefore != before
}

// Taken reports whether the inbox holds a receive.
func (in *Inbox) Taken() bool { return in.taken }

// Size is the most that the receive holds.
func (in *Inbox) Size() int { return in.size }

// Buffer is the receive's memory.
func (in *Inbox) Buffer() Buffer { return Buffer{in.sges, &in.keys} }

// Complete empties the inbox, if it holds a receive, and fills in the completion's ID and QP.
func (in *Inbox) Complete(completion device.Completion, solicited bool) {
	if in.taken {
		in.taken = false
		completion.ID, completion.QP = in.id, in.qp.num
		in.qp.recvCQ.push(solicited || completion.Status != device.StatusSuccess, completion)
	}
}

// Fail is Complete for a failure.
func (in *Inbox) Fail(status device.Status) { in.Complete(device.Completion{Status: status}, false) }

// Flush ends any wait, and completes any receive as flushed.
func (in *Inbox) Flush() {
	in.queue.mu.Lock()
	in.queue.stopWaiting(in)
	in.queue.mu.Unlock()
	in.Fail(device.StatusFlushed)
}
