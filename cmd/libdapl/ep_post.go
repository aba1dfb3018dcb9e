//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"unsafe"

	"github.com/udapl/udapl/dat"
)

// postFlags are those that C uDAPL heeds. It ignores the rest, the unsignalled one too.
const postFlags = dat.CompletionSuppress | dat.CompletionSolicitedWait | dat.CompletionBarrierFence

func completionFlags(flags C.DAT_COMPLETION_FLAGS) dat.CompletionFlags {
	return dat.CompletionFlags(flags) & postFlags
}

// segmentRoom holds the segments of nearly every post, on its caller's stack.
type segmentRoom [8]dat.Segment

// gather translates the triplets that are a post's second and third arguments. As in C,
// an empty one need not name a region.
func (room *segmentRoom) gather(count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET) ([]dat.Segment, C.DAT_RETURN) {
	switch {
	case count < 0:
		return nil, invalidParameter(C.DAT_INVALID_ARG2)
	case count > 0 && triplets == nil:
		return nil, invalidParameter(C.DAT_INVALID_ARG3)
	}
	segments := room[:0]
	list := unsafe.Slice(triplets, count)
	for i := range list {
		if list[i].segment_length == 0 {
			continue
		}
		r := regionOf(list[i].lmr_context)
		if r == nil {
			return nil, refuse(dat.ErrPrivilegesViolation, C.DAT_NO_SUBTYPE, "a triplet's lmr_context is not that of a live LMR")
		}
		segments = append(segments, r.segment(&list[i]))
	}
	return segments, C.DAT_SUCCESS
}

// post completes a request from the arguments that every kind has, and posts it.
func post(h C.DAT_HANDLE, request *dat.Request, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	remote *C.DAT_RMR_TRIPLET, flags C.DAT_COMPLETION_FLAGS,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	switch {
	case e == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	case remote == nil && request.Op != dat.OpSend:
		return invalidParameter(C.DAT_INVALID_ARG5)
	}
	var room segmentRoom
	segments, ret := room.gather(count, triplets)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	batch := [1]dat.Request{*request}
	batch[0].Segments = segments // through a pointer, this would move room to the heap
	r := &batch[0]
	r.Cookie, r.Flags = dat.Cookie(cookie), completionFlags(flags)
	if remote != nil {
		r.Remote = dat.Remote{Addr: uint64(remote.virtual_address), Length: int(remote.segment_length), Key: dat.RemoteKey(remote.rmr_context)}
	}
	if _, err := e.Post(batch[:]); err != nil {
		return e.refusedPost(err, dat.Event{Number: dat.DTOCompletion, Op: r.Op, Cookie: r.Cookie})
	}
	if r.Op == dat.OpCompareSwap {
		e.compareSwaps.Add(1)
	}
	return C.DAT_SUCCESS
}

//export udapl_ep_post_send
func udapl_ep_post_send(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT, flags C.DAT_COMPLETION_FLAGS) C.DAT_RETURN {
	return post(h, &dat.Request{Op: dat.OpSend}, count, triplets, cookie, nil, flags)
}

//export udapl_ep_post_send_with_invalidate
func udapl_ep_post_send_with_invalidate(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	flags C.DAT_COMPLETION_FLAGS, invalidate C.DAT_BOOLEAN, key C.DAT_RMR_CONTEXT,
) C.DAT_RETURN {
	request := dat.Request{Op: dat.OpSend}
	if invalidate != C.DAT_FALSE {
		request.Invalidate = dat.RemoteKey(key)
	}
	return post(h, &request, count, triplets, cookie, nil, flags)
}

//export udapl_ep_post_rdma_write
func udapl_ep_post_rdma_write(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	remote *C.DAT_RMR_TRIPLET, flags C.DAT_COMPLETION_FLAGS,
) C.DAT_RETURN {
	return post(h, &dat.Request{Op: dat.OpWrite}, count, triplets, cookie, remote, flags)
}

//export udapl_ep_post_rdma_read
func udapl_ep_post_rdma_read(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	remote *C.DAT_RMR_TRIPLET, flags C.DAT_COMPLETION_FLAGS,
) C.DAT_RETURN {
	return post(h, &dat.Request{Op: dat.OpRead}, count, triplets, cookie, remote, flags)
}

//export udapl_post_write_immediate
func udapl_post_write_immediate(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	remote *C.DAT_RMR_TRIPLET, immediate C.uint32_t, flags C.DAT_COMPLETION_FLAGS,
) C.DAT_RETURN {
	return post(h, &dat.Request{Op: dat.OpWriteImmediate, Immediate: uint32(immediate)}, count, triplets, cookie, remote, flags)
}

//export udapl_post_atomic
func udapl_post_atomic(h C.DAT_HANDLE, swap C.bool, compare, operand C.uint64_t, triplet *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT,
	remote *C.DAT_RMR_TRIPLET, flags C.DAT_COMPLETION_FLAGS,
) C.DAT_RETURN {
	request := dat.Request{Op: dat.OpFetchAdd, Operand: uint64(operand)}
	if swap {
		request.Op, request.Compare = dat.OpCompareSwap, uint64(compare)
	}
	return post(h, &request, 1, triplet, cookie, remote, flags)
}

//export udapl_ep_post_recv
func udapl_ep_post_recv(h C.DAT_HANDLE, count C.DAT_COUNT, triplets *C.DAT_LMR_TRIPLET, cookie C.DAT_CONTEXT, _ C.DAT_COMPLETION_FLAGS) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	e := find[endpoint](h)
	if e == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_EP)
	}
	if e.settings.Load().config.SRQ != nil {
		return refuse(dat.ErrInvalidState, C.DAT_INVALID_STATE_SRQ_IN_USE, "the endpoint is on an SRQ; post receives there")
	}
	var room segmentRoom
	segments, ret := room.gather(count, triplets)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	if err := e.PostRecv(dat.Cookie(cookie), segments...); err != nil {
		return e.refusedPost(err, dat.Event{Number: dat.DTOCompletion, Op: dat.OpRecv, Cookie: dat.Cookie(cookie)})
	}
	return C.DAT_SUCCESS
}
