package ibcm

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// Linux's range of ports that nobody asked for by number.
const (
	firstDynamicPort = 32768
	dynamicPorts     = 28232
)

// Endpoint is where a connection manager takes requests. A zero field is the usual one.
type Endpoint struct {
	QP   device.QPNum
	QKey uint32
	PKey uint16
}

func (e Endpoint) withDefaults() Endpoint {
	return Endpoint{cmp.Or(e.QP, device.CMQueuePair), cmp.Or(e.QKey, device.CMQKey), cmp.Or(e.PKey, device.DefaultPKey)}
}

func (e Endpoint) takes(in received) bool {
	return in.to == e.QP && in.from.QKey == e.QKey && PKeysMatch(in.from.PKey, e.PKey)
}

// cmQueuePair is a datagram queue pair, which its listeners share.
type cmQueuePair struct {
	qKey      uint32
	listeners int
	pKeys     map[uint16]int // listeners by their key
}

// service is what a listener holds for itself.
type service struct {
	qp   device.QPNum
	port uint16
}

// Request is a peer's REQ.
type Request struct {
	Conn *Conn
	Port uint16
	// From is the address that the peer gave for itself, and Peer the one that it sent from.
	From  netip.AddrPort
	Peer  Address
	Terms Terms
	Route Route
}

// Listener takes the requests to one port.
type Listener struct {
	m     *Manager
	at    Endpoint
	port  uint16
	admit func(Request) Handler
}

// Listen takes a port, or a free one if port is 0. Each request goes to admit, which
// returns its handler, and then owes it a Destroy. If admit has no room it returns
// nil: the request is forgotten, and its peer will ask again.
func (m *Manager) Listen(at Endpoint, port uint16, admit func(Request) Handler) (*Listener, error) {
	at = at.withDefaults()
	m.mu.Lock()
	defer m.mu.Unlock()
	qp := m.queuePairs[at.QP]
	switch {
	case at.QP == device.CMQueuePair && at.QKey != device.CMQKey:
		return nil, fmt.Errorf("queue pair 1 has the Q_Key %#x; choose another queue pair for %#x: %w",
			device.CMQKey, at.QKey, syscall.EINVAL)
	case at.PKey == fullMember:
		return nil, fmt.Errorf("the P_Key %#x names no partition: %w", at.PKey, syscall.EINVAL)
	case qp != nil && qp.qKey != at.QKey:
		return nil, fmt.Errorf("queue pair %d already has listeners with the Q_Key %#x; use that key or another queue pair: %w",
			at.QP, qp.qKey, syscall.EADDRINUSE)
	}
	if port == 0 {
		port = m.freePort(at.QP)
	}
	if m.listeners[service{at.QP, port}] != nil {
		return nil, fmt.Errorf("port %d already has a listener: %w", port, syscall.EADDRINUSE)
	}
	if qp == nil {
		qp = &cmQueuePair{qKey: at.QKey, pKeys: map[uint16]int{}}
		m.queuePairs[at.QP] = qp
	}
	qp.listeners++
	qp.pKeys[at.PKey]++
	l := &Listener{m: m, at: at, port: port, admit: admit}
	m.listeners[service{at.QP, port}] = l
	return l, nil
}

// freePort returns a port with no listener, unless all have one.
func (m *Manager) freePort(qp device.QPNum) uint16 {
	for range dynamicPorts {
		m.lastPort = firstDynamicPort + (m.lastPort-firstDynamicPort+1)%dynamicPorts
		if m.listeners[service{qp, m.lastPort}] == nil {
			break
		}
	}
	return m.lastPort
}

// SourcePort returns a port for the local end of a request. It only labels the
// connection, so nothing is reserved.
func (m *Manager) SourcePort() uint16 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.freePort(device.CMQueuePair)
}

// Port returns the port that l holds.
func (l *Listener) Port() uint16 { return l.port }

// Close frees the port. The connections that came through it go on.
func (l *Listener) Close() {
	m, key := l.m, service{l.at.QP, l.port}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.listeners[key] != l {
		return
	}
	delete(m.listeners, key)
	qp := m.queuePairs[l.at.QP]
	qp.listeners--
	qp.pKeys[l.at.PKey]--
	if qp.pKeys[l.at.PKey] == 0 {
		delete(qp.pKeys, l.at.PKey)
	}
	if qp.listeners == 0 {
		delete(m.queuePairs, l.at.QP)
	}
}

// serves reports whether a datagram came to a queue pair that exists, with keys that it takes.
func (m *Manager) serves(in received) bool {
	if (Endpoint{}).withDefaults().takes(in) {
		return true
	}
	if qp := m.queuePairs[in.to]; qp != nil {
		for pKey := range qp.pKeys {
			if (Endpoint{in.to, qp.qKey, pKey}).takes(in) {
				return true
			}
		}
	}
	return false
}

// receiveRequest handles a REQ that is not a repeat.
func (m *Manager) receiveRequest(in received) {
	const reliableConnection = 0
	port, isIP := servicePort(in.serviceID)
	l := m.listeners[service{in.to, port}]
	from, data, hasHeader := parseIPHeader(in.PrivateData)
	switch {
	case in.localID == 0:
		m.refuse(in, rejectInvalidCommID)
	case !isIP || l == nil || !l.at.takes(in) || !PKeysMatch(in.route.PKey, l.at.PKey):
		m.refuse(in, device.RejectNoListener)
	case in.transport != reliableConnection:
		m.refuse(in, rejectInvalidTransport)
	case in.localGID != in.from.GID || in.remoteGID != m.config.GID:
		// Otherwise a request could aim this side's data at a third host.
		m.refuse(in, rejectInvalidGID)
	case in.route.MTU < MTU256 || in.route.MTU > MTU4096:
		m.refuse(in, RejectInvalidMTU)
	case !hasHeader:
		m.refuse(in, device.RejectConsumer)
	case m.endStale(in):
		m.refuse(in, device.RejectStale)
	default:
		c := &Conn{m: m, local: l.at, peer: in.replyAddress(), remoteID: in.localID, tid: in.tid, passive: true}
		c.route, c.route.PKey = in.route, l.at.PKey
		c.peer.PKey, c.peer.SL, c.peer.TrafficClass = l.at.PKey, in.route.SL, in.route.TrafficClass
		request := Request{Conn: c, Port: port, From: from, Peer: c.peer, Terms: in.Terms, Route: c.route}
		request.Terms.PrivateData = data
		c.handler = l.admit(request)
		if c.handler != nil {
			m.add(c)
			m.byRequest[c.requestKey()] = c
			c.learnRemoteQP(in)
			c.enter(reqReceived)
		}
	}
}

// endStale reports whether the queue pair that a REQ or REP offers is still in a
// connection here. Its peer has then forgotten that connection, so it is ended.
func (m *Manager) endStale(in received) bool {
	old := m.byRemoteQP[remoteQPKey{in.from.GID, in.guid, in.QP}]
	switch {
	case old == nil:
		return false
	case old.state == established:
		old.requestDisconnect()
	default:
		old.reject(device.RejectStale, nil, nil)
		old.raise(Event{Kind: device.Rejected, Reason: device.RejectStale})
	}
	return true
}
