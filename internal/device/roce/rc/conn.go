// Package rc is InfiniBand's reliable connection (IBTA volume 1, chapter 9): a requester,
// which sends a queue pair's requests until they are acknowledged, and a responder, which
// carries out the peer's. It knows no socket.
package rc

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// Link carries packets to the peer, and may lose, repeat and reorder them.
type Link interface {
	// Reserve returns room for the next packet, which is sent only if Commit follows.
	Reserve(size int) []byte
	Commit()
	// Flush sends what has been committed.
	Flush()
}

// Config is what the two connection managers agreed, and this side's own settings.
type Config struct {
	RemoteQP         device.QPNum
	PKey             uint16
	MTU              int
	SendPSN, RecvPSN wire.PSN

	ReadsIn, ReadsOut   int
	Retries, RNRRetries uint8
	RNRTimer            uint8
	AckTimeout          time.Duration
}

// Owner is told of a connection's start and end, with the connection locked.
type Owner interface {
	// Started comes at most once, and never after Stopped.
	Started()
	// Failed gives the cause of a fault. Stopped follows.
	Failed(error)
	// Stopped comes once, when the connection takes no more packets.
	Stopped()
}

// Conn is one end of a connection, and its queue pair's [emul.Conn].
type Conn struct {
	qp    *emul.QP
	owner Owner
	// Packets that were sent again: by this connection, and by all of its device's.
	resent      atomic.Uint64
	totalResent *atomic.Uint64

	mu               sync.Mutex
	started, stopped bool
	config           Config
	link             Link
	burst            emul.Burst
	requester        requester
	responder        responder
}

// New returns a connection that has yet to start. It adds its retransmissions to total.
func New(qp *emul.QP, owner Owner, total *atomic.Uint64) *Conn {
	c := &Conn{qp: qp, owner: owner, totalResent: total}
	c.requester.init(c)
	c.responder.init(c)
	return c
}

// Start makes the connection ready to receive and to send.
func (c *Conn) Start(config Config, link Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config, c.link, c.started = config, link, true
	if c.stopped {
		return
	}
	c.owner.Started()
	c.requester.start(config.SendPSN)
	c.responder.start(config.RecvPSN)
}

// BeginInput locks the connection for a run of calls to Receive and Congested.
func (c *Conn) BeginInput() { c.mu.Lock() }

// Receive handles a packet from the peer, whose CRC and P_Key are right.
func (c *Conn) Receive(h *wire.Header, payload []byte) {
	switch {
	case !c.started || c.stopped:
	case h.Opcode == wire.CNP:
		c.requester.congested()
	case h.Opcode.IsResponse():
		c.requester.receive(h, payload)
	case h.Opcode.IsReliable():
		c.responder.receive(h, payload)
	}
}

// Congested says that a router has marked a packet from the peer.
func (c *Conn) Congested() {
	if c.started && !c.stopped {
		c.responder.notifyCongestion()
	}
}

// EndInput sends what the packets call for, and unlocks the connection.
func (c *Conn) EndInput() {
	defer c.mu.Unlock()
	if !c.started || c.stopped {
		return
	}
	sent := c.requester.transmit()
	if sent || !c.responder.delayACK() {
		c.responder.acknowledge()
	}
	c.link.Flush()
}

// transmit sends what it can. An ACK that is owed goes last, where it can share the
// system call of a longer packet.
func (c *Conn) transmit() {
	c.requester.transmit()
	c.responder.acknowledge()
	c.link.Flush()
}

// PostSend implements [emul.Conn].
func (c *Conn) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return 0, emul.ErrNotConnected
	}
	n, bytes, err := c.qp.Sends.Post(wrs, sges)
	c.responder.notePost()
	if c.stopped {
		c.qp.Sends.Flush()
	} else if !c.burst.Postpone(c.qp, c, bytes+uint64(n)*wire.MaxOverhead) {
		c.transmit()
		c.burst.Sent()
	}
	return n, err
}

// PostBind implements [emul.Conn].
func (c *Conn) PostBind(wr device.BindWR) (device.Key, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return 0, emul.ErrNotConnected
	}
	key, err := c.qp.Sends.PostBind(wr)
	if c.stopped {
		c.qp.Sends.Flush()
	} else {
		c.transmit()
	}
	return key, err
}

// Flush implements [emul.Flusher], for posts that waited for more.
func (c *Conn) Flush(byTimer bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.burst.Due(byTimer) && !c.stopped {
		c.transmit()
		c.burst.Sent()
	}
}

// Acknowledge sends what waits, and repeats the latest ACK. It is for just before a
// disconnect, after which the peer would not ask again for one that was lost.
func (c *Conn) Acknowledge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started && !c.stopped {
		c.responder.repeatACK()
		c.transmit()
	}
}

// ReceivePosted implements [emul.Conn]. No message waits here: its sender tries again.
func (*Conn) ReceivePosted() {}

// Delivered implements [emul.Conn], by the sequence number that awaits its ACK.
func (c *Conn) Delivered() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return uint64(c.requester.unacked - sequence(c.config.SendPSN))
}

// Counts implements [device.Counter].
func (c *Conn) Counts() device.Counts {
	return device.Counts{Retransmissions: device.Counted(c.resent.Load())}
}

func (c *Conn) countResent() {
	c.resent.Add(1)
	c.totalResent.Add(1)
}

// Abandon implements [emul.Conn].
func (c *Conn) Abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
}

// Break ends the connection as a peer's silence would, but at once.
func (c *Conn) Break(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.stopped:
	case c.qp.Sends.Len() > 0:
		c.requester.fail(c.qp.Sends.Head(), device.StatusRetryExceeded, cause)
	default:
		c.fail(cause)
	}
}

func (c *Conn) fail(cause error) {
	c.owner.Failed(cause)
	c.stop()
}

// stop is the queue pair's error state. What has been received is still acknowledged.
func (c *Conn) stop() {
	if c.stopped {
		return
	}
	if c.started {
		c.responder.acknowledge()
		c.link.Flush()
	}
	c.stopped = true
	c.requester.stop()
	c.responder.stop()
	c.qp.Sends.Flush()
	c.qp.Inbox.Flush()
	c.owner.Stopped()
}

// reserve writes a packet's headers, and returns the room for its n bytes of payload.
// The caller fills that, and commits.
func (c *Conn) reserve(h *wire.Header, n int) []byte {
	h.PKey, h.DestQP = c.config.PKey, c.config.RemoteQP
	return h.Put(c.link.Reserve(wire.Size(h.Opcode, n)), n)
}

// send sends a packet with no payload, at the next flush.
func (c *Conn) send(h *wire.Header) {
	c.reserve(h, 0)
	c.link.Commit()
}

// packets returns how many packets carry a message.
func (c *Conn) packets(length int) int {
	if length <= c.config.MTU {
		return 1
	}
	return (length-1)/c.config.MTU + 1
}

// gap follows the packets that arrive after one was lost. Only the first calls for
// action, or each would start a retransmission of its own.
type gap struct {
	open   bool
	latest wire.PSN
}

// note reports whether a packet that is ahead of its turn shows a new loss: it is the
// first, or the sender has gone back and the missing packet was lost again.
func (g *gap) note(psn wire.PSN) bool {
	isNew := !g.open || psn.Sub(g.latest) < 0
	g.open, g.latest = true, psn
	return isNew
}
