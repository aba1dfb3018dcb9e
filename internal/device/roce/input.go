//go:build linux && !udapl_portable

package roce

import (
	"net/netip"
	"sync"

	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/udp"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// readsPerServe bounds one turn, so that a waiter gets back to its own completions.
const readsPerServe = 4

// input reads a port's socket, and hands each packet to its queue pair. It is the
// poller's [emul.Source].
type input struct {
	sync.Mutex
	port  *port
	watch *emul.Watch // nil once stopped
	// current is the queue pair of the last packet. It stays locked while more come
	// for it, so that they share one ACK.
	current *queuePair
}

func (in *input) start(p *port) error {
	in.Lock()
	defer in.Unlock()
	in.port, in.watch = p, p.poller.Watch(p.socket.Descriptor(), in)
	return in.watch.Want(emul.Readable)
}

func (in *input) stop() {
	in.Lock()
	defer in.Unlock()
	in.watch.Close()
	in.watch = nil
}

// Serve implements [emul.Source].
func (in *input) Serve(readiness emul.Readiness) (arrived bool) {
	if readiness&emul.IfIdle == 0 {
		in.Lock()
	} else if !in.TryLock() {
		return false
	}
	defer in.Unlock()
	if in.watch == nil {
		return false
	}
	for range readsPerServe {
		some, more := in.port.socket.Read(in)
		in.endRun()
		arrived = arrived || some
		if !more {
			break
		}
	}
	return arrived
}

func (in *input) endRun() {
	if in.current != nil {
		in.current.conn.EndInput()
		in.current = nil
	}
}

// Receive implements [udp.Receiver]. What fits no queue pair is dropped without an answer.
func (in *input) Receive(packet *udp.Packet) {
	if packet.Opcode == wire.DatagramSend {
		in.endRun()
		from := ibcm.Address{GID: packet.From.As16(), QP: packet.SourceQP, QKey: packet.QKey, PKey: packet.PKey}
		in.port.cm.Receive(from, packet.DestQP, packet.Payload)
		return
	}
	q := in.current
	if q == nil || q.num != packet.DestQP {
		q = in.port.findQueuePair(packet.DestQP)
	}
	if q == nil || packet.From != q.peer || !ibcm.PKeysMatch(packet.PKey, q.pKey) {
		return
	}
	if q != in.current {
		in.endRun()
		q.confirm()
		q.conn.BeginInput()
		in.current = q
	}
	q.conn.Receive(&packet.Header, packet.Payload)
	if packet.Congested && packet.Opcode != wire.CNP {
		q.conn.Congested()
	}
}

// Refused implements [udp.Receiver].
func (in *input) Refused(to netip.Addr, sent *wire.Header) {
	for _, q := range in.port.peers.refused(to, sent) {
		q.conn.Break(errPeerGone)
	}
}
