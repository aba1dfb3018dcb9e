//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// id implements [device.ID].
type id struct {
	refs
	adapter  *adapter
	scoutFor *id // set on an ID that only finds a path for another

	// mu keeps the event reader and the caller apart. Until destroyed is set, it
	// also keeps raw alive.
	mu            sync.Mutex
	raw           *C.struct_rdma_cm_id
	destroyed     bool
	local, remote netip.AddrPort
	job           *job // the latest background call
	search        *pathSearch

	qp         *qp
	terms      device.ConnParam
	accepted   bool
	peerServes uint8 // the reads that a request offered to serve
	// attempting is set on iWARP from a connect or an accept until its outcome.
	// The kernel would make a disconnect, or freeing the ID or the queue pair,
	// wait for that, so those are put off.
	attempting, disconnectDue bool

	notifyTimer *time.Timer // see notifyDelay
	notified    bool
}

func (a *adapter) CreateID() (device.ID, error) {
	raw, err := createRawID(a.channel)
	if err != nil {
		return nil, err
	}
	return a.adopt(raw), nil
}

func createRawID(channel *C.struct_rdma_event_channel) (raw *C.struct_rdma_cm_id, err error) {
	err = checkOwner("rdma_create_id", C.rdma_create_id(channel, &raw, nil, C.RDMA_PS_TCP)) //nolint:gocritic // It sees cgo's rewriting.
	return raw, err
}

func (a *adapter) adopt(raw *C.struct_rdma_cm_id) *id {
	i := &id{adapter: a, raw: raw}
	a.hold()
	track(a, a.ids, raw, i)
	return i
}

func (i *id) Listen(port uint16, backlog int) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	err := i.listen(port, backlog)
	// iWARP shares its ports with TCP, and the CM picks one without asking TCP.
	for tries := 1; port == 0 && errors.Is(err, syscall.EADDRINUSE) && tries < 16; tries++ {
		err = i.renew()
		if err == nil {
			err = i.listen(port, backlog)
		}
	}
	if err != nil && port != 0 {
		return fmt.Errorf("listen on port %d: %w", port, err)
	}
	return err
}

func (i *id) listen(port uint16, backlog int) error {
	if err := check("rdma_bind_addr", C.rdma_bind_addr(i.raw, i.adapter.source.sockaddr(port))); err != nil {
		return err
	}
	if err := i.checkPort(); err != nil {
		return err
	}
	if err := check("rdma_listen", C.rdma_listen(i.raw, C.int(min(backlog, math.MaxInt32)))); err != nil {
		return err
	}
	i.local = i.adapter.source.addrPort(&i.raw.route.addr.src_storage)
	return nil
}

// renew replaces the library's ID, which cannot be bound twice.
func (i *id) renew() error {
	raw, err := createRawID(i.adapter.channel)
	if err != nil {
		return err
	}
	err = i.freeRaw()
	i.raw = raw
	track(i.adapter, i.adapter.ids, raw, i)
	return err
}

func (i *id) ResolveAddr(dst netip.AddrPort, timeout time.Duration) error {
	src, peer, err := i.adapter.source.toward(dst)
	if err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	return check("rdma_resolve_addr", C.rdma_resolve_addr(i.raw, src, peer, milliseconds(timeout)))
}

func (i *id) ResolveRoute(via device.Path, tos uint8, timeout time.Duration) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	transport := i.adapter.Transport
	if err := via.Check(transport, i.remote.Addr()); err != nil {
		return err
	}
	if via.TrafficClass != 0 {
		tos = via.TrafficClass
	}
	if transport == device.InfiniBand && overridesRoute(via) {
		return i.searchPath(via, tos, timeout)
	}
	return i.resolveRoute(tos, timeout)
}

func (i *id) resolveRoute(tos uint8, timeout time.Duration) error {
	raw := i.raw
	if tos != 0 {
		status := C.rdma_set_option(raw, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_TOS, unsafe.Pointer(&tos), 1) //nolint:gocritic // It sees cgo's rewriting.
		if err := check("set RDMA_OPTION_ID_TOS", status); err != nil {
			return err
		}
	}
	if !i.adapter.routesBlock {
		return check("rdma_resolve_route", C.rdma_resolve_route(raw, milliseconds(timeout)))
	}
	i.inBackground(func() error {
		return check("rdma_resolve_route", C.rdma_resolve_route_blocking(raw, milliseconds(timeout)))
	})
	return nil
}

// inBackground makes a call that may block, and raises CallFailed if it fails.
// The caller holds i.mu.
func (i *id) inBackground(call func() error) {
	i.hold()
	a := i.adapter
	i.job = a.connectors.submit(i.remote, func() {
		if err := call(); err != nil {
			i.handle(device.Event{Kind: device.CallFailed, Err: err})
			a.sources.wake()
		}
		a.report(i.release())
	})
}

func milliseconds(d time.Duration) C.int { return C.int(min(max(d.Milliseconds(), 1), math.MaxInt32)) }

// checkPort refuses an ID that the kernel put on a port other than the adapter's,
// whose queue pairs could not serve it.
func (i *id) checkPort() error {
	a, context := i.adapter, i.raw.verbs
	if context == nil {
		return errNoDeviceOn(a.Interface)
	}
	if !a.serves(i.raw) {
		return errOtherPort(a.Port, deviceName(context.device), int(i.raw.port_num))
	}
	return nil
}

func (i *id) readAddrs() {
	addrs, source := &i.raw.route.addr, i.adapter.source
	i.local, i.remote = source.addrPort(&addrs.src_storage), source.addrPort(&addrs.dst_storage)
}

func (i *id) LocalAddr() netip.AddrPort {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.local
}

func (i *id) RemoteAddr() netip.AddrPort {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.remote
}

func (i *id) Destroy() error {
	i.mu.Lock()
	if i.destroyed {
		i.mu.Unlock()
		return fmt.Errorf("CM identifier destroyed twice: %w", syscall.EINVAL)
	}
	i.destroyed = true
	i.endSearch()
	mayBlock := i.endNotify()
	cancelled := i.adapter.connectors.cancel(i.job)
	i.mu.Unlock()

	if cancelled {
		i.endAttempt()
		i.drop() // The job's reference, which is not the last.
	}
	if mayBlock {
		i.adapter.destroyers.submit(i.remote, func() { i.adapter.report(i.release()) })
		return nil
	}
	return i.release()
}

func (i *id) release() error {
	if !i.drop() {
		return nil
	}
	return errors.Join(i.freeRaw(), i.adapter.release())
}

func (i *id) freeRaw() error {
	forget(i.adapter, i.adapter.ids, i.raw)
	return checkFreed("rdma_destroy_id", C.rdma_destroy_id(i.raw))
}
