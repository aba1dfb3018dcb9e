// Package soft is an iWARP device that runs in the process, over TCP. It is a wire for
// package emul, and docs/soft.md has its protocol and limits.
//
// A connection (conn) has one lock and three parts, each of which owns its state: the
// handshake, which is MPA's; the reader, which turns bytes into placements and
// completions; and the writer, which turns requests and responses into bytes. The bytes
// travel on a transport. The conn itself only decides how the connection ends.
package soft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
)

// Config describes a new device.
type Config struct {
	// Addr is the one local address to use. By default the device uses them all.
	Addr netip.Addr
	// Logger is told of inbound connections that never became requests, and of
	// faults. By default nothing is logged.
	Logger *slog.Logger
	// SharedMemory makes the device "shm", which reaches local peers of its kind that way.
	SharedMemory bool
	Settings
}

const (
	// closeLinger is how long Close waits for peers to read what was sent.
	closeLinger = 2 * time.Second

	maxReads = 128
	// maxPrivateData is the most that every known peer takes. MPA itself would allow 508.
	maxPrivateData = 251
)

// adapter is the device.
type adapter struct {
	*emul.Device
	config  Config
	pollers []*emul.Poller
	buffers map[*emul.Poller]*bufferCache

	ctx     context.Context // ends at Close, and with it each dial and listener
	cancel  context.CancelFunc
	workers sync.WaitGroup // their goroutines, and the portable sockets'
	sockets sync.WaitGroup // counts conns
	closing sync.Once
	// opening is held over each call that makes a socket. Such a call blocks
	// while the kernel grows its table, and each blocked call costs a thread.
	opening sync.Mutex

	mu    sync.Mutex
	conns map[*conn]struct{} // those that hold a transport
}

// Open makes a device. It opens no TCP port.
func Open(config Config) (device.Device, error) {
	if err := config.Validate(); err != nil {
		return nil, emul.Invalid("%v", err)
	}
	config.Addr = cmp.Or(config.Addr.Unmap(), netip.IPv4Unspecified())
	if err := checkLocal(config.Addr); err != nil {
		return nil, err
	}
	var pollers []*emul.Poller
	for range emul.PollerCount() {
		p, err := emul.NewPoller()
		if err != nil {
			closePollers(pollers)
			return nil, err
		}
		pollers = append(pollers, p)
	}
	return newAdapter(config, pollers), nil
}

func newAdapter(config Config, pollers []*emul.Poller) *adapter {
	config.Settings = config.withDefaults()
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	d := &adapter{config: config, pollers: pollers, buffers: map[*emul.Poller]*bufferCache{}, conns: map[*conn]struct{}{}}
	name := "soft"
	if config.SharedMemory {
		name = "shm"
	}
	d.Device = emul.NewDevice(device.Attr{
		Name: name, Transport: device.IWARP, Addr: config.Addr,
		Caps:       device.CapLateAnswer | device.CapWatchesPeer,
		MaxReadsIn: maxReads, MaxReadsOut: maxReads,
		MaxConnectData: maxPrivateData, MaxAcceptData: maxPrivateData, MaxRejectData: maxPrivateData,
	}, pollers...)
	for _, p := range pollers {
		d.buffers[p] = new(bufferCache)
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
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
	err = systemError(err)
	switch {
	case err == nil:
		return probe.Close()
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return err
	}
	return fmt.Errorf("cannot use %v; give an address of this machine, with its zone if link-local: %w", addr, err)
}

func (d *adapter) CreateID() (device.ID, error) { return &cmID{dev: d}, nil }

func (d *adapter) Close() error {
	d.closing.Do(func() {
		d.mu.Lock()
		d.cancel() // under the lock, so that track adds nothing from now on
		conns := slices.Collect(maps.Keys(d.conns))
		d.mu.Unlock()
		d.CloseEvents()
		for _, c := range conns {
			c.abandon(min(closeLinger, d.config.PeerTimeout))
		}
		d.sockets.Wait()
		d.workers.Wait()
		closePollers(d.pollers)
	})
	return nil
}

func closePollers(pollers []*emul.Poller) {
	for _, p := range pollers {
		p.Close()
	}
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
