//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// transportOfC is C uDAPL's, which retries once more than the Go API does.
var transportOfC = dat.TransportOptions{Retries: 7}

// ready reports whether the endpoint has what a connection needs.
func (e *endpoint) ready() bool {
	given := &e.settings.Load().given
	return given.pz_handle != 0 && given.connect_evd_handle != 0
}

// connectOptions checks what the two calls that connect have in common. The time-out is
// the argument numbered first, and the private data follows it.
func (e *endpoint) connectOptions(first C.DAT_RETURN_SUBTYPE, timeout C.DAT_TIMEOUT, size C.DAT_COUNT, address C.uintptr_t, qos C.DAT_QOS) (ep.ConnectOptions, C.DAT_RETURN) {
	data, ok := privateData(size, address)
	options := ep.ConnectOptions{Timeout: duration(timeout), PrivateData: data, Transport: transportOfC}
	if timeout == C.DAT_TIMEOUT_INFINITE {
		options.Timeout = -1 // no bound
	}
	switch {
	case e.settings.Load().given.connect_evd_handle == 0:
		return options, invalidHandle(C.DAT_INVALID_HANDLE_EVD_CONN)
	case timeout == 0:
		return options, invalidParameter(first)
	case !ok:
		return options, invalidParameter(first + 1)
	case !e.ready():
		return options, refuse(dat.ErrInvalidState, C.DAT_INVALID_STATE_EP_NOTREADY, "the endpoint has no protection zone; give it one with dat_ep_modify")
	case qos != C.DAT_QOS_BEST_EFFORT:
		return options, refuse(dat.ErrModelNotSupported, C.DAT_NO_SUBTYPE, "the only quality of service is DAT_QOS_BEST_EFFORT")
	}
	return options, C.DAT_SUCCESS
}

// startAttempt calls connect. It frees the last attempt's private data only once that has
// succeeded, since the program may be sending those very bytes.
func (e *endpoint) startAttempt(connect func() error) error {
	if e.State() != dat.StateUnconnected {
		return connect()
	}
	var last cMemory
	defer last.free()
	last.replace(&e.memory)
	err := connect()
	if err != nil {
		e.memory.replace(&last)
	}
	return err
}

//export udapl_ep_connect
func udapl_ep_connect(h C.DAT_HANDLE, address *C.struct_sockaddr, qualifier C.DAT_CONN_QUAL, timeout C.DAT_TIMEOUT,
	size C.DAT_COUNT, data C.uintptr_t, qos C.DAT_QOS, flags C.DAT_CONNECT_FLAGS,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	switch {
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case address == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	case qualifier == 0:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case flags != C.DAT_CONNECT_DEFAULT_FLAG:
		return refuse(dat.ErrModelNotSupported, C.DAT_NO_SUBTYPE, "a connection has one path; use DAT_CONNECT_DEFAULT_FLAG")
	}
	addr, ok := parseAddress(address)
	if !ok {
		return refuse(dat.ErrInvalidAddress, C.DAT_INVALID_ADDRESS_UNSUPPORTED, "the address is neither AF_INET nor AF_INET6")
	}
	options, ret := e.connectOptions(C.DAT_INVALID_ARG4, timeout, size, data, qos)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	err := e.startAttempt(func() error { return e.Connect(addr, dat.Qualifier(qualifier), options) })
	if err != nil {
		return e.failed(err, C.DAT_INVALID_ARG5)
	}
	e.qualifier.Store(uint64(qualifier))
	return C.DAT_SUCCESS
}

//export udapl_ep_dup_connect
func udapl_ep_dup_connect(h, likeHandle C.DAT_HANDLE, timeout C.DAT_TIMEOUT, size C.DAT_COUNT, data C.uintptr_t, qos C.DAT_QOS) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e, like := find[endpoint](h), find[endpoint](likeHandle)
	if e == nil || like == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	options, ret := e.connectOptions(C.DAT_INVALID_ARG3, timeout, size, data, qos)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	err := e.startAttempt(func() error { return e.DupConnect(like.EP, options) })
	if err != nil {
		return like.failed(err, C.DAT_INVALID_ARG4)
	}
	e.qualifier.Store(like.qualifier.Load())
	return C.DAT_SUCCESS
}

//export udapl_ep_disconnect
func udapl_ep_disconnect(h C.DAT_HANDLE, flags C.DAT_CLOSE_FLAGS) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	switch {
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case flags != C.DAT_CLOSE_ABRUPT_FLAG && flags != C.DAT_CLOSE_GRACEFUL_FLAG:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	return e.failed(e.Disconnect(dat.CloseFlags(flags)), C.DAT_INVALID_ARG2)
}

// translateOutcome lays out a connection event.
func (e *endpoint) translateOutcome(event *dat.Event, out *C.DAT_CONNECTION_EVENT_DATA) {
	*out = C.DAT_CONNECTION_EVENT_DATA{ep_handle: e.handle, private_data: e.memory.add(event.PrivateData)}
	if out.private_data != 0 {
		out.private_data_size = count(len(event.PrivateData))
	}
	// C passes on the device's word that an endpoint will take no more from its shared
	// receive queue, and programs wait for it before they free the endpoint.
	ended := event.Number == dat.Disconnected || event.Number == dat.Broken
	if ended && e.settings.Load().config.SRQ != nil {
		e.owner.async.inner.Post(dat.Event{Number: dat.AsyncEPBroken, EP: e.EP})
	}
}
