//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

const allPrivileges = dat.AllPrivileges | dat.RemoteAtomic

// region is a local memory region. Its LMR context is its object's id.
type region struct {
	object
	*ia.LMR
	zone  *zone
	start C.DAT_VADDR
	// These are as the program gave them.
	memoryType  C.DAT_MEM_TYPE
	description C.DAT_SHARED_MEMORY
	privileges  C.DAT_MEM_PRIV_FLAGS
}

//export udapl_lmr_create
func udapl_lmr_create(iaHandle C.DAT_HANDLE, memoryType C.DAT_MEM_TYPE, description C.DAT_SHARED_MEMORY, length C.DAT_VLEN,
	pzHandle C.DAT_HANDLE, privileges C.DAT_MEM_PRIV_FLAGS, addressType C.DAT_VA_TYPE, out *C.DAT_HANDLE,
	lmrContext *C.DAT_LMR_CONTEXT, rmrContext *C.DAT_RMR_CONTEXT, registeredLength *C.DAT_VLEN, registeredAddress *C.DAT_VADDR,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	if a == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	}
	z := a.findZone(pzHandle)
	switch {
	case z == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_PZ)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG7) // C's number, from before DAT 2.0 added an argument
	case addressType != C.DAT_VA_TYPE_VA:
		return refuse(dat.ErrModelNotSupported, C.DAT_NO_SUBTYPE, "zero-based addresses are not supported; use DAT_VA_TYPE_VA")
	}
	memory, ret := memoryToRegister(memoryType, description.virtual_address, length)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	// C lets any region be read locally, and has no use for an extension that the device lacks.
	granted := dat.Privileges(privileges)&allPrivileges | dat.LocalRead
	if !a.description.Atomics {
		granted &^= dat.RemoteAtomic
	}
	lmr, err := z.Register(memory, granted)
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_PZ, C.DAT_INVALID_ARG3)
	}
	r := &region{
		LMR: lmr, zone: z, start: C.DAT_VADDR(uintptr(unsafe.Pointer(&memory[0]))),
		memoryType: memoryType, description: description, privileges: privileges,
	}
	if ret := a.publish(r, C.DAT_HANDLE_TYPE_LMR, out); ret != C.DAT_SUCCESS {
		return ret
	}
	setIfWanted(lmrContext, C.DAT_LMR_CONTEXT(r.id))
	setIfWanted(rmrContext, C.DAT_RMR_CONTEXT(lmr.Remote().Key))
	setIfWanted(registeredLength, C.DAT_VLEN(len(memory)))
	setIfWanted(registeredAddress, r.start)
	return C.DAT_SUCCESS
}

func memoryToRegister(memoryType C.DAT_MEM_TYPE, where C.uintptr_t, length C.DAT_VLEN) ([]byte, C.DAT_RETURN) {
	switch {
	case memoryType == C.DAT_MEM_TYPE_LMR:
		original := find[region](where)
		if original == nil {
			return nil, invalidHandle(C.DAT_INVALID_HANDLE_LMR)
		}
		return original.Bytes(), C.DAT_SUCCESS
	case memoryType != C.DAT_MEM_TYPE_VIRTUAL && memoryType != C.DAT_MEM_TYPE_SHARED_VIRTUAL:
		return nil, invalidParameter(C.DAT_INVALID_ARG2)
	case uintptr(where) < minAddress:
		return nil, invalidParameter(C.DAT_INVALID_ARG3)
	case length == 0 || length > math.MaxInt || uintptr(length) > -uintptr(where):
		return nil, invalidParameter(C.DAT_INVALID_ARG4)
	}
	return bytesAt(where, int(length)), C.DAT_SUCCESS
}

//export udapl_lmr_query
func udapl_lmr_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_LMR_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[region](h)
	switch {
	case r == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_LMR)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	remote := r.Remote()
	*param = C.DAT_LMR_PARAM{
		ia_handle: r.iaHandle(), pz_handle: r.zone.handle,
		mem_type: r.memoryType, region_desc: r.description, length: C.DAT_VLEN(remote.Length), mem_priv: r.privileges,
		lmr_context: C.DAT_LMR_CONTEXT(r.id), rmr_context: C.DAT_RMR_CONTEXT(remote.Key),
		registered_size: C.DAT_VLEN(remote.Length), registered_address: r.start,
	}
	return C.DAT_SUCCESS
}

//export udapl_lmr_free
func udapl_lmr_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	r := find[region](h)
	if r == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_LMR)
	}
	return r.free(C.DAT_INVALID_HANDLE_LMR, C.DAT_INVALID_STATE_LMR_IN_USE)
}

// regionOf returns the live region that has an LMR context, or nil.
func regionOf(context C.DAT_LMR_CONTEXT) *region {
	o := objectAt(uintptr(context % maxHandles))
	if o == nil || o.id != uint32(context) {
		return nil
	}
	r, _ := o.self.(*region)
	return r
}

// segment leaves it to the Go call to refuse a triplet that lies outside the region.
func (r *region) segment(triplet *C.DAT_LMR_TRIPLET) dat.Segment {
	offset := min(triplet.virtual_address-r.start, math.MaxInt)
	return r.Segment(int(offset), int(triplet.segment_length))
}

//export udapl_lmr_sync_rdma_read
func udapl_lmr_sync_rdma_read(iaHandle C.DAT_HANDLE, triplets *C.DAT_LMR_TRIPLET, count C.DAT_VLEN) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	switch {
	case find[adapter](iaHandle) == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case triplets == nil && count > 0:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	for _, triplet := range unsafe.Slice(triplets, count) {
		r := regionOf(triplet.lmr_context)
		if r == nil {
			return invalidParameter(C.DAT_INVALID_ARG2)
		}
		if err := r.zone.Sync(r.segment(&triplet)); err != nil {
			return result(err, C.DAT_INVALID_ARG2)
		}
	}
	return C.DAT_SUCCESS
}

//export udapl_lmr_sync_rdma_write
func udapl_lmr_sync_rdma_write(iaHandle C.DAT_HANDLE, triplets *C.DAT_LMR_TRIPLET, count C.DAT_VLEN) C.DAT_RETURN {
	return udapl_lmr_sync_rdma_read(iaHandle, triplets, count)
}
