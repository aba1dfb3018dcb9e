//go:build linux && !udapl_portable

package roce

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/rc"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

const (
	// pathAckTimeout is what a request offers the peer, as Linux does. It is also the timewait.
	pathAckTimeout ibcm.Timeout = 17 // 0.54 s
	// ownAckTimeout is longer, because a peer in software stops with its process. It
	// delays only the giving up, not the retransmissions.
	ownAckTimeout ibcm.Timeout = 20 // 4.3 s
)

// queuePair is a queue pair as the wire knows it, from Connect or Accept until it stops.
type queuePair struct {
	dev  *adapter
	qp   *emul.QP
	conn *rc.Conn
	// param has no private data.
	param device.ConnParam

	// A packet must have these.
	num  device.QPNum
	peer netip.Addr
	pKey uint16

	firstPSN wire.PSN // that it receives
	// unconfirmed is the connection of an acceptor that has had no packet yet.
	unconfirmed atomic.Pointer[ibcm.Conn]
	// Each side's disconnect.
	disconnected, peerDisconnected atomic.Bool
}

// random24 makes numbers that only a host on the path can know.
func random24() uint32 {
	var b [3]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return uint32(b[0])<<16 | uint32(b[1])<<8 | uint32(b[2])
}

// attach checks one side's terms, and gives qp a number on the wire.
func (d *adapter) attach(qp device.QP, param device.ConnParam, maxData int, peer ibcm.Address) (*queuePair, error) {
	own, err := d.Own(qp)
	switch {
	case err != nil:
		return nil, err
	case len(param.PrivateData) > maxData:
		return nil, emul.Invalid("%d bytes of private data are over the limit of %d", len(param.PrivateData), maxData)
	case max(param.ReadsIn, param.ReadsOut) > maxReads:
		return nil, emul.Invalid("%d reads at once are over the limit of %d", max(param.ReadsIn, param.ReadsOut), maxReads)
	case max(param.Retries, param.RNRRetries) > device.MaxRetries || max(param.RNRTimer, param.AckTimeout) >= 32:
		return nil, emul.Invalid("a retry count is over its three bits, or a timer's code over its five")
	}
	param.PrivateData = nil
	q := &queuePair{
		dev: d, qp: own, param: param, firstPSN: wire.PSN(random24()),
		peer: addrOf(peer.GID), pKey: cmp.Or(peer.PKey, device.DefaultPKey),
	}
	q.conn = rc.New(own, q, &d.resent)
	return q, own.Attach(q.conn, func() error { return d.port.addQueuePair(q) })
}

// terms is what the peer is told.
func (q *queuePair) terms(privateData []byte) ibcm.Terms {
	return ibcm.Terms{
		QP: q.num, PSN: uint32(q.firstPSN), ReadsIn: q.param.ReadsIn, ReadsOut: q.param.ReadsOut,
		Retries: q.param.Retries, RNRRetries: q.param.RNRRetries, SRQ: q.qp.UsesSRQ(), PrivateData: privateData,
	}
}

// start makes the queue pair ready, and returns the reads that were agreed.
func (q *queuePair) start(peer ibcm.Terms, mtu ibcm.MTU, tos uint8) (readsIn, readsOut uint8) {
	p := q.param
	readsIn, readsOut = min(p.ReadsIn, peer.ReadsOut), min(p.ReadsOut, peer.ReadsIn)
	q.conn.Start(rc.Config{
		RemoteQP: peer.QP, PKey: q.pKey, MTU: mtu.Bytes(), SendPSN: wire.PSN(peer.PSN), RecvPSN: q.firstPSN,
		ReadsIn: int(p.ReadsIn), ReadsOut: int(readsOut), Retries: p.Retries, RNRRetries: p.RNRRetries, RNRTimer: p.RNRTimer,
		AckTimeout: cmp.Or(ibcm.Timeout(p.AckTimeout), ownAckTimeout).Duration(),
	}, q.dev.port.socket.SenderTo(q.peer, tos))
	return readsIn, readsOut
}

// confirm lets the first packet stand in for the RTU, which it may have overtaken.
func (q *queuePair) confirm() {
	if conn := q.unconfirmed.Load(); conn != nil {
		q.unconfirmed.Store(nil)
		conn.Notify()
	}
}

// Failed implements [rc.Owner]. After this side's Disconnect the completions say enough,
// and a peer that has disconnected may well fall silent.
func (q *queuePair) Failed(cause error) {
	silent := errors.Is(cause, syscall.ETIMEDOUT) || errors.Is(cause, syscall.ECONNREFUSED)
	expected := q.disconnected.Load() || q.peerDisconnected.Load() && silent
	if !expected {
		q.dev.log.Warn("connection failed", "peer", q.peer, "error", cause)
		q.dev.Raise(device.Event{Kind: device.QPError, QP: q.qp, Err: cause})
	}
}

// Started implements [rc.Owner].
func (q *queuePair) Started() { q.dev.port.peers.add(q) }

// Stopped implements [rc.Owner].
func (q *queuePair) Stopped() {
	p := q.dev.port
	p.peers.remove(q)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.queuePairs, q.num)
}

// The numbers of a reliable connection: below are the management queue pairs, and above is multicast.
const firstQPNum, lastQPNum = 2, 1<<24 - 2

func (p *port) addQueuePair(q *queuePair) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queuePairs) >= lastQPNum/2 {
		return emul.Invalid("the address has run out of queue pair numbers")
	}
	for q.num < firstQPNum || q.num > lastQPNum || p.queuePairs[q.num] != nil {
		q.num = device.QPNum(random24())
	}
	p.queuePairs[q.num] = q
	return nil
}

func (p *port) findQueuePair(num device.QPNum) *queuePair {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queuePairs[num]
}

func (p *port) queuePairsOf(d *adapter) (found []*queuePair) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queuePairs {
		if q.dev == d {
			found = append(found, q)
		}
	}
	return found
}
