package soft

import (
	"encoding/binary"
	"errors"
	"math"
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

// dropSends forgets the requests and responses that are left.
func (c *conn) dropSends() {
	t := &c.tx
	for ; t.queue.len() > 0; t.queue.head++ {
		t.queue.at(t.queue.head).discardBinding()
	}
	t.next, t.reads, t.responses.head = t.queue.tail, 0, t.responses.tail
}

func (c *conn) sendFailed(fault *sendFault) {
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

// pickMessage chooses the queue that the next frame comes from, if any has one.
func (c *conn) pickMessage() bool {
	t := &c.tx
	if t.midMessage {
		return true
	}
	request := t.next < t.queue.tail
	if request && t.reads > 0 {
		e := t.queue.at(t.next)
		request = e.Flags&device.SendFence == 0 && (!e.awaitsResponse() || t.reads < c.readsOut)
	}
	if owed := t.responses.len() > 0; owed != request {
		t.responding = owed
	}
	return request || t.responding && t.responses.len() > 0
}

// fill adds frames to b until it is full or none is ready.
func (c *conn) fill(b *batch) (fault *sendFault) {
	for added := true; added && c.pickMessage(); {
		if c.tx.responding {
			added, fault = c.frameResponse(b)
		} else {
			added, fault = c.frameRequest(b)
		}
	}
	return fault
}

// framed notes one more frame of the present message.
func (t *sender) framed(last bool) {
	if t.midMessage = !last; !last {
		return
	}
	if t.responding {
		t.responses.head++
	} else {
		t.next, t.offset = t.next+1, 0
	}
	t.responding = !t.responding
}

func (t *sender) nextMSN(queue wire.Queue) uint32 {
	t.msn[queue]++
	return t.msn[queue]
}

func (c *conn) frameResponse(b *batch) (bool, *sendFault) {
	t := &c.tx
	r := t.responses.at(t.responses.head)
	left := uint64(r.read.Length) - uint64(r.sent)
	n := int(min(left, maxPayload))
	if !b.fits(n) {
		return false, nil
	}
	if r.atomic {
		var payload [wire.AtomicResponseSize]byte
		b.control(wire.OpAtomicResponse, t.nextMSN(wire.QueueAtomicResponse), r.result.Append(payload[:0]))
		t.framed(true)
		return true, nil
	}
	h := wire.Header{
		Opcode: wire.OpReadResponse, STag: r.read.SinkSTag, Offset: r.read.SinkOffset + uint64(r.sent),
		Length: n, Last: uint64(n) == left,
	}
	before := b.begin(&h)
	if n > 0 {
		source, g, code := c.holdRemote(&t.remote, r.read.SourceSTag, r.read.SourceOffset+uint64(r.sent), n,
			device.AccessRemoteRead)
		if code != wire.OK {
			b.rewind(before)
			return false, &sendFault{code: code}
		}
		b.add(source, g, true)
	}
	b.end(n)
	r.sent += n
	t.framed(h.Last)
	return true, nil
}

// holdRemote checks a peer's access to n bytes, and holds them.
func (c *conn) holdRemote(cache *keyCache, stag uint32, addr uint64, n int, need device.Access) ([]byte, *grant, wire.Code) {
	g, code := cache.remote(c.qp, device.Key(stag), addr, uint64(n), need)
	if code != wire.OK {
		return nil, nil, code
	}
	if memory := g.hold(addr, n); memory != nil {
		return memory, g, wire.OK
	}
	return nil, nil, wire.InvalidSTag
}

func (c *conn) frameRequest(b *batch) (bool, *sendFault) {
	e := c.tx.queue.at(c.tx.next)
	switch {
	case e.awaitsResponse():
		return c.frameQuery(b, e)
	case e.Opcode != opBind && e.Opcode != device.OpLocalInvalidate:
		return c.frameData(b, e)
	case len(b.held) > 0:
		// Revoking a key waits for those who hold it, which this batch might.
		return false, nil
	}
	if err := c.changeWindow(e); err != nil {
		return false, &sendFault{status: device.StatusWindowBind, err: err}
	}
	c.tx.framed(true)
	return true, nil
}

func (c *conn) changeWindow(e *sendEntry) error {
	if e.Opcode == opBind {
		err := e.binding.bind()
		if err == nil {
			e.binding = nil
		}
		return err
	}
	if g := c.dev.keys.find(e.RKey); g != nil && !g.invalidate(c.qp.pd) {
		return errors.New("only the key of a type 2 window in its own zone can be invalidated")
	}
	return nil
}

// frameQuery adds a read or atomic request. A read's sink is named by the
// request's own number, so the peer learns no key and can answer nowhere else.
func (c *conn) frameQuery(b *batch, e *sendEntry) (bool, *sendFault) {
	if c.readsOut == 0 {
		return false, &sendFault{
			status: device.StatusLocalQPOperation,
			err:    errors.New("the connection was set up with no RDMA reads or atomics in this direction"),
		}
	}
	if !b.fits(0) {
		return false, nil
	}
	e.msn = c.tx.nextMSN(wire.QueueRequest)
	var payload [wire.AtomicRequestSize]byte
	if e.isAtomic() {
		request := wire.AtomicRequest{
			Op: wire.FetchAdd, ID: e.msn, STag: uint32(e.RKey), Offset: e.RemoteAddr,
			Data: e.CompareAdd, CompareMask: math.MaxUint64,
		}
		if e.Opcode == device.OpCompareSwap {
			request.Op, request.Data, request.Mask, request.Compare = wire.CompareSwap, e.Swap, math.MaxUint64, e.CompareAdd
		}
		b.control(wire.OpAtomicRequest, e.msn, request.Append(payload[:0]))
	} else {
		request := wire.ReadRequest{
			SinkSTag: e.msn, Length: uint32(e.length), SourceSTag: uint32(e.RKey), SourceOffset: e.RemoteAddr,
		}
		b.control(wire.OpReadRequest, e.msn, request.Append(payload[:0]))
	}
	c.tx.reads++
	c.tx.framed(true)
	return true, nil
}

// frameData adds one frame of a send or a write.
func (c *conn) frameData(b *batch, e *sendEntry) (bool, *sendFault) {
	t := &c.tx
	n := min(e.length-t.offset, maxPayload)
	if !b.fits(n) {
		return false, nil
	}
	solicited := e.Flags&device.SendSolicited != 0
	h := wire.Header{Offset: uint64(t.offset), Length: n, Last: t.offset+n == e.length}
	if e.Opcode == device.OpWrite || e.Opcode == device.OpWriteImm {
		h.Opcode, h.STag, h.Offset = wire.OpWrite, uint32(e.RKey), e.RemoteAddr+h.Offset
	} else {
		if !t.midMessage {
			e.msn = t.nextMSN(wire.QueueSend)
		}
		h.Opcode, h.MSN = wire.OpSend, e.msn
		if e.Opcode == device.OpSendInvalidate {
			h.Opcode, h.STag = wire.OpSendInvalidate, uint32(e.RKey)
		}
		if solicited {
			h.Opcode += wire.OpSendSE - wire.OpSend
		}
	}
	before := b.begin(&h)
	sges := t.queue.list(t.next, int(e.NumSGE))
	for end := t.offset + n; t.offset < end; {
		source, g := t.local.local(c.qp, sges, t.offset, end-t.offset, 0)
		if source == nil {
			b.rewind(before)
			return false, &sendFault{status: device.StatusLocalProtection, err: errLocalAccess}
		}
		b.add(source, g, false)
		t.offset += len(source)
	}
	b.end(n)
	if h.Last && e.Opcode == device.OpWriteImm {
		op := wire.OpImmediate
		if solicited {
			op = wire.OpImmediateSE
		}
		var payload [wire.ImmediateSize]byte
		binary.NativeEndian.PutUint32(payload[:], e.Imm)
		e.msn = t.nextMSN(wire.QueueSend)
		b.control(op, e.msn, payload[:])
	}
	t.framed(h.Last)
	return true, nil
}
