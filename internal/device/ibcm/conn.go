package ibcm

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// state is where a connection stands. The REP is answered as it arrives, so there is
// no state for having one.
//
//	reqSent ────────────────┐               ┌─► dreqSent ─────┐
//	reqReceived ─► repSent ─┴─► established ┴─► dreqReceived ─┴─► timewait ─► closed
//
// A rejection or a time-out leads from the first three straight to closed.
type state uint8

const (
	reqSent state = iota + 1
	reqReceived
	repSent
	established
	dreqSent
	dreqReceived
	timewait
	closed
)

// maxOrphans bounds the destroyed connections that go on asking to disconnect.
const maxOrphans = 4096

// Event is something that has happened to a connection. A connection has at most one
// of each kind: Established, Rejected, Unreachable, Disconnected and TimewaitExit.
type Event struct {
	Kind device.EventKind
	// Err is ETIMEDOUT, if a message was never answered.
	Err error
	// Terms is the peer's REP, in the active side's Established. In Rejected it has
	// the private data.
	Terms  Terms
	Reason device.RejectReason
	Info   []byte
}

// Handler is told a connection's events, in order, until Destroy. On the active side
// it must make the queue pair ready in Established: the RTU leaves when it returns.
type Handler func(Event)

// Conn is one end of one connection attempt.
type Conn struct {
	m       *Manager
	handler Handler // nil once destroyed
	passive bool
	local   Endpoint
	peer    Address
	route   Route

	state             state
	localID, remoteID commID
	localQP           device.QPNum
	remoteQP          remoteQPKey
	tid               uint64 // of the exchange in progress
	rejection         rejection
	orphan            bool

	timer      *time.Timer // resends, or ends timewait
	unanswered retransmission
}

// Attempt describes a request.
type Attempt struct {
	// Peer is the other connection manager. Zero keys, and queue pair 0, are the usual ones.
	Peer Address
	// From and To are the addresses that the two applications see.
	From, To netip.AddrPort
	Terms    Terms
	// Route takes its PKey, SL and TrafficClass from Peer.
	Route Route
}

func checkSize(what string, data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("%d bytes of %s are over the limit of %d: %w", len(data), what, limit, syscall.EINVAL)
	}
	return nil
}

// Connect sends a REQ. It ends in Established, Rejected or Unreachable.
func (m *Manager) Connect(a Attempt, handler Handler) (*Conn, error) {
	if err := checkSize("private data", a.Terms.PrivateData, MaxConnectData); err != nil {
		return nil, err
	}
	there := Endpoint{a.Peer.QP, a.Peer.QKey, a.Peer.PKey}.withDefaults()
	c := &Conn{m: m, handler: handler, peer: a.Peer, route: a.Route, localQP: a.Terms.QP}
	c.local = Endpoint{PKey: there.PKey}.withDefaults()
	c.peer.QP, c.peer.QKey, c.peer.PKey = there.QP, there.QKey, there.PKey
	c.route.PKey, c.route.SL, c.route.TrafficClass = there.PKey, a.Peer.SL, a.Peer.TrafficClass
	out := &message{
		kind: req, Terms: a.Terms, guid: m.config.GUID, route: c.route, serviceID: serviceID(a.To.Port()),
		localLID: permissiveLID, remoteLID: cmp.Or(a.Peer.LID, permissiveLID),
		localGID: m.config.GID, remoteGID: a.Peer.GID,
		localTimeout: responseTimeout, remoteTimeout: responseTimeout, maxRetries: maxRetries,
	}
	out.PrivateData = withIPHeader(a.From, a.To.Addr(), a.Terms.PrivateData)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(c)
	c.tid = m.newTID(c.localID)
	c.enter(reqSent)
	c.sendUntilAnswered(out)
	return c, nil
}

// checkUnanswered says why a request cannot be answered, if so.
func (c *Conn) checkUnanswered() error {
	if c.state != reqReceived {
		return fmt.Errorf("the request has been answered already, or its sender has given up: %w", syscall.EINVAL)
	}
	return nil
}

// Accept sends a REP, for a queue pair that is ready. It ends as Connect does.
func (c *Conn) Accept(terms Terms) error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	if err := cmp.Or(checkSize("private data", terms.PrivateData, MaxAcceptData), c.checkUnanswered()); err != nil {
		return err
	}
	c.localQP = terms.QP
	c.enter(repSent)
	c.sendUntilAnswered(&message{kind: rep, Terms: terms, guid: c.m.config.GUID})
	return nil
}

