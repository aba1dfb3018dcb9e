//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"unsafe"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// dataOf returns one member of an event's union.
func dataOf[T any](event *C.DAT_EVENT) *T { return (*T)(unsafe.Pointer(&event.event_data)) }

// endpointOf returns the endpoint of an event, even if it has been freed, or nil.
func endpointOf(event *dat.Event) *endpoint {
	goEndpoint, _ := event.EP.(*ep.EP)
	if goEndpoint == nil {
		return nil
	}
	e, _ := goEndpoint.ConsumerContext().(*endpoint)
	return e
}

// translate lays out an event that has just been taken from d.
func (d *dispatcher) translate(event *dat.Event, out *C.DAT_EVENT) C.DAT_RETURN {
	out.event_number, out.evd_handle = C.uint32_t(event.Number), d.handle
	e := endpointOf(event)
	switch {
	case event.Number == dat.DTOCompletion:
		translateCompletion(event, e, out)
	case event.Number == dat.RMRBindCompletion:
		*dataOf[C.DAT_RMR_BIND_COMPLETION_EVENT_DATA](out) = C.DAT_RMR_BIND_COMPLETION_EVENT_DATA{
			rmr_handle: handleOf(event.Source), user_cookie: C.DAT_CONTEXT(event.Cookie), status: C.uint32_t(event.Status),
		}
	case event.Number == dat.ConnectionRequest:
		return translateRequest(event, dataOf[C.DAT_CR_ARRIVAL_EVENT_DATA](out))
	case event.Number == dat.Established || event.Number.Final():
		e.translateOutcome(event, dataOf[C.DAT_CONNECTION_EVENT_DATA](out))
	case event.Number == dat.SoftwareEvent:
		dataOf[C.DAT_SOFTWARE_EVENT_DATA](out).pointer = C.uintptr_t(event.Cookie)
	default:
		translateAsync(event, out)
	}
	if event.Err != nil && event.Status != dat.StatusFlushed {
		logger.Load().Error("an event reports a failure", "event", event.Number, "error", event.Err)
	}
	if e != nil && e.late.waiting.Load() {
		e.flushLatePosts()
	}
	return C.DAT_SUCCESS
}

func translateCompletion(event *dat.Event, e *endpoint, out *C.DAT_EVENT) {
	data := dataOf[C.DAT_DTO_COMPLETION_EVENT_DATA](out)
	data.ep_handle = 0
	if e != nil {
		data.ep_handle = e.handle
	}
	data.user_cookie, data.rmr_context = C.DAT_CONTEXT(event.Cookie), C.DAT_RMR_CONTEXT(event.Invalidated)
	data.status, data.operation, data.transfered_length = C.uint32_t(event.Status), C.uint32_t(event.Op), C.uint32_t(event.Length)
	if event.Op < dat.OpWriteImmediate {
		return
	}
	out.event_number = C.DAT_IB_DTO_EVENT
	*(*C.DAT_IB_EXTENSION_EVENT_DATA)(unsafe.Pointer(&out.event_extension_data)) = C.DAT_IB_EXTENSION_EVENT_DATA{
		_type: extensionTypes[event.Op], status: C.uint32_t(event.Status), val: C.uint32_t(event.Immediate),
	}
}

var extensionTypes = [...]C.uint32_t{
	dat.OpWriteImmediate:    C.DAT_IB_RDMA_WRITE_IMMED,
	dat.OpRecvImmediate:     C.DAT_IB_RDMA_WRITE_IMMED_DATA,
	dat.OpFetchAdd:          C.DAT_IB_FETCH_AND_ADD,
	dat.OpCompareSwap:       C.DAT_IB_CMP_AND_SWAP,
	dat.OpRecvSendImmediate: C.DAT_IB_RECV_IMMED_DATA,
}

func translateAsync(event *dat.Event, out *C.DAT_EVENT) {
	data := dataOf[C.DAT_ASYNCH_ERROR_EVENT_DATA](out)
	*data = C.DAT_ASYNCH_ERROR_EVENT_DATA{dat_handle: handleOf(event.Source)}
	if event.EP != nil {
		data.dat_handle = handleOf(event.EP)
	}
	if a := find[adapter](data.dat_handle); a != nil {
		data.dat_handle = a.iaHandle()
	}
	// DAT gives the watermarks a reason and no number. This one is C's for any event
	// about an endpoint or a shared receive queue.
	switch event.Number {
	case dat.AsyncEPBroken:
		data.reason = C.DAT_EP_OTHER_ERROR
	case dat.AsyncLowWatermark:
		out.event_number, data.reason = C.uint32_t(dat.AsyncEPBroken), C.DAT_SRQ_LOW_WATERMARK_EVENT
	case dat.AsyncHighWatermark:
		out.event_number, data.reason = C.uint32_t(dat.AsyncEPBroken), C.DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT
	}
}
