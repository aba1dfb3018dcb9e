//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"errors"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// minBacklog is the device's. C uDAPL has no backlog of its own.
const minBacklog = 1024

// listening keeps a request from being reported before its service point has a handle.
var listening sync.Mutex

// servicePoint is a public or a reserved service point.
type servicePoint struct {
	object
	*ia.ServicePoint
	events   *dispatcher
	flags    C.DAT_PSP_FLAGS
	reserved *endpoint // nil for a public one
}

func findServicePoint(h C.DAT_HANDLE, kind C.DAT_HANDLE_TYPE) *servicePoint {
	if s := find[servicePoint](h); s != nil && s.kind == kind {
		return s
	}
	return nil
}

// listen starts s, whose flags or reserved endpoint are set.
func (a *adapter) listen(s *servicePoint, qualifier dat.Qualifier, evdHandle C.DAT_HANDLE, out *C.DAT_HANDLE) C.DAT_RETURN {
	s.events = a.findDispatcher(evdHandle, dat.StreamCR)
	switch {
	case s.events == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EVD_CR)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG5)
	}
	kind := C.DAT_HANDLE_TYPE(C.DAT_HANDLE_TYPE_PSP)
	options := ia.ListenOptions{Backlog: max(s.events.inner.Length(), minBacklog)}
	switch {
	case s.reserved != nil:
		kind, options.Reserved = C.DAT_HANDLE_TYPE_RSP, s.reserved.EP
	case s.flags == C.DAT_PSP_PROVIDER_FLAG:
		blank, ret := a.blankSettings()
		if ret != C.DAT_SUCCESS {
			return ret
		}
		options.Template = &ia.Template{Zone: blank.zone, Config: blank.config}
	case s.flags != C.DAT_PSP_CONSUMER_FLAG:
		return invalidParameter(C.DAT_INVALID_ARG4)
	}
	listening.Lock()
	defer listening.Unlock()
	var err error
	s.ServicePoint, err = a.Listen(qualifier, s.events.EVD, options)
	if err != nil {
		return a.refusedListen(err, s, qualifier)
	}
	return a.publish(s, kind, out)
}

// blankSettings are those of an endpoint that the provider makes for a request.
func (a *adapter) blankSettings() (*endpointSettings, C.DAT_RETURN) {
	return a.newSettings(&C.DAT_EP_PARAM{ep_attr: a.defaultEndpointAttributes()}, C.DAT_NO_SUBTYPE)
}

func (a *adapter) refusedListen(err error, s *servicePoint, qualifier dat.Qualifier) C.DAT_RETURN {
	ret := result(err)
	if s.reserved != nil && errors.Is(err, dat.ErrInvalidState) {
		return ret | stateSubtypes[s.reserved.State()]
	}
	hasQualifier := func(o *object) bool {
		other, ok := o.self.(*servicePoint)
		return ok && other.Qualifier() == qualifier
	}
	// C returns this code bare when someone else has the port.
	if errors.Is(err, dat.ErrQualifierInUse) && !slices.ContainsFunc(a.openObjects(), hasQualifier) {
		return bare(dat.ErrQualifierInUse)
	}
	return ret
}

//export udapl_psp_create
func udapl_psp_create(iaHandle C.DAT_HANDLE, qualifier C.DAT_CONN_QUAL, evdHandle C.DAT_HANDLE, flags C.DAT_PSP_FLAGS, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	if a == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	}
	return a.listen(&servicePoint{flags: flags}, dat.Qualifier(qualifier), evdHandle, out)
}

//export udapl_psp_create_any
func udapl_psp_create_any(iaHandle C.DAT_HANDLE, qualifier *C.DAT_CONN_QUAL, evdHandle C.DAT_HANDLE, flags C.DAT_PSP_FLAGS, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case qualifier == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	s := &servicePoint{flags: flags}
	ret = a.listen(s, dat.AnyQualifier, evdHandle, out)
	if ret == C.DAT_SUCCESS {
		*qualifier = C.DAT_CONN_QUAL(s.Qualifier())
	}
	return ret
}

//export udapl_rsp_create
func udapl_rsp_create(iaHandle C.DAT_HANDLE, qualifier C.DAT_CONN_QUAL, epHandle, evdHandle C.DAT_HANDLE, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a, e := find[adapter](iaHandle), find[endpoint](epHandle)
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case e == nil || e.owner != a:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	return a.listen(&servicePoint{reserved: e}, dat.Qualifier(qualifier), evdHandle, out)
}

//export udapl_psp_query
func udapl_psp_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_PSP_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	s := findServicePoint(h, C.DAT_HANDLE_TYPE_PSP)
	switch {
	case s == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_PSP)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	*param = C.DAT_PSP_PARAM{ia_handle: s.iaHandle(), conn_qual: C.DAT_CONN_QUAL(s.Qualifier()), evd_handle: s.events.handle, psp_flags: s.flags}
	return C.DAT_SUCCESS
}

//export udapl_rsp_query
func udapl_rsp_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_RSP_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	s := findServicePoint(h, C.DAT_HANDLE_TYPE_RSP)
	switch {
	case s == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_RSP)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	*param = C.DAT_RSP_PARAM{ia_handle: s.iaHandle(), conn_qual: C.DAT_CONN_QUAL(s.Qualifier()), evd_handle: s.events.handle, ep_handle: s.reserved.handle}
	return C.DAT_SUCCESS
}

//export udapl_psp_free
func udapl_psp_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	s := findServicePoint(h, C.DAT_HANDLE_TYPE_PSP)
	if s == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_PSP)
	}
	return s.free(C.DAT_INVALID_HANDLE_PSP)
}

//export udapl_rsp_free
func udapl_rsp_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	s := findServicePoint(h, C.DAT_HANDLE_TYPE_RSP)
	if s == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_RSP)
	}
	return s.free(C.DAT_INVALID_HANDLE_RSP)
}
