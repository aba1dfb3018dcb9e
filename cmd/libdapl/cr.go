//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// request is a connection request. It gets its handle when the program takes its event.
type request struct {
	object
	dat.CR
	param C.DAT_CR_PARAM
	// endpoint is the one that must accept, or nil. If provided, it was made for this request.
	endpoint *endpoint
	provided bool
}

// Close is what becomes of a request that cannot be given a handle.
func (r *request) Close() error { return r.Reject(nil) }

// translateRequest gives a request its handle, and lays out its event.
func translateRequest(event *dat.Event, out *C.DAT_CR_ARRIVAL_EVENT_DATA) C.DAT_RETURN {
	listening.Lock()
	s, published := event.Source.ConsumerContext().(*servicePoint)
	listening.Unlock()
	found, err := event.CR.Query()
	if err != nil || !published {
		return refuse(dat.ErrAbort, C.DAT_NO_SUBTYPE, "the adapter failed or was closed while it reported a connection request")
	}
	a := s.owner
	r := &request{CR: event.CR, endpoint: s.reserved, provided: s.flags == C.DAT_PSP_PROVIDER_FLAG}
	if r.provided {
		if ret := r.publishEndpoint(a, ep.Of(*event)); ret != C.DAT_SUCCESS {
			_ = r.Close() // the error to report is the first
			return ret
		}
	}
	if r.endpoint != nil {
		r.param.local_ep_handle = r.endpoint.handle
	}
	r.param.remote_ia_address_ptr, r.param.remote_port_qual = r.memory.add(socketAddress(found.Remote)), C.DAT_CONN_QUAL(found.Remote.Port())
	r.param.private_data, r.param.private_data_size = r.memory.add(found.PrivateData), count(len(found.PrivateData))
	*out = C.DAT_CR_ARRIVAL_EVENT_DATA{sp_handle: s.handle, local_ia_address_ptr: a.description.address, conn_qual: C.DAT_CONN_QUAL(s.Qualifier())}
	ret := a.publish(r, C.DAT_HANDLE_TYPE_CR, &out.cr_handle)
	if ret != C.DAT_SUCCESS {
		r.memory.free()
	}
	return ret
}

func (r *request) publishEndpoint(a *adapter, provided *ep.EP) C.DAT_RETURN {
	settings, ret := a.blankSettings()
	if ret != C.DAT_SUCCESS {
		return ret
	}
	var h C.DAT_HANDLE
	ret = a.publishEndpoint(provided, settings, &h)
	r.endpoint = find[endpoint](h)
	return ret
}

//export udapl_cr_query
func udapl_cr_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_CR_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[request](h)
	switch {
	case r == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_CR)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	*param = r.param
	return C.DAT_SUCCESS
}

//export udapl_cr_accept
func udapl_cr_accept(h, epHandle C.DAT_HANDLE, size C.DAT_COUNT, address C.uintptr_t) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[request](h)
	if r == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_CR)
	}
	e := r.endpoint
	if epHandle != 0 {
		e = find[endpoint](epHandle)
	}
	data, ok := privateData(size, address)
	switch {
	case e == nil || e.owner != r.owner || r.endpoint != nil && e != r.endpoint:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case !ok:
		return invalidParameter(C.DAT_INVALID_ARG4)
	case !e.ready():
		return refuse(dat.ErrInvalidHandle, C.DAT_INVALID_HANDLE_EP, "the endpoint needs a protection zone and a connection EVD; give it them with dat_ep_modify")
	}
	if err := e.Accept(r.CR, ep.AcceptOptions{PrivateData: data, Transport: transportOfC}); err != nil {
		return e.failed(err, C.DAT_INVALID_ARG3)
	}
	// Programs go on reading the request's private data.
	e.memory.replace(&r.memory)
	e.owner.accepted.Add(1)
	r.release()
	return C.DAT_SUCCESS
}

//export udapl_cr_reject
func udapl_cr_reject(h C.DAT_HANDLE, size C.DAT_COUNT, address C.uintptr_t) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[request](h)
	data, ok := privateData(size, address)
	switch {
	case r == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_CR)
	case !ok:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	return r.declined(r.Reject(data))
}

//export udapl_cr_handoff
func udapl_cr_handoff(h C.DAT_HANDLE, qualifier C.DAT_CONN_QUAL) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[request](h)
	if r == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_CR)
	}
	return r.declined(r.Handoff(dat.Qualifier(qualifier)))
}

// declined follows an answer other than an accept, which closes a provided endpoint.
func (r *request) declined(err error) C.DAT_RETURN {
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_CR, C.DAT_INVALID_ARG2)
	}
	if r.provided {
		r.endpoint.release()
	}
	r.release()
	return C.DAT_SUCCESS
}
