//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// endpoint is an endpoint. Its object's memory holds the private data of its latest attempt.
type endpoint struct {
	object
	*ep.EP
	// settings changes under modifying, and is replaced whole.
	settings  atomic.Pointer[endpointSettings]
	modifying sync.Mutex
	// qualifier is what it last connected to, which may be too large for a port.
	qualifier atomic.Uint64
	addresses addressPair
	late      latePosts
	// The Go counters do not tell the two atomics apart.
	compareSwaps atomic.Uint64
}

// addressPair is the C memory to which an endpoint's queries point.
type addressPair struct {
	once          sync.Once
	memory        cMemory
	local, remote C.uintptr_t
}

func (p *addressPair) set(local, remote netip.AddrPort) {
	p.once.Do(func() {
		p.local, p.remote = p.memory.add(socketAddress(local)), p.memory.add(socketAddress(remote))
	})
	p.memory.mu.Lock()
	defer p.memory.mu.Unlock()
	if !p.memory.freed {
		copy(bytesAt(p.local, syscall.SizeofSockaddrInet6), socketAddress(local))
		copy(bytesAt(p.remote, syscall.SizeofSockaddrInet6), socketAddress(remote))
	}
}

func (e *endpoint) released() { e.addresses.memory.free() }

//export udapl_ep_create
func udapl_ep_create(iaHandle, pz, recvEVD, requestEVD, connectEVD C.DAT_HANDLE, attr *C.DAT_EP_ATTR, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	param := C.DAT_EP_PARAM{pz_handle: pz, recv_evd_handle: recvEVD, request_evd_handle: requestEVD, connect_evd_handle: connectEVD}
	return createEndpoint(iaHandle, &param, attr, out)
}

//export udapl_ep_create_with_srq
func udapl_ep_create_with_srq(iaHandle, pz, recvEVD, requestEVD, connectEVD, srq C.DAT_HANDLE, attr *C.DAT_EP_ATTR, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	if srq == 0 {
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	}
	param := C.DAT_EP_PARAM{pz_handle: pz, recv_evd_handle: recvEVD, request_evd_handle: requestEVD, connect_evd_handle: connectEVD, srq_handle: srq}
	return createEndpoint(iaHandle, &param, attr, out)
}

func createEndpoint(iaHandle C.DAT_HANDLE, param *C.DAT_EP_PARAM, attr *C.DAT_EP_ATTR, out *C.DAT_HANDLE) C.DAT_RETURN {
	a := find[adapter](iaHandle)
	if a == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	}
	param.ep_attr = a.defaultEndpointAttributes()
	if attr != nil {
		param.ep_attr = *attr
	}
	settings, ret := a.newSettings(param, C.DAT_INVALID_ARG6)
	switch {
	case ret != C.DAT_SUCCESS:
		return ret
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG7)
	}
	goEndpoint, err := ep.New(settings.zone, settings.config)
	if err != nil {
		return result(err, C.DAT_INVALID_ARG6)
	}
	return a.publishEndpoint(goEndpoint, settings, out)
}

func (a *adapter) publishEndpoint(goEndpoint *ep.EP, settings *endpointSettings, out *C.DAT_HANDLE) C.DAT_RETURN {
	e := &endpoint{EP: goEndpoint}
	e.adopt(settings)
	return a.publish(e, C.DAT_HANDLE_TYPE_EP, out)
}

// adopt records settings that the Go endpoint has taken.
func (e *endpoint) adopt(settings *endpointSettings) {
	e.settings.Store(settings)
	if settings.recvEVD != nil && settings.given.ep_attr.recv_completion_flags == C.DAT_COMPLETION_SOLICITED_WAIT_FLAG {
		settings.recvEVD.inner.SetSolicitedOnly()
	}
}

