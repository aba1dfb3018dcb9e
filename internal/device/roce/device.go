//go:build linux && !udapl_portable

package roce

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
)

const (
	maxReads = 128
	// maxUnreadRequests bounds the requests that wait for NextEvent. More are dropped,
	// and their senders ask again.
	maxUnreadRequests = 1024
)

// adapter is one open of the device.
type adapter struct {
	*emul.Device
	port   *port
	log    *slog.Logger
	unread atomic.Int32 // requests
	resent atomic.Uint64

	mu     sync.Mutex
	ids    map[*cmID]struct{} // those that hold something of the port's
	closed bool
}

// Check says why the device cannot be opened on an address, if that is known. It leaves
// the port alone, since taking it for a moment could fail another process's Open.
func Check(addr netip.Addr) error {
	if !isUnicast(addr) {
		return fmt.Errorf("RoCE needs one unicast address of this machine, as in roce:127.0.0.1: %w", syscall.EADDRNOTAVAIL)
	}
	return nil
}

// Open makes a device, and takes UDP port 4791 of its address unless this process has it.
func Open(config Config) (device.Device, error) {
	addr := config.Addr.Unmap()
	if err := Check(addr); err != nil {
		return nil, err
	}
	p, err := acquirePort(addr)
	if err != nil {
		return nil, err
	}
	attr := device.Attr{
		Name: "roce", Transport: device.RoCE, Addr: addr, Caps: device.CapTimewait | device.CapLateAnswer,
		MaxReadsIn: maxReads, MaxReadsOut: maxReads,
		MaxConnectData: ibcm.MaxConnectData, MaxAcceptData: ibcm.MaxAcceptData, MaxRejectData: ibcm.MaxRejectData,
	}
	return &adapter{
		Device: emul.NewDevice(attr, p.poller), port: p, ids: map[*cmID]struct{}{},
		log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
	}, nil
}

func isUnicast(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() || addr.IsLoopback() || addr.IsLinkLocalUnicast()
}

func (d *adapter) CreateID() (device.ID, error) { return &cmID{dev: d}, nil }

func (d *adapter) Counts() device.Counts {
	counts := d.Device.Counts()
	counts.Retransmissions = device.Counted(d.resent.Load())
	return counts
}

// track makes Close destroy id. The port may outlive this device, and must keep nothing of it.
func (d *adapter) track(id *cmID) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return device.ErrClosed
	}
	d.ids[id] = struct{}{}
	return nil
}

func (d *adapter) untrack(id *cmID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.ids, id)
}

func (d *adapter) Close() error {
	d.mu.Lock()
	wasClosed, ids := d.closed, slices.Collect(maps.Keys(d.ids))
	d.closed = true
	d.mu.Unlock()
	if wasClosed {
		return nil
	}
	d.CloseEvents()
	for _, id := range ids {
		_ = id.Destroy() // It cannot fail.
	}
	d.port.release(d)
	return nil
}
