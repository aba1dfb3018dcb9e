package workq

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/spi"
)

// A probe is a signalled RDMA write or read of no bytes, which neither application
// sees. Its completion shows that the peer is there, and that the unsignalled
// requests before it are done. At most one is outstanding.
type probeState struct {
	sent        bool
	place       uint32
	watchedHead uint32 // where the ring stood at the last watchdog round

	watched   bool // the EVD's watchdog has the queue, or has no need to
	demanding bool // the EVD's pump runs for it
}

// within reports whether the probe is among the places from tail up to head.
func (p *probeState) within(tail, head uint32) bool { return p.sent && p.place-tail < head-tail }

func (q *Requests) probing() bool { return q.probe.within(q.tail.Load(), q.head.Load()) }

// sendProbe needs mu.
func (q *Requests) sendProbe(opcode device.Opcode) {
	if q.probing() {
		return
	}
	head := q.head.Load()
	s := slot{Op: dat.OpWrite, Flags: hidden | suppressed}
	if opcode == device.OpRead {
		s.Op = dat.OpRead
	}
	*q.at(head) = s
	q.wrs[0] = device.SendWR{ID: q.tag.ID(head), Opcode: opcode, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr, Flags: device.SendSignaled}
	q.unsignalled = 0
	q.sges = q.sges[:0]
	_, err := q.submit(head, 1)
	q.probe.sent, q.probe.place = err == nil, head
	if err != nil {
		// Only a queue pair that has left service refuses it.
		q.link.note(&q.link.stopped)
	}
}

// endsUnsignalled reports whether the newest request will complete in silence.
func (q *Requests) endsUnsignalled() bool {
	return q.outstanding() > 0 && q.at(q.head.Load()-1).Flags&unsignalled != 0
}

// Probe implements [spi.Owner.Probe].
func (q *Requests) Probe(opcode device.Opcode) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.EVD.Update(nil) // an earlier probe may be done
	q.sendProbe(opcode)
}

// traffic is the request queue's part of [spi.Owner.Traffic].
func (q *Requests) traffic() spi.Traffic {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.EVD.Update(nil)
	tail, head := q.tail.Load(), q.head.Load()
	traffic := spi.Traffic{Completed: tail, Outstanding: int(head - tail)}
	for place := tail; place != head && q.at(place).Flags&unsignalled != 0; place++ {
		traffic.Unsignalled++
	}
	return traffic
}

// Quiesce implements [spi.Owner.Quiesce].
func (q *Requests) Quiesce() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setRefusal(dat.ErrDisconnected)
	q.EVD.Update(func(*eventq.Queue) { q.draining = true })
	if q.endsUnsignalled() {
		q.sendProbe(device.OpWrite)
	}
	if q.outstanding() > 0 && !q.probe.demanding {
		// The application may be waiting on the connection EVD alone.
		q.probe.demanding = true
		q.EVD.Demand(1)
	}
}

// watch has the CQ polled while requests are outstanding, where spent retries
// show nowhere else. It needs mu.
func (q *Requests) watch() {
	q.probe.watched = true
	if q.pair.adapter.Attr.Caps.Has(device.CapSilentFaults) {
		q.EVD.Watch(watchedLink{q, q.link})
	}
}

// watchedLink is a request queue for as long as it has one queue pair.
type watchedLink struct {
	queue *Requests
	link  *Link
}

func (w watchedLink) StillBusy() bool {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.link != w.link || q.qp == nil {
		return false
	}
	head := q.head.Load()
	if head == q.probe.watchedHead && q.endsUnsignalled() {
		// The queue has gone quiet, and would otherwise look busy for ever.
		q.sendProbe(device.OpWrite)
	}
	q.probe.watchedHead = head
	q.probe.watched = q.outstanding() > 0
	return q.probe.watched
}
