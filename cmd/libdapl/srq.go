//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// sharedQueue is a shared receive queue.
type sharedQueue struct {
	object
	*ep.SRQ
}

//export udapl_srq_create
func udapl_srq_create(iaHandle, pzHandle C.DAT_HANDLE, attr *C.DAT_SRQ_ATTR, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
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
		return invalidParameter(C.DAT_INVALID_ARG4)
	case attr == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	srq, err := ep.NewSRQ(z.PZ, ep.SRQConfig{MaxRecvs: int(attr.max_recv_dtos), MaxRecvSegments: int(attr.max_recv_iov)})
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_PZ, C.DAT_INVALID_ARG3)
	}
	if attr.low_watermark > 0 {
		if err := srq.SetLowWatermark(int(attr.low_watermark)); err != nil {
			_ = srq.Close() // nothing uses it yet
			return result(err, C.DAT_INVALID_ARG3)
		}
	}
	return a.publish(&sharedQueue{SRQ: srq}, C.DAT_HANDLE_TYPE_SRQ, out)
}

//export udapl_srq_post_recv
func udapl_srq_post_recv(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	q := find[sharedQueue](h)
	if q == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	}
	var room segmentRoom
	segments, ret := room.gather(count, triplets)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	return result(q.PostRecv(dat.Cookie(cookie), segments...), C.DAT_INVALID_HANDLE_SRQ, C.DAT_INVALID_ARG3)
}

//export udapl_srq_query
func udapl_srq_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_SRQ_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	q := find[sharedQueue](h)
	switch {
	case q == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	found, err := q.Query()
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_SRQ)
	}
	*param = C.DAT_SRQ_PARAM{
		ia_handle: q.iaHandle(), pz_handle: handleOf(found.Zone), srq_state: C.DAT_SRQ_STATE_OPERATIONAL,
		max_recv_dtos: count(found.MaxRecvs), max_recv_iov: count(found.MaxRecvSegments), low_watermark: count(found.LowWatermark),
		// No device says how many of the outstanding receives have yet to be filled.
		available_dto_count: C.DAT_VALUE_UNKNOWN, outstanding_dto_count: count(found.PendingRecvs),
	}
	return C.DAT_SUCCESS
}

//export udapl_srq_resize
func udapl_srq_resize(h C.DAT_HANDLE, size C.DAT_COUNT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	q := find[sharedQueue](h)
	if q == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	}
	return result(q.Resize(int(size)), C.DAT_INVALID_HANDLE_SRQ, C.DAT_INVALID_ARG2)
}

//export udapl_srq_set_lw
func udapl_srq_set_lw(h C.DAT_HANDLE, level C.DAT_COUNT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	q := find[sharedQueue](h)
	if q == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	}
	return result(q.SetLowWatermark(int(level)), C.DAT_INVALID_HANDLE_SRQ, C.DAT_INVALID_ARG2)
}

//export udapl_srq_free
func udapl_srq_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	q := find[sharedQueue](h)
	if q == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	}
	return q.free(C.DAT_INVALID_HANDLE_SRQ, C.DAT_INVALID_STATE_SRQ_IN_USE)
}
