//go:build linux && !udapl_portable

package roce

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// probeInterval is how often each peer's address is probed, however many connections it has.
const probeInterval = 2 * time.Second

// maxWrongNonces is how many answers with a wrong nonce are looked at in each interval. It
// allows for late answers, and is far too few for a flood to hit on the right one.
const maxWrongNonces = 16

var errPeerGone = fmt.Errorf("the peer's RoCE port has closed, so its process has ended: %w", syscall.ECONNREFUSED)

// peers finds the peers whose process has died. A kernel would disconnect for one, but an
// embedded device goes with it, and its connections would stay for ever if idle.
//
// So each peer is sent a datagram that its connection manager ignores, and that its
// kernel answers with ICMP's "port unreachable" once the socket has gone.
type peers struct {
	port *port

	mu     sync.Mutex
	byAddr map[netip.Addr]*peer
	timer  *time.Timer // runs while there are any
}

type peer struct {
	queuePairs map[*queuePair]struct{}
	// nonce is the PSN of a probe. It keeps a host that is off the path from forging the answer.
	nonce       wire.PSN
	wrongNonces int
}

func (ps *peers) add(q *queuePair) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.timer == nil {
		ps.byAddr, ps.timer = map[netip.Addr]*peer{}, time.AfterFunc(probeInterval, ps.probeAll)
	}
	p := ps.byAddr[q.peer]
	if p == nil {
		p = &peer{queuePairs: map[*queuePair]struct{}{}}
		ps.byAddr[q.peer] = p
	}
	// The answer to an earlier probe says nothing of a process that has just connected.
	p.queuePairs[q], p.nonce = struct{}{}, wire.PSN(random24())
}

func (ps *peers) remove(q *queuePair) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byAddr[q.peer]; p != nil {
		delete(p.queuePairs, q)
		if len(p.queuePairs) == 0 {
			delete(ps.byAddr, q.peer)
		}
	}
}

// stop returns once no probe is being sent.
func (ps *peers) stop() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.timer != nil {
		ps.timer.Stop()
	}
	ps.byAddr = nil
}

func (ps *peers) probeAll() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.byAddr) == 0 {
		ps.timer = nil
		return
	}
	for addr, p := range ps.byAddr {
		p.wrongNonces = 0
		ps.probe(addr, p)
	}
	ps.timer.Reset(probeInterval)
}

func (ps *peers) probe(addr netip.Addr, p *peer) {
	to := ibcm.Address{GID: addr.As16(), QP: device.CMQueuePair, QKey: device.CMQKey, PKey: device.DefaultPKey}
	ps.port.sendDatagram(device.CMQueuePair, to, p.nonce, ibcm.IgnoredMAD())
}

// refused handles a "port unreachable", and returns the queue pairs that it ends.
func (ps *peers) refused(addr netip.Addr, sent *wire.Header) []*queuePair {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	switch p := ps.byAddr[addr]; {
	case p == nil:
	case sent.Opcode != wire.DatagramSend:
		ps.probe(addr, p) // Work is waiting, so find out now.
	case sent.PSN != p.nonce:
		p.wrongNonces++
	case p.wrongNonces < maxWrongNonces:
		return slices.Collect(maps.Keys(p.queuePairs))
	}
	return nil
}