//export udapl_ep_modify
func udapl_ep_modify(h C.DAT_HANDLE, mask C.uint64_t, changes *C.DAT_EP_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	switch {
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case changes == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case mask&^modifiableFields != 0:
		return invalidParameter(C.DAT_INVALID_ARG2)
	case mask == 0:
		return C.DAT_SUCCESS
	}
	e.modifying.Lock()
	defer e.modifying.Unlock()
	param := e.settings.Load().given
	applyChanges(&param, changes, mask)
	settings, ret := e.owner.newSettings(&param, C.DAT_INVALID_ARG3)
	if ret != C.DAT_SUCCESS {
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	current, err := e.Query()
	if err == nil {
		settings.config.HardWatermark = current.HardWatermark
		if mask&C.DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW == 0 {
			settings.config.SoftWatermark = current.SoftWatermark
		}
		err = e.Modify(settings.zone, settings.config)
	}
	if err != nil {
		return e.failed(err, C.DAT_INVALID_ARG3)
	}
	e.adopt(settings)
	return C.DAT_SUCCESS
}

//export udapl_ep_query
func udapl_ep_query(h C.DAT_HANDLE, mask C.uint64_t, param *C.DAT_EP_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	switch {
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case mask&C.DAT_EP_FIELD_ALL == 0:
		return C.DAT_SUCCESS
	}
	found, err := e.Query()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_EP)
	}
	local := found.Local
	if !local.IsValid() {
		local = netip.AddrPortFrom(e.owner.Addr(), 0)
	}
	e.addresses.set(local, found.Remote)

	*param = e.settings.Load().given
	param.ia_handle, param.ep_state = e.iaHandle(), C.DAT_EP_STATE(found.State)
	param.local_ia_address_ptr, param.local_port_qual = e.addresses.local, C.DAT_CONN_QUAL(local.Port())
	param.remote_ia_address_ptr, param.remote_port_qual = e.addresses.remote, C.DAT_CONN_QUAL(found.Remote.Port())
	if asked := dat.Qualifier(e.qualifier.Load()); asked.Port() == found.Remote.Port() {
		param.remote_port_qual = C.DAT_CONN_QUAL(asked)
	}
	return C.DAT_SUCCESS
}

//export udapl_ep_get_status
func udapl_ep_get_status(h C.DAT_HANDLE, state *C.DAT_EP_STATE, recvIdle, requestIdle *C.DAT_BOOLEAN) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	found, err := e.Query()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_EP)
	}
	setIfWanted(state, C.DAT_EP_STATE(found.State))
	setIfWanted(recvIdle, boolean(found.PendingRecvs == 0))
	setIfWanted(requestIdle, boolean(found.PendingRequests == 0))
	return C.DAT_SUCCESS
}

// udapl_ep_recv_query counts the buffers that the endpoint holds. Messages arrive in
// order, so their span is their number.
//
//export udapl_ep_recv_query
func udapl_ep_recv_query(h C.DAT_HANDLE, allocated, span *C.DAT_COUNT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	found, err := e.Query()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_EP)
	}
	held := count(found.PendingRecvs + found.UnclaimedRecvs)
	setIfWanted(allocated, held)
	setIfWanted(span, held)
	return C.DAT_SUCCESS
}

//export udapl_ep_set_watermark
func udapl_ep_set_watermark(h C.DAT_HANDLE, soft, hard C.DAT_COUNT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	return result(e.SetWatermarks(watermark(soft), watermark(hard)), C.DAT_INVALID_HANDLE_EP, C.DAT_INVALID_ARG2)
}

func watermark(level C.DAT_COUNT) int {
	if level == C.DAT_WATERMARK_INFINITE {
		return 0
	}
	return int(level)
}

//export udapl_ep_reset
func udapl_ep_reset(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	e.flushLatePosts()
	return e.failed(e.Reset(), C.DAT_NO_SUBTYPE)
}

//export udapl_ep_free
func udapl_ep_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	return e.free(C.DAT_INVALID_HANDLE_EP, stateSubtypes[e.State()])
}

var stateSubtypes = map[dat.EPState]C.DAT_RETURN_SUBTYPE{
	dat.StateUnconnected:       C.DAT_INVALID_STATE_EP_UNCONNECTED,
	dat.StateReserved:          C.DAT_INVALID_STATE_EP_RESERVED,
	dat.StatePassivePending:    C.DAT_INVALID_STATE_EP_PASSCONNPENDING,
	dat.StateActivePending:     C.DAT_INVALID_STATE_EP_ACTCONNPENDING,
	dat.StateTentativePending:  C.DAT_INVALID_STATE_EP_TENTCONNPENDING,
	dat.StateConnected:         C.DAT_INVALID_STATE_EP_CONNECTED,
	dat.StateDisconnectPending: C.DAT_INVALID_STATE_EP_DISCPENDING,
	dat.StateDisconnected:      C.DAT_INVALID_STATE_EP_DISCONNECTED,
	dat.StateCompletionPending: C.DAT_INVALID_STATE_EP_COMPLPENDING,
}

// failed is [result] for a call on the endpoint. Argument is the one to blame for a
// bad parameter.
func (e *endpoint) failed(err error, argument C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	if err == nil {
		return C.DAT_SUCCESS
	}
	return result(err, argument, C.DAT_INVALID_HANDLE_EP, C.DAT_INVALID_ADDRESS_MALFORMED, stateSubtypes[e.State()])
}
