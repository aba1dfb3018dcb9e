package ibcm

import (
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

// latency is how long a datagram takes, unless a test says otherwise.
const latency = time.Millisecond

// network joins managers, in virtual time.
type network struct {
	t     *testing.T
	hosts map[GID]*host

	mu   sync.Mutex
	sent []datagram
	// delays says when each copy of a datagram arrives. With none it is lost.
	delays func(datagram) []time.Duration
}

type datagram struct {
	*message
	source device.QPNum
	to     Address
}

type host struct {
	*Manager
	net  *network
	addr netip.Addr
}

// simulate runs test with two hosts, and then checks that they hold nothing.
func simulate(t *testing.T, test func(n *network, a, b *host)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &network{t: t, hosts: map[GID]*host{}}
		n.lose(func(datagram) bool { return false })
		test(n, n.add("192.0.2.1"), n.add("192.0.2.2"))
		n.run(time.Hour)
		for _, h := range n.hosts {
			h.mu.Lock()
			assert.Zero(t, len(h.conns)+len(h.byRequest)+len(h.byRemoteQP)+h.orphans, "what %v still holds", h.addr)
			assert.LessOrEqual(t, len(h.history.outcomes), maxHistory)
			h.mu.Unlock()
		}
	})
}

func (n *network) add(addr string) *host {
	h := &host{net: n, addr: netip.MustParseAddr(addr)}
	h.Manager = New(Config{GID: h.addr.As16(), GUID: uint64(len(n.hosts) + 1)}, h)
	n.hosts[h.addr.As16()] = h
	return h
}

func (*network) run(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *network) lose(lost func(datagram) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delays = func(d datagram) []time.Duration {
		if lost(d) {
			return nil
		}
		return []time.Duration{latency}
	}
}

// loseFirst loses one datagram of a kind.
func (n *network) loseFirst(k kind) {
	done := false
	n.lose(func(d datagram) bool {
		lost := d.kind == k && !done
		done = done || lost
		return lost
	})
}

// all returns the datagrams of a kind that were sent.
func (n *network) all(k kind) (found []datagram) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, d := range n.sent {
		if d.kind == k {
			found = append(found, d)
		}
	}
	return found
}

func (h *host) Send(source device.QPNum, to Address, mad []byte) {
	n := h.net
	parsed, err := parse(mad)
	if !assert.NoError(n.t, err) { //nolint:testifylint // Only the test's own goroutine may stop it.
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	d := datagram{parsed, source, to}
	n.sent = append(n.sent, d)
	peer, from := n.hosts[to.GID], Address{GID: h.config.GID, QP: source, QKey: to.QKey, PKey: to.PKey}
	for _, delay := range n.delays(d) {
		if peer != nil {
			time.AfterFunc(delay, func() { peer.Receive(from, to.QP, mad) })
		}
	}
}

// end is a connection with the events that it has had.
type end struct {
	*Conn
	request Request

	mu     sync.Mutex
	events []Event
}

func (e *end) handle(event Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, event)
}

func (e *end) kinds() (kinds []device.EventKind) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range e.events {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

func (e *end) event(i int) Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.events[i]
}

const testPort = 7

// listen returns the requests to testPort.
func (h *host) listen(at Endpoint, room int) chan *end {
	requests := make(chan *end, room)
	_, err := h.Listen(at, testPort, func(r Request) Handler {
		e := &end{Conn: r.Conn, request: r}
		select {
		case requests <- e:
			return e.handle
		default:
			return nil
		}
	})
	require.NoError(h.net.t, err)
	return requests
}

// connect asks for testPort on a peer, for queue pair qp.
func (h *host) connect(to *host, via Address, qp device.QPNum, data ...byte) *end {
	via.GID = to.addr.As16()
	e := &end{}
	var err error
	e.Conn, err = h.Connect(Attempt{
		Peer: via, From: netip.AddrPortFrom(h.addr, 1000), To: netip.AddrPortFrom(to.addr, testPort),
		Terms: Terms{QP: qp, PSN: 100, ReadsIn: 1, ReadsOut: 2, PrivateData: data}, Route: Route{MTU: MTU4096, AckTimeout: 17},
	}, e.handle)
	require.NoError(h.net.t, err)
	return e
}

// establish returns both ends of a connection.
func (n *network) establish(a, b *host, requests chan *end) (active, passive *end) {
	active = a.connect(b, Address{}, 10)
	passive = <-requests
	require.NoError(n.t, passive.Accept(Terms{QP: 20}))
	n.run(10 * time.Second)
	n.expect(active, device.Established)
	n.expect(passive, device.Established)
	return active, passive
}

func (n *network) expect(e *end, kinds ...device.EventKind) {
	n.t.Helper()
	require.Equal(n.t, kinds, e.kinds())
}
