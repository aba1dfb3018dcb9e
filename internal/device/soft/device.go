// Package soft is an iWARP device that runs in the process, over TCP.
//
// Each connection has one frame engine, which never blocks, and whoever is
// present runs it: a poster writes, a waiter reads, and a background goroutine
// stands in when nobody is there. docs/soft.md has the protocol and its limits.
//
// Locks are taken in this order: queue pair, connection, then any one of
// window, receive queue, completion queue, poller, event queue and device.
package soft

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// Config holds the device's settings. A zero field means its default.
type Config struct {
	// Addr is the one local address to use. By default the device uses them all.
	Addr netip.Addr
	// NoCRC goes without CRCs, unless the peer asks for them.
	NoCRC bool
	// ReceiveWait is how long a message waits for a receive to be posted: 5 s.
	ReceiveWait time.Duration
	// PeerTimeout is how long a peer may be gone, or leave data unread or a read
	// unanswered: 30 s.
	PeerTimeout time.Duration
	// HandshakeTimeout is how long an inbound connection may take over its
	// request, and again over its ready-to-receive message: 10 s.
	HandshakeTimeout time.Duration
	// MaxHandshakes is how many requests one listener reads at once: 1024.
	MaxHandshakes int
	// Logger is told of inbound connections that never became requests, and of
	// faults. By default nothing is logged.
	Logger *slog.Logger
}

const (
	defaultReceiveWait      = 5 * time.Second
	defaultPeerTimeout      = 30 * time.Second
	defaultHandshakeTimeout = 10 * time.Second
	defaultMaxHandshakes    = 1024

	// closeLinger is how long Close waits for peers to read what was sent.
	closeLinger = 2 * time.Second

	maxDepth    = 1 << 16
	maxSRQDepth = 1 << 20
	maxSGE      = 32
	maxReads    = 128
	maxObjects  = 1 << 20
	maxMessage  = math.MaxInt32
	// maxPrivateData is what Linux's siw takes. MPA itself would allow 508.
	maxPrivateData = 251
)

func (c Config) withDefaults() (Config, error) {
	for _, setting := range []struct {
		name     string
		negative bool
	}{
		{"ReceiveWait", c.ReceiveWait < 0},
		{"PeerTimeout", c.PeerTimeout < 0},
		{"HandshakeTimeout", c.HandshakeTimeout < 0},
		{"MaxHandshakes", c.MaxHandshakes < 0},
	} {
		if setting.negative {
			return c, invalid("%s is negative; leave it zero for the default", setting.name)
		}
	}
	c.Addr = cmp.Or(c.Addr.Unmap(), netip.IPv4Unspecified())
	c.ReceiveWait = cmp.Or(c.ReceiveWait, defaultReceiveWait)
	c.PeerTimeout = cmp.Or(c.PeerTimeout, defaultPeerTimeout)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, defaultHandshakeTimeout)
	c.MaxHandshakes = cmp.Or(c.MaxHandshakes, defaultMaxHandshakes)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EINVAL)
}

// adapter is the device.
type adapter struct {
	config  Config
	attr    device.Attr
	keys    keyTable
	events  eventQueue
	pollers []*poller
	lastQP  atomic.Uint32

	ctx     context.Context // ends at Close, and with it each dial and listener
	cancel  context.CancelFunc
	workers sync.WaitGroup // their goroutines, and the portable sockets'
	sockets sync.WaitGroup // counts conns
	closing sync.Once
	// opening is held over each call that makes a socket. Such a call blocks
	// while the kernel grows its table, and each blocked call costs a thread.
	opening sync.Mutex

	mu    sync.Mutex
	conns map[*conn]struct{} // those that hold a socket
	load  map[*poller]int    // completion queues served
}

