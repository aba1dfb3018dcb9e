//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

func (a *adapter) NextEvent() (device.Event, error) {
	a.waiting.Lock()
	defer a.waiting.Unlock()
	for {
		event, err := a.dequeue()
		if err != nil || event.Kind != 0 {
			return event, err
		}
		// One CM event is soon followed by another. Waiting for it on this thread spares
		// each step of a handshake a restart of Go's monitor thread.
		ready := a.sources.await(a.inHandshake)
		a.inHandshake = ready&(fromCM|fromWake) != 0
		a.readEvents(ready)
	}
}

// dequeue returns the zero event if there is none.
func (a *adapter) dequeue() (device.Event, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return device.Event{}, device.ErrClosed
	}
	if len(a.queue) == 0 {
		return device.Event{}, nil
	}
	event := a.queue[0]
	a.queue[0] = device.Event{}
	a.queue = a.queue[1:]
	return event, nil
}

// raise queues an event. Outside readEvents, a wake must follow.
func (a *adapter) raise(event device.Event) {
	a.mu.Lock()
	closed := a.closed
	if !closed {
		a.queue = append(a.queue, event)
	}
	a.mu.Unlock()
	if closed {
		a.discard(event)
	}
}

// discard disposes of an event that nobody will see.
func (a *adapter) discard(event device.Event) {
	if event.Kind == device.ConnectRequest {
		a.report(event.ID.Destroy())
	}
}

// readEvents reads what is ready. It takes one CM event at most, since a second
// could be younger than an asynchronous event that this pass did not see.
func (a *adapter) readEvents(ready sourceSet) {
	a.reading.Lock()
	defer a.reading.Unlock()
	if ready&fromAsync != 0 {
		a.readAsyncEvents()
	}
	// A software device sends no event when it is removed.
	if ready&fromFile != 0 && a.sources.fileGone() {
		a.raiseRemoval(a.sources.path + " is gone")
	}
	if ready&fromCM != 0 {
		a.readCMEvent()
	}
}

func (a *adapter) raiseRemoval(sign string) {
	a.raiseLoss(device.DeviceRemoval, fmt.Errorf("RDMA device %s was removed or has failed (%s): %w", a.Device, sign, syscall.ENODEV))
}

// raiseLoss reports, once for each kind, that the adapter can serve no more.
func (a *adapter) raiseLoss(kind device.EventKind, cause error) {
	a.mu.Lock()
	first := !slices.Contains(a.losses, kind)
	if first {
		a.losses = append(a.losses, kind)
	}
	a.mu.Unlock()
	if first {
		a.raise(device.Event{Kind: kind, Err: cause})
	}
}

// readAsyncEvents reads until none is left. The caller holds a.reading.
func (a *adapter) readAsyncEvents() {
	var event C.struct_ibv_async_event
	for {
		switch status := C.ibv_get_async_event(a.context, &event); status {
		case 0:
			a.handleAsync(&event)
			C.ibv_ack_async_event(&event)
		case C.EAGAIN:
			return
		default:
			a.sources.remove(int(a.context.async_fd))
			a.raiseRemoval(check("ibv_get_async_event", status).Error())
			return
		}
	}
}

var qpFaults = map[C.int]error{
	C.IBV_EVENT_QP_FATAL:      errors.New("the queue pair failed (IBV_EVENT_QP_FATAL)"),
	C.IBV_EVENT_QP_REQ_ERR:    errors.New("the peer sent an invalid request (IBV_EVENT_QP_REQ_ERR)"),
	C.IBV_EVENT_QP_ACCESS_ERR: errors.New("memory was accessed without the right to (IBV_EVENT_QP_ACCESS_ERR)"),
}

func (a *adapter) handleAsync(event *C.struct_ibv_async_event) {
	element := unsafe.Pointer(&event.element)
	switch kind := event.event_type; kind {
	case C.IBV_EVENT_QP_FATAL, C.IBV_EVENT_QP_REQ_ERR, C.IBV_EVENT_QP_ACCESS_ERR:
		if q := lookUp(a, a.qps, *(**C.struct_ibv_qp)(element)); q != nil {
			q.raiseFault(qpFaults[kind])
		}
	case C.IBV_EVENT_QP_LAST_WQE_REACHED:
		if q := lookUp(a, a.qps, *(**C.struct_ibv_qp)(element)); q != nil {
			q.leftSRQ.Store(true)
		}
		a.lastWQESeen.Store(true)
	case C.IBV_EVENT_SRQ_LIMIT_REACHED:
		if s := lookUp(a, a.srqs, *(**C.struct_ibv_srq)(element)); s != nil {
			a.raise(device.Event{Kind: device.SRQLimit, SRQ: s})
		}
	case C.IBV_EVENT_SRQ_ERR:
		if s := lookUp(a, a.srqs, *(**C.struct_ibv_srq)(element)); s != nil {
			a.raise(device.Event{Kind: device.SRQError, SRQ: s, Err: errors.New("the shared receive queue failed")})
		}
	case C.IBV_EVENT_CQ_ERR:
		a.raise(device.Event{Kind: device.CQError, Err: errors.New("a completion queue failed")})
	case C.IBV_EVENT_PORT_ERR:
		if int(*(*C.int)(element)) == a.Number {
			a.raise(device.Event{Kind: device.PortDown, Err: errPortDown(a.Port)})
		}
	case C.IBV_EVENT_GID_CHANGE:
		a.checkAddrSoon()
	case C.IBV_EVENT_DEVICE_FATAL:
		a.raiseRemoval("IBV_EVENT_DEVICE_FATAL")
	default:
		a.log.Debug("ignored an asynchronous event", "number", int(kind))
	}
}
