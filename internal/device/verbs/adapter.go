//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// adapter implements [device.Device].
//
// Locks are taken in this order: waiting, reading, id.mu, qp.mu, and then any one of mu,
// sizing and the workers' locks. A driver's hooks take theirs after id.mu.
type adapter struct {
	*openPort
	refs
	attr    device.Attr
	log     *slog.Logger
	source  ifaceAddr // Attr.Addr, with its interface and prefix
	channel *C.struct_rdma_event_channel
	sources *eventSources
	hooks   adapterHooks // nil unless the driver has any
	// Destroys have workers of their own, so that dead connections hold up no new one.
	connectors, destroyers workers
	// routesBlock is set where resolving a route may wait for the ibacm daemon.
	routesBlock bool
	// lastWQESeen and lastWQEMissed tell whether the driver raises that event at all.
	lastWQESeen, lastWQEMissed atomic.Bool

	// waiting is held throughout NextEvent, and guards inHandshake.
	waiting     sync.Mutex
	inHandshake bool
	// sizing guards how full each real CQ may become.
	sizing sync.Mutex
	// reading is held from reading an event until it is queued, to keep the order.
	reading sync.Mutex

	mu        sync.Mutex
	closed    bool
	losses    []device.EventKind // those that raiseLoss has reported
	addrCheck *time.Timer        // nil until the port's addresses first change
	attempts  int                // iWARP connects and accepts that have no outcome yet
	queue     []device.Event
	// An object leaves its map before it is freed, and freeing it waits until its
	// events are acknowledged, so an address in an event cannot have been reused.
	ids  map[*C.struct_rdma_cm_id]*id
	qps  map[*C.struct_ibv_qp]*qp
	srqs map[*C.struct_ibv_srq]*srq
}

func open(config Config) (device.Device, error) {
	port, source, err := openByAddr(config.Addr)
	if err != nil {
		return nil, err
	}
	a := &adapter{
		openPort:    port,
		attr:        port.describe(),
		log:         config.Logger,
		source:      source,
		routesBlock: port.Transport == device.InfiniBand || port.Transport == device.RoCE && hasIBACM(),
		ids:         map[*C.struct_rdma_cm_id]*id{},
		qps:         map[*C.struct_ibv_qp]*qp{},
		srqs:        map[*C.struct_ibv_srq]*srq{},
	}
	if a.log == nil {
		a.log = slog.New(slog.DiscardHandler)
	}
	a.log = a.log.With("device", a.Device, "port", a.Number)
	if err := a.start(); err != nil {
		return nil, errors.Join(err, a.release())
	}
	return a, nil
}

func (a *adapter) start() (err error) {
	if a.driver.newHooks != nil {
		a.hooks, err = a.driver.newHooks(a)
		if err != nil {
			return err
		}
	}
	a.channel, err = createEventChannel()
	if err != nil {
		return err
	}
	a.sources, err = newEventSources(int(a.channel.fd), int(a.context.async_fd))
	if err != nil {
		return err
	}
	if err := a.sources.watchFile(verbsFile(C.GoString(&a.context.device.dev_name[0]))); err != nil {
		a.log.Warn("removal of a software device will go unnoticed", "error", err)
	}
	return nil
}

func (a *adapter) Attr() *device.Attr { return &a.attr }

func (a *adapter) Close() error {
	a.mu.Lock()
	if a.closed {
		a.mu.Unlock()
		return nil
	}
	a.closed = true
	unread := a.queue
	a.queue = nil
	if a.addrCheck != nil {
		a.addrCheck.Stop()
	}
	a.mu.Unlock()

	a.sources.parking.Interrupt()
	a.waiting.Lock()
	a.sources.parking.Close()
	a.waiting.Unlock()
	for _, event := range unread {
		a.discard(event)
	}
	if a.hasAttempts() {
		go a.linger()
		return nil
	}
	return a.release()
}

// linger reads events for a closed adapter until its abandoned attempts end.
func (a *adapter) linger() {
	for a.hasAttempts() {
		a.readEvents(a.sources.ready(forEver))
	}
	a.report(a.release())
}

func (a *adapter) hasAttempts() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.attempts > 0
}

func (a *adapter) release() error {
	if !a.drop() {
		return nil
	}
	if a.sources != nil {
		a.sources.close()
	}
	if a.channel != nil {
		C.rdma_destroy_event_channel(a.channel)
	}
	if a.hooks != nil {
		a.hooks.close()
	}
	return a.closeContext()
}

// report logs the failure of a clean-up that no caller waits for.
func (a *adapter) report(err error) {
	if err != nil {
		a.log.Warn("clean-up failed", "error", err)
	}
}

func track[K comparable, V any](a *adapter, objects map[K]V, raw K, object V) {
	a.mu.Lock()
	defer a.mu.Unlock()
	objects[raw] = object
}

func forget[K comparable, V any](a *adapter, objects map[K]V, raw K) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(objects, raw)
}

func lookUp[K comparable, V any](a *adapter, objects map[K]V, raw K) V {
	a.mu.Lock()
	defer a.mu.Unlock()
	return objects[raw]
}
