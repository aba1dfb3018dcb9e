//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// window is a remote memory region.
type window struct {
	object
	*ia.RMR
}

//export udapl_rmr_create
func udapl_rmr_create(pzHandle C.DAT_HANDLE, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	return createWindow(pzHandle, dat.ScopePZ, out)
}

//export udapl_rmr_create_for_ep
func udapl_rmr_create_for_ep(pzHandle C.DAT_HANDLE, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	return createWindow(pzHandle, dat.ScopeEP, out)
}

func createWindow(pzHandle C.DAT_HANDLE, scope dat.RMRScope, out *C.DAT_HANDLE) C.DAT_RETURN {
	z := find[zone](pzHandle)
	switch {
	case z == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_PZ)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	rmr, err := z.NewRMR(ia.RMRConfig{Scope: scope})
	if err != nil {
		ret := result(err, C.DAT_INVALID_HANDLE_PZ)
		if codeOf(err) == dat.ErrModelNotSupported {
			// This is the code by which programs learn from C uDAPL to do without.
			return C.DAT_CLASS_ERROR | C.DAT_NOT_IMPLEMENTED
		}
		return ret
	}
	return z.owner.publish(&window{RMR: rmr}, C.DAT_HANDLE_TYPE_RMR, out)
}

//export udapl_rmr_query
func udapl_rmr_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_RMR_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	w := find[window](h)
	switch {
	case w == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_RMR)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	found, err := w.Query()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_RMR)
	}
	*param = C.DAT_RMR_PARAM{
		ia_handle: w.iaHandle(), pz_handle: handleOf(found.Zone), rmr_scope: C.uint32_t(found.Scope),
		mem_priv: C.DAT_MEM_PRIV_FLAGS(found.Privileges), rmr_context: C.DAT_RMR_CONTEXT(found.Remote.Key),
	}
	if r := find[region](handleOf(found.Segment.LMR)); r != nil {
		param.lmr_triplet = C.DAT_LMR_TRIPLET{
			virtual_address: r.start + C.DAT_VADDR(found.Segment.Offset),
			segment_length:  C.uint32_t(found.Segment.Length),
			lmr_context:     C.DAT_LMR_CONTEXT(r.id),
		}
	}
	return C.DAT_SUCCESS
}

//export udapl_rmr_bind
func udapl_rmr_bind(h, lmrHandle C.DAT_HANDLE, triplet *C.DAT_LMR_TRIPLET, privileges C.DAT_MEM_PRIV_FLAGS, addressType C.DAT_VA_TYPE,
	epHandle C.DAT_HANDLE, cookie C.DAT_CONTEXT, flags C.DAT_COMPLETION_FLAGS, rmrContext *C.DAT_RMR_CONTEXT,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	w, r, e := find[window](h), find[region](lmrHandle), find[endpoint](epHandle)
	switch {
	case w == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_RMR)
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case triplet == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case r == nil && triplet.segment_length > 0:
		return invalidHandle(C.DAT_INVALID_HANDLE_LMR)
	case addressType != C.DAT_VA_TYPE_VA:
		return refuse(dat.ErrModelNotSupported, C.DAT_NO_SUBTYPE, "zero-based addresses are not supported; use DAT_VA_TYPE_VA")
	}
	var segment dat.Segment
	if triplet.segment_length > 0 {
		segment = r.segment(triplet)
	}
	remote, err := e.PostBind(dat.Cookie(cookie), completionFlags(flags), w.RMR, segment, dat.Privileges(privileges)&allPrivileges)
	setIfWanted(rmrContext, C.DAT_RMR_CONTEXT(remote.Key))
	if err != nil {
		return e.refusedPost(err, dat.Event{Number: dat.RMRBindCompletion, Op: dat.OpBind, Cookie: dat.Cookie(cookie), Source: w.RMR})
	}
	return C.DAT_SUCCESS
}

//export udapl_rmr_free
func udapl_rmr_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	w := find[window](h)
	if w == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_RMR)
	}
	return w.free(C.DAT_INVALID_HANDLE_RMR)
}