// Open makes a device. It opens no TCP port.
func Open(config Config) (device.Device, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := checkLocal(config.Addr); err != nil {
		return nil, err
	}
	d := &adapter{config: config, conns: map[*conn]struct{}{}, load: map[*poller]int{}}
	d.attr = device.Attr{
		Name: "soft", Vendor: "udapl", Transport: device.IWARP, Addr: config.Addr,
		Caps: device.CapImmediate | device.CapAtomics | device.CapWindowType1 | device.CapWindowType2 |
			device.CapSRQResize | device.CapLateAnswer,
		MaxQP: maxObjects, MaxQPDepth: maxDepth, MaxSGE: maxSGE, MaxReadSGE: maxSGE,
		MaxReadsIn: maxReads, MaxReadsOut: maxReads,
		MaxCQ: maxObjects, MaxPD: maxObjects, MaxMR: maxObjects, MaxWindow: maxObjects,
		MaxSRQ: maxObjects, MaxSRQDepth: maxSRQDepth, MaxSRQSGE: maxSGE,
		MaxMRSize: math.MaxInt, MaxMessage: maxMessage,
		MaxConnectData: maxPrivateData, MaxAcceptData: maxPrivateData, MaxRejectData: maxPrivateData,
	}
	d.events.ready.L = &d.events.mu
	d.ctx, d.cancel = context.WithCancel(context.Background())
	for range pollerCount() {
		p, err := newPoller()
		if err != nil {
			_ = d.Close()
			return nil, err
		}
		d.pollers = append(d.pollers, p)
	}
	return d, nil
}

// checkLocal binds a UDP socket for a moment, since only the system knows all
// its addresses: no interface lists 127.0.0.2.
func checkLocal(addr netip.Addr) error {
	if addr.IsUnspecified() {
		return nil
	}
	if addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return fmt.Errorf("%v is not a unicast address: %w", addr, syscall.EADDRNOTAVAIL)
	}
	probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return fmt.Errorf("cannot use %v; give an address of this machine, with its zone if link-local: %w",
			addr, systemError(err))
	}
	return probe.Close()
}

func (d *adapter) Attr() *device.Attr                                 { return &d.attr }
func (d *adapter) AllocPD() (device.PD, error)                        { return &domain{dev: d}, nil }
func (d *adapter) CreateCQ(config device.CQConfig) (device.CQ, error) { return newCQ(d, config), nil }
func (d *adapter) CreateID() (device.ID, error)                       { return &cmID{dev: d}, nil }
func (d *adapter) NextEvent() (device.Event, error)                   { return d.events.next() }

func (d *adapter) Close() error {
	d.closing.Do(func() {
		d.mu.Lock()
		d.cancel() // under the lock, so that track adds nothing from now on
		conns := slices.Collect(maps.Keys(d.conns))
		d.mu.Unlock()
		d.events.close()
		for _, c := range conns {
			c.abandon(min(closeLinger, d.config.PeerTimeout))
		}
		d.sockets.Wait()
		d.workers.Wait()
		for _, p := range d.pollers {
			p.close()
		}
	})
	return nil
}

// track makes Close end c and wait for it.
func (d *adapter) track(c *conn) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return device.ErrClosed
	}
	d.conns[c] = struct{}{}
	d.sockets.Add(1)
	return nil
}

func (d *adapter) untrack(c *conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.conns, c)
	d.sockets.Done()
}

// pollerFor picks the poller of a new queue pair. Completion queues that share
// connections share a poller, so that a waiter on either reads for both, and
// unrelated ones are spread out.
func (d *adapter) pollerFor(recv, send *cq) *poller {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := cmp.Or(recv.poller.Load(), send.poller.Load())
	if p == nil {
		p = slices.MinFunc(d.pollers, func(a, b *poller) int { return d.load[a] - d.load[b] })
	}
	for _, q := range [...]*cq{recv, send} {
		if q.poller.CompareAndSwap(nil, p) {
			d.load[p]++
			q.waiter.ring() // one that is parked already can now read for itself
		}
	}
	return p
}
