// Package emul is what any RDMA device in software needs: regions, keys and windows,
// work and completion queues, the event queue, timers, and polling. A device is this
// and a wire, which is its protocol: it embeds [Device], adds CreateID and Close, and
// gives each connected queue pair a [Conn].
//
// A wire never blocks, and whoever is present runs it: a poster sends, a waiter
// receives, and a [Poller]'s own goroutine stands in when nobody is there.
//
// Locks are taken in this order: queue pair, the wire's connection, then any one of
// window, receive queue, completion queue, poller, event queue and device.
package emul

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// The limits that every wire shares.
const (
	MaxSGE     = 32
	MaxMessage = math.MaxInt32

	maxDepth    = 1 << 16
	maxSRQDepth = 1 << 20
	maxObjects  = 1 << 20
)

// Invalid returns an error that wraps [syscall.EINVAL].
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EINVAL)
}

// Device is all of a [device.Device] but CreateID and Close.
type Device struct {
	attr          device.Attr
	keys          keyTable
	events        eventQueue
	pollers       []*Poller
	lastQP        atomic.Uint32
	receiveWaits  atomic.Uint64
	realAddresses atomic.Bool
	memoryPolling atomic.Bool

	mu   sync.Mutex
	load map[*Poller]int // completion queues served
}

// NewDevice returns a device whose completion queues are spread over pollers, which stay
// the caller's. It adds this package's capabilities and limits to attr, which has the wire's.
func NewDevice(attr device.Attr, pollers ...*Poller) *Device {
	attr.Vendor = "udapl"
	attr.Caps |= device.CapImmediate | device.CapAtomics | device.CapWindowType1 | device.CapWindowType2 |
		device.CapSRQResize
	attr.MaxQP, attr.MaxCQ, attr.MaxSRQ = maxObjects, maxObjects, maxObjects
	attr.MaxPD, attr.MaxMR, attr.MaxWindow = maxObjects, maxObjects, maxObjects
	attr.MaxQPDepth, attr.MaxSRQDepth = maxDepth, maxSRQDepth
	attr.MaxSGE, attr.MaxReadSGE, attr.MaxSRQSGE = MaxSGE, MaxSGE, MaxSGE
	attr.MaxMRSize, attr.MaxMessage = math.MaxInt, MaxMessage

	d := &Device{attr: attr, pollers: pollers, load: map[*Poller]int{}}
	d.events.ready.L = &d.events.mu
	return d
}

// Attr implements [device.Device].
func (d *Device) Attr() *device.Attr { return &d.attr }

// AllocPD implements [device.Device].
func (d *Device) AllocPD() (device.PD, error) { return &domain{dev: d}, nil }

// Counts implements [device.Counter].
func (d *Device) Counts() device.Counts {
	return device.Counts{ReceiveWaits: device.Counted(d.receiveWaits.Load())}
}

// UseRealAddresses implements [device.Embedded].
func (d *Device) UseRealAddresses() { d.realAddresses.Store(true) }

// ExpectMemoryPolling implements [device.Embedded].
func (d *Device) ExpectMemoryPolling() {
	d.memoryPolling.Store(true)
	for _, p := range d.pollers {
		p.writes.watched.Store(true)
	}
}

// choosePoller picks the poller of a new queue pair. Completion queues that share
// connections share a poller, so that a waiter on either reads for both, and
// unrelated ones are spread out.
func (d *Device) choosePoller(recv, send *cq) *Poller {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := cmp.Or(recv.poller.Load(), send.poller.Load())
	if p == nil {
		p = slices.MinFunc(d.pollers, func(a, b *Poller) int { return d.load[a] - d.load[b] })
	}
	for _, q := range [...]*cq{recv, send} {
		if q.poller.CompareAndSwap(nil, p) {
			d.load[p]++
			q.waiter.signal() // One that is parked already can now read for itself.
		}
	}
	return p
}

// writeWatch tells a poller of peers' writes, if a program may be spinning on them.
type writeWatch struct{ watched, seen atomic.Bool }

func (w *writeWatch) note() {
	if w.watched.Load() && !w.seen.Load() {
		w.seen.Store(true)
	}
}
