// Package ibcm is InfiniBand's connection manager (IBTA volume 1, chapter 12), with
// the RDMA CM's IP addressing, over anything that carries datagrams.
//
// It exchanges the terms of two queue pairs and never touches one. One lock guards
// a [Manager] and all its connections. Handlers and the [Carrier] are called under
// it, so they must neither block nor call back.
package ibcm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// fullMember is the bit of a P_Key that is not the partition's number.
const fullMember = 0x8000

// permissiveLID stands for the LID of a port that has none, or whose LID is not known.
const permissiveLID = 0xffff

// PKeysMatch reports whether two keys are of one partition, and one of them is a full member's.
func PKeysMatch(a, b uint16) bool {
	return a&^fullMember != 0 && a&^fullMember == b&^fullMember && (a|b)&fullMember != 0
}

// Address is the far end of a datagram, with the keys and the class that it travels under.
type Address struct {
	GID          GID
	LID          uint16
	QP           device.QPNum
	QKey         uint32
	PKey         uint16
	SL           uint8
	TrafficClass uint8
}

// Carrier sends datagrams, which it may lose, repeat and reorder.
type Carrier interface {
	// Send sends a MAD from a local queue pair. It does not keep or change mad.
	Send(from device.QPNum, to Address, mad []byte)
}

// Config describes the local port.
type Config struct {
	GID GID
	// GUID must be the same after a restart, for peers to recognise stale connections.
	GUID uint64
}

// Manager is the connection manager of one port.
type Manager struct {
	config  Config
	carrier Carrier

	mu         sync.Mutex
	listeners  map[service]*Listener
	queuePairs map[device.QPNum]*cmQueuePair // those with listeners
	conns      map[commID]*Conn
	byRequest  map[requestKey]*Conn  // passive ones, to recognise a repeated REQ
	byRemoteQP map[remoteQPKey]*Conn // to recognise a stale connection
	history    history
	lastPort   uint16
	lastTID    uint32

	// Destroyed connections whose DREQ awaits its answer, and a signal that none is left.
	orphans   int
	noOrphans chan struct{}
}

// requestKey is a connection as the side that asked for it names it.
type requestKey struct {
	gid GID
	id  commID
}

// remoteQPKey is a peer's queue pair. With the GID in it, no host can end another's connection.
type remoteQPKey struct {
	gid  GID
	guid uint64
	qp   device.QPNum
}

// New returns a manager that sends through carrier. Give it what arrives with [Manager.Receive].
func New(config Config, carrier Carrier) *Manager {
	return &Manager{
		config: config, carrier: carrier, lastPort: firstDynamicPort + uint16(random()%dynamicPorts),
		listeners: map[service]*Listener{}, queuePairs: map[device.QPNum]*cmQueuePair{},
		conns: map[commID]*Conn{}, byRequest: map[requestKey]*Conn{}, byRemoteQP: map[remoteQPKey]*Conn{},
	}
}

func random() uint32 {
	var b [4]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.BigEndian.Uint32(b[:])
}

// add names c at random, so that only a host that sees its messages can forge more.
func (m *Manager) add(c *Conn) {
	for c.localID == 0 || m.conns[c.localID] != nil {
		c.localID = commID(random())
	}
	m.conns[c.localID] = c
}

func (m *Manager) newTID(id commID) uint64 {
	m.lastTID++
	return uint64(m.lastTID)<<32 | uint64(id)
}

// Drain waits until the DREQ of each destroyed connection has been answered, or ctx ends.
func (m *Manager) Drain(ctx context.Context) {
	m.mu.Lock()
	orphans, done := m.orphans, m.noOrphans
	m.mu.Unlock()
	if orphans > 0 {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Close forgets all connections and stops their timers, without a word to their peers.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.conns {
		c.enter(closed)
	}
}

// received is a message with its two ends.
type received struct {
	*message
	from Address
	to   device.QPNum
}

// Receive handles a datagram that came to a local queue pair, and keeps no part of mad.
// What is malformed, or has the wrong keys, is dropped.
func (m *Manager) Receive(from Address, to device.QPNum, mad []byte) {
	parsed, err := parse(mad)
	if err != nil {
		return
	}
	in := received{parsed, from, to}
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.find(in)
	switch {
	case c != nil:
		if c.local.takes(in) {
			c.receive(in)
		}
	case m.answerFromHistory(in):
	case !m.serves(in):
	case in.kind == req:
		m.receiveRequest(in)
	case in.kind == rep:
		// The connect was given up, and the REJ that said so may have been lost.
		m.refuse(in, rejectInvalidCommID)
	case in.kind == dreq:
		m.answer(in, &message{kind: drep})
	}
}

// find returns the connection that a message names, if any.
func (m *Manager) find(in received) *Conn {
	// A side that gives up before the REP does not know the other's name for the connection.
	if in.kind == req || in.kind == rej && in.remoteID == 0 {
		return m.byRequest[requestKey{in.from.GID, in.localID}]
	}
	c := m.conns[in.remoteID]
	if c == nil || c.peer.GID != in.from.GID {
		return nil
	}
	if c.state == reqSent {
		if in.kind == dreq {
			return nil
		}
	} else if c.remoteID != in.localID {
		return nil
	}
	return c
}

// answer replies to a message that has no connection.
func (m *Manager) answer(in received, out *message) {
	out.tid, out.remoteID = in.tid, in.localID
	out.localID = cmp.Or(out.localID, in.remoteID)
	m.carrier.Send(in.to, in.replyAddress(), out.marshal())
}

// replyAddress keeps the Q_Key that came, unless it goes to queue pair 1, which has its own.
func (in received) replyAddress() Address {
	to := in.from
	if to.QP == device.CMQueuePair {
		to.QKey = device.CMQKey
	}
	return to
}

// refuse rejects a REQ or a REP that has no connection.
func (m *Manager) refuse(in received, reason device.RejectReason) {
	out := &message{kind: rej, reason: reason, subject: aboutREQ}
	if in.kind == rep {
		out.subject = aboutREP
	}
	m.answer(in, out)
}

// The reasons that the manager gives by itself, beside those that package device names.
const (
	rejectInvalidCommID    device.RejectReason = 6
	rejectInvalidTransport device.RejectReason = 9
	rejectInvalidGID       device.RejectReason = 12
	// RejectInvalidMTU says that the path's MTU is too large for the side that rejects.
	RejectInvalidMTU device.RejectReason = 26
)