// Reject answers a request with a REJ, which is sent again if the request is.
func (c *Conn) Reject(reason device.RejectReason, info, privateData []byte) error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	err := cmp.Or(checkSize("private data", privateData, MaxRejectData),
		checkSize("rejection information", info, MaxRejectInfo), c.checkUnanswered())
	if err != nil {
		return err
	}
	c.reject(reason, info, privateData)
	return nil
}

// Notify says that the peer's data has come, which proves as much as its RTU.
func (c *Conn) Notify() {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	c.confirm()
}

// Disconnect sends a DREQ, or answers the peer's. Disconnected follows, unless it came
// first, and then TimewaitExit. A second call does nothing.
func (c *Conn) Disconnect() error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	switch c.state {
	case reqSent, reqReceived, repSent:
		return fmt.Errorf("the connection is not established: %w", syscall.ENOTCONN)
	case established:
		c.requestDisconnect()
	case dreqReceived:
		c.answerDisconnect()
	case dreqSent, timewait, closed:
	}
	return nil
}

// Destroy ends the events, and tells the peer whatever ends the connection from its state.
func (c *Conn) Destroy() {
	m := c.m
	m.mu.Lock()
	defer m.mu.Unlock()
	c.handler = nil
	switch c.state {
	case reqSent:
		c.rejectForTimeout()
	case reqReceived, repSent:
		c.reject(device.RejectConsumer, nil, nil)
	case established:
		c.requestDisconnect()
	case dreqReceived:
		c.answerDisconnect()
	case dreqSent, timewait, closed:
	}
	if c.state != dreqSent || m.orphans >= maxOrphans {
		c.enter(closed)
	} else if !c.orphan {
		// The peer has no other way to learn of the end, so the DREQ is still repeated.
		if m.orphans == 0 {
			m.noOrphans = make(chan struct{})
		}
		m.orphans++
		c.orphan = true
	}
}

// enter is the one place that changes the state. It stops the old state's timer.
func (c *Conn) enter(next state) {
	if c.state == closed {
		return
	}
	m := c.m
	c.stopTimer()
	if next == timewait && c.handler == nil {
		next = closed // Nobody waits for the end of it.
	}
	c.state = next
	if next > established && m.byRemoteQP[c.remoteQP] == c {
		delete(m.byRemoteQP, c.remoteQP)
	}
	if next == timewait {
		// The ACK timeout is twice a packet's lifetime.
		c.startTimer(min(c.route.AckTimeout.Duration(), answerLimit), c.endTimewait)
	}
	if next != closed {
		return
	}
	delete(m.conns, c.localID)
	if c.passive {
		delete(m.byRequest, c.requestKey())
		m.history.add(c.requestKey(), c.rejection)
	}
	if c.orphan {
		m.orphans--
		if m.orphans == 0 {
			close(m.noOrphans)
		}
	}
}

func (c *Conn) requestKey() requestKey { return requestKey{c.peer.GID, c.remoteID} }

func (c *Conn) learnRemoteQP(in received) {
	c.remoteQP = remoteQPKey{in.from.GID, in.guid, in.QP}
	c.m.byRemoteQP[c.remoteQP] = c
}

func (c *Conn) raise(event Event) {
	if c.handler != nil {
		c.handler(event)
	}
}

// send addresses out, sends it, and returns its bytes.
func (c *Conn) send(out *message) []byte {
	out.tid, out.localID, out.remoteID = c.tid, c.localID, c.remoteID
	mad := out.marshal()
	c.m.carrier.Send(c.local.QP, c.peer, mad)
	return mad
}

func (c *Conn) reject(reason device.RejectReason, info, privateData []byte) {
	c.rejection = rejection{reason, c.localID, string(info), string(privateData)}
	about := aboutOther
	if c.state == reqReceived {
		about = aboutREQ
	}
	c.send(c.rejection.message(about))
	c.enter(closed)
}

// rejectForTimeout gives the GUID, by which Linux finds the connection for this reason.
func (c *Conn) rejectForTimeout() {
	c.reject(device.RejectTimeout, binary.BigEndian.AppendUint64(nil, c.m.config.GUID), nil)
}

// confirm establishes a passive side, whose peer has shown that it has the REP.
func (c *Conn) confirm() {
	if c.state == repSent {
		c.enter(established)
		c.raise(Event{Kind: device.Established})
	}
}

func (c *Conn) requestDisconnect() {
	c.tid = c.m.newTID(c.localID)
	c.enter(dreqSent)
	c.sendUntilAnswered(&message{kind: dreq, Terms: Terms{QP: c.remoteQP.qp}})
}

func (c *Conn) answerDisconnect() {
	c.send(&message{kind: drep})
	c.enter(timewait)
}

func (c *Conn) endTimewait() {
	c.enter(closed)
	c.raise(Event{Kind: device.TimewaitExit})
}
