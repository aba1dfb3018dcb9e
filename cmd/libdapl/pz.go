//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import "github.com/udapl/udapl/ia"

// zone is a protection zone.
type zone struct {
	object
	*ia.PZ
}

// findZone returns the zone that h names, if it is this adapter's.
func (a *adapter) findZone(h C.DAT_HANDLE) *zone {
	if z := find[zone](h); z != nil && z.owner == a {
		return z
	}
	return nil
}

//export udapl_pz_create
func udapl_pz_create(iaHandle C.DAT_HANDLE, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	pz, err := a.NewPZ()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_IA)
	}
	return a.publish(&zone{PZ: pz}, C.DAT_HANDLE_TYPE_PZ, out)
}

//export udapl_pz_query
func udapl_pz_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_PZ_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	z := find[zone](h)
	switch {
	case z == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_PZ)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	param.ia_handle = z.iaHandle()
	return C.DAT_SUCCESS
}

//export udapl_pz_free
func udapl_pz_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	z := find[zone](h)
	if z == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_PZ)
	}
	return z.free(C.DAT_INVALID_HANDLE_PZ, C.DAT_INVALID_STATE_PZ_IN_USE)
}
