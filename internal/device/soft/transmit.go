package soft

import (
	"errors"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// turnBytes is how much one connection moves, each way, before others get a turn.
const turnBytes = 2 << 20

// sender is the outbound half of the frame engine.
//
// What the socket does not take of a batch is copied to the backlog. So no
// registered memory is held between calls, and every frame can be finished
// whatever becomes of its region or queue pair.
type sender struct {
	queue   ring[sendEntry]
	written uint64 // entries before this one have reached the socket
	next    uint64 // and before this one, a batch
	offset  int    // the bytes of entry next that have
	reads   int    // reads and atomics that await a response

	responses ring[response]
	// Messages do not interleave: the two queues take turns between them.
	responding, midMessage bool

	msn    [wire.Queues]uint32 // the last used
	local  keyCache
	remote keyCache
	burst  burst

	backlog []byte
	store   *buffer // behind backlog
	piece   [1][]byte
	bytes   uint64 // ever written
	more    bool   // its turn ended with frames to send
	held    bool   // until the peer's first frame
	ended   bool
	err     error // why it ended, if not in order
}

// response is what a peer's read or atomic request is owed.
type response struct {
	msn    uint32
	read   wire.ReadRequest
	sent   int
	atomic bool
	result wire.AtomicResponse
}

// sendFault is a frame that could not be built. It is acted on once the frames
// before it have gone.
type sendFault struct {
	status device.Status // of entry next, unless a response failed
	err    error
	code   wire.Code
}

func (t *sender) wantsRoom() bool { return !t.ended && (t.more || len(t.backlog) > 0) }

func (t *sender) dropBacklog() {
	t.store.free()
	t.backlog, t.store, t.piece[0] = nil, nil, nil
}

// transmit writes what it can.
func (c *conn) transmit() {
	t := &c.tx
	t.more, t.burst.bytes = false, 0
	for limit := t.bytes + turnBytes; c.state != closed && c.drainBacklog(); {
		if c.state != open || t.held || !c.pickMessage() {
			return
		}
		if t.bytes >= limit {
			t.more = true
			return
		}
		spares := &c.qp.poller.spares
		b := spares.borrowBatch(c.crc)
		fault := c.fill(b)
		if size := b.size(); size > 0 {
			if n := c.write(b.gather()); n < size && !t.ended {
				t.store = spares.borrow(size - n)
				t.backlog = b.appendFrom(t.store.bytes[:0], n)
			}
		}
		spares.giveBackBatch(b)
		if len(t.backlog) == 0 {
			c.caughtUp()
		}
		if fault != nil {
			c.sendFailed(fault)
		}
		if len(t.backlog) > 0 {
			return
		}
	}
}

// write leaves it to the receiver to report a failure, because the input may
// still hold the reason: a Terminate, or the peer's orderly end.
func (c *conn) write(pieces [][]byte) int {
	n, err := c.sock.write(pieces)
	c.tx.bytes += uint64(n)
	if err != nil {
		c.tx.ended = true
		if !errors.Is(err, syscall.EPIPE) {
			c.tx.err = err
		}
	}
	return n
}

// drainBacklog reports whether the socket is ready for new frames.
func (c *conn) drainBacklog() bool {
	t := &c.tx
	if len(t.backlog) > 0 && !t.ended {
		t.piece[0] = t.backlog
		if t.backlog = t.backlog[c.write(t.piece[:]):]; len(t.backlog) > 0 {
			return false
		}
		t.dropBacklog()
		c.caughtUp()
	}
	return !t.ended
}

// caughtUp notes that every frame so far has reached the socket.
func (c *conn) caughtUp() {
	if !c.tx.ended {
		c.tx.written = c.tx.next
		c.retire()
	}
}

// retire completes the finished requests at the head of the queue.
func (c *conn) retire() {
	var done [8]device.Completion
	n := 0
	for queue := &c.tx.queue; queue.head < c.tx.next; queue.head++ {
		e := queue.at(queue.head)
		if !e.answered && (e.awaitsResponse() || queue.head >= c.tx.written) {
			break
		}
		if e.Flags&device.SendSignaled == 0 {
			continue
		}
		done[n] = device.Completion{ID: e.ID, QP: c.qp.num}
		if n++; n == len(done) {
			c.qp.sendCQ.push(false, done[:]...)
			n = 0
		}
	}
	if n > 0 {
		c.qp.sendCQ.push(false, done[:n]...)
	}
}

// dropSends forgets the requests and responses that are left. The oldest request
// completes as flushed, signalled or not, which marks where success ended.
func (c *conn) dropSends() {
	t := &c.tx
	if t.queue.len() > 0 && t.queue.at(t.queue.head).internal {
		t.queue.head++
	}
	if t.queue.len() > 0 {
		c.blame(t.queue.head, device.StatusFlushed)
	}
	for ; t.queue.len() > 0; t.queue.head++ {
		t.queue.at(t.queue.head).discardBinding()
	}
	t.next, t.reads, t.responses.head = t.queue.tail, 0, t.responses.tail
}

func (c *conn) sendFailed(fault *sendFault) {
	if fault.status == device.StatusFlushed {
		c.giveUpSending()
		return
	}
	if fault.code == wire.OK {
		c.blame(c.tx.next, fault.status)
		c.failLocally(fault.err)
		return
	}
	r := c.tx.responses.at(c.tx.responses.head)
	c.refuse(wire.Terminate{
		Code: fault.code, HasFrame: true, Request: r.read,
		Frame: wire.Header{Opcode: wire.OpReadRequest, MSN: r.msn, Length: wire.ReadRequestSize, Last: true},
	})
}
