//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// connectResponse is the kind of the peer's answer on InfiniBand and RoCE, which
// becomes Established, or a failure, before the caller sees it.
const connectResponse = ^device.EventKind(0)

var cmEventKinds = map[C.int]device.EventKind{
	C.RDMA_CM_EVENT_ADDR_RESOLVED:    device.AddrResolved,
	C.RDMA_CM_EVENT_ADDR_ERROR:       device.AddrError,
	C.RDMA_CM_EVENT_ROUTE_RESOLVED:   device.RouteResolved,
	C.RDMA_CM_EVENT_ROUTE_ERROR:      device.RouteError,
	C.RDMA_CM_EVENT_CONNECT_REQUEST:  device.ConnectRequest,
	C.RDMA_CM_EVENT_CONNECT_RESPONSE: connectResponse,
	C.RDMA_CM_EVENT_CONNECT_ERROR:    device.ConnectError,
	C.RDMA_CM_EVENT_UNREACHABLE:      device.Unreachable,
	C.RDMA_CM_EVENT_REJECTED:         device.Rejected,
	C.RDMA_CM_EVENT_ESTABLISHED:      device.Established,
	C.RDMA_CM_EVENT_DISCONNECTED:     device.Disconnected,
	C.RDMA_CM_EVENT_DEVICE_REMOVAL:   device.DeviceRemoval,
	C.RDMA_CM_EVENT_ADDR_CHANGE:      device.AddrChange,
	C.RDMA_CM_EVENT_TIMEWAIT_EXIT:    device.TimewaitExit,
}

// readCMEvent copies and acknowledges one event before it acts, because freeing
// an ID waits for the acknowledgement.
func (a *adapter) readCMEvent() {
	var raw *C.struct_rdma_cm_event
	if status := C.rdma_get_cm_event(a.channel, &raw); status != 0 { //nolint:gocritic // It sees cgo's rewriting.
		// Destroying an ID withdraws its events, so there may be none after all.
		if status != C.EAGAIN && status != C.EINTR {
			a.sources.remove(int(a.channel.fd))
			a.raiseLoss(device.DeviceRemoval, checkOwner("rdma_get_cm_event", status))
		}
		return
	}
	event, rawID := copyCMEvent(raw), raw.id
	subject, listener := lookUp(a, a.ids, rawID), lookUp(a, a.ids, raw.listen_id)
	number := int(raw.event)
	C.rdma_ack_cm_event(raw)

	switch {
	case event.Kind == 0:
		a.log.Debug("ignored a CM event", "number", number)
	case event.Kind == device.ConnectRequest:
		a.handleRequest(event, rawID, listener)
	case event.Kind == device.DeviceRemoval:
		a.raiseRemoval(event.Kind.String())
		if subject != nil {
			subject.endAttempt()
		}
	case event.Kind == device.AddrChange:
		a.raiseLoss(device.AddrChange, errAddrMoved(a.Port))
	case subject != nil:
		subject.handle(event)
	}
}

func copyCMEvent(raw *C.struct_rdma_cm_event) device.Event {
	conn := &raw.param.conn
	event := device.Event{
		Kind:     cmEventKinds[raw.event],
		ReadsIn:  uint8(conn.responder_resources),
		ReadsOut: uint8(conn.initiator_depth),
	}
	if conn.private_data != nil && conn.private_data_len > 0 {
		event.PrivateData = C.GoBytes(conn.private_data, C.int(conn.private_data_len))
	}
	switch {
	case raw.status == -1 && event.Kind == device.AddrError:
		// Not EPERM: librdmacm could not open the device that the kernel chose.
		event.Err = syscall.ENODEV
	case raw.status < 0:
		event.Err = syscall.Errno(-raw.status)
	case event.Kind == device.Rejected:
		event.Reason = device.RejectReason(raw.status)
	case raw.status > 0:
		event.Err = fmt.Errorf("status %d", int(raw.status))
	}
	return event
}

func (a *adapter) handleRequest(event device.Event, raw *C.struct_rdma_cm_id, listener *id) {
	request := a.adopt(raw)
	request.readAddrs()
	request.peerServes = event.ReadsOut
	if a.Transport == device.IWARP && a.driver.requestLacksDepths {
		event.ReadsIn, event.ReadsOut = uint8(a.attr.MaxReadsIn), uint8(a.attr.MaxReadsOut)
	}
	if err := request.checkPort(); err != nil {
		a.log.Warn("refused a connection request", "error", err)
		listener = nil
	}
	if listener == nil {
		a.report(request.Destroy())
		return
	}
	event.ID, event.Listener = request, listener
	a.raise(event)
}

// handle does the device's share of a CM event, and passes it on.
func (i *id) handle(event device.Event) {
	if i.scoutFor != nil {
		i.scoutFor.handleScout(i, event)
		return
	}
	// On iWARP, whatever event follows a connect or an accept is its outcome.
	i.endAttempt()

	i.mu.Lock()
	defer i.mu.Unlock()
	if i.destroyed {
		return
	}
	switch event.Kind {
	case device.AddrResolved:
		i.readAddrs()
		if err := i.checkPort(); err != nil {
			event = device.Event{Kind: device.AddrError, Err: err}
		}
	case connectResponse:
		event = i.establish(event)
	case device.Established:
		i.established(&event)
	case device.Disconnected:
		i.explainDisconnect(event)
	}
	event.ID = i
	if i.qp == nil {
		i.adapter.raise(event)
		return
	}
	i.qp.raiseInTurn(event)
}

// explainDisconnect raises the fault behind a disconnect, if there is one.
func (i *id) explainDisconnect(event device.Event) {
	switch a := i.adapter; {
	case i.qp == nil:
	case a.driver.reportsResets && errors.Is(event.Err, syscall.ECONNRESET):
		i.qp.raiseFault(fmt.Errorf("the TCP connection was reset: %w", event.Err))
	case a.Transport != device.IWARP && i.qp.failedSilently():
		i.qp.raiseFault(errors.New("the queue pair was in the error state when the peer disconnected"))
	}
}
