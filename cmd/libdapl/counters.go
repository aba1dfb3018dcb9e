//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"sync"
	"unsafe"
)

// reading is one of C's counters, of those that this provider keeps. The rest read 0.
type reading struct {
	index C.int
	name  string
	value uint64
}

// counterBase holds where an object's counters stood when each was last reset. The Go
// API's only grow.
type counterBase struct {
	mu    sync.Mutex
	value map[C.int]uint64
}

// counted is an object that has counters.
type counted interface {
	// readCounters also returns C's number of counters, which stands for all of them.
	readCounters() (readings []reading, all C.int, err error)
}

func (a *adapter) readCounters() ([]reading, C.int, error) {
	param, err := a.Query()
	handles.mu.Lock()
	census := a.census
	handles.mu.Unlock()
	return []reading{
		{C.DCNT_IA_PZ_CREATE, "DCNT_IA_PZ_CREATE", census[C.DAT_HANDLE_TYPE_PZ].made},
		{C.DCNT_IA_PZ_FREE, "DCNT_IA_PZ_FREE", census[C.DAT_HANDLE_TYPE_PZ].freed},
		{C.DCNT_IA_LMR_CREATE, "DCNT_IA_LMR_CREATE", census[C.DAT_HANDLE_TYPE_LMR].made},
		{C.DCNT_IA_LMR_FREE, "DCNT_IA_LMR_FREE", census[C.DAT_HANDLE_TYPE_LMR].freed},
		{C.DCNT_IA_RMR_CREATE, "DCNT_IA_RMR_CREATE", census[C.DAT_HANDLE_TYPE_RMR].made},
		{C.DCNT_IA_RMR_FREE, "DCNT_IA_RMR_FREE", census[C.DAT_HANDLE_TYPE_RMR].freed},
		{C.DCNT_IA_PSP_CREATE, "DCNT_IA_PSP_CREATE", census[C.DAT_HANDLE_TYPE_PSP].made},
		{C.DCNT_IA_PSP_FREE, "DCNT_IA_PSP_FREE", census[C.DAT_HANDLE_TYPE_PSP].freed},
		{C.DCNT_IA_RSP_CREATE, "DCNT_IA_RSP_CREATE", census[C.DAT_HANDLE_TYPE_RSP].made},
		{C.DCNT_IA_RSP_FREE, "DCNT_IA_RSP_FREE", census[C.DAT_HANDLE_TYPE_RSP].freed},
		{C.DCNT_IA_EVD_CREATE, "DCNT_IA_EVD_CREATE", census[C.DAT_HANDLE_TYPE_EVD].made},
		{C.DCNT_IA_EVD_FREE, "DCNT_IA_EVD_FREE", census[C.DAT_HANDLE_TYPE_EVD].freed},
		{C.DCNT_IA_EP_CREATE, "DCNT_IA_EP_CREATE", census[C.DAT_HANDLE_TYPE_EP].made},
		{C.DCNT_IA_EP_FREE, "DCNT_IA_EP_FREE", census[C.DAT_HANDLE_TYPE_EP].freed},
		{C.DCNT_IA_SRQ_CREATE, "DCNT_IA_SRQ_CREATE", census[C.DAT_HANDLE_TYPE_SRQ].made},
		{C.DCNT_IA_SRQ_FREE, "DCNT_IA_SRQ_FREE", census[C.DAT_HANDLE_TYPE_SRQ].freed},
		{C.DCNT_IA_SP_CR, "DCNT_IA_SP_CR", param.Counters.Requests},
		{C.DCNT_IA_SP_CR_ACCEPTED, "DCNT_IA_SP_CR_ACCEPTED", a.accepted.Load()},
		{C.DCNT_IA_SP_CR_REJECTED, "DCNT_IA_SP_CR_REJECTED", param.Counters.Refused},
		{C.DCNT_IA_ASYNC_ERROR, "DCNT_IA_ASYNC_ERROR", param.Counters.AsyncErrors},
	}, C.DCNT_IA_ALL_COUNTERS, err
}

func (e *endpoint) readCounters() ([]reading, C.int, error) {
	swaps := e.compareSwaps.Load() // first, so that the total includes them
	param, err := e.Query()
	c := param.Counters
	return []reading{
		{C.DCNT_EP_CONNECT, "DCNT_EP_CONNECT", c.Connects},
		{C.DCNT_EP_DISCONNECT, "DCNT_EP_DISCONNECT", c.Disconnects},
		{C.DCNT_EP_POST_SEND, "DCNT_EP_POST_SEND", c.Sends.Ops},
		{C.DCNT_EP_POST_SEND_DATA, "DCNT_EP_POST_SEND_DATA", c.Sends.Bytes},
		{C.DCNT_EP_POST_RECV, "DCNT_EP_POST_RECV", c.Recvs.Ops},
		{C.DCNT_EP_POST_RECV_DATA, "DCNT_EP_POST_RECV_DATA", c.Recvs.Bytes},
		{C.DCNT_EP_POST_WRITE, "DCNT_EP_POST_WRITE", c.Writes.Ops},
		{C.DCNT_EP_POST_WRITE_DATA, "DCNT_EP_POST_WRITE_DATA", c.Writes.Bytes},
		{C.DCNT_EP_POST_WRITE_IMM, "DCNT_EP_POST_WRITE_IMM", c.ImmediateWrites.Ops},
		{C.DCNT_EP_POST_WRITE_IMM_DATA, "DCNT_EP_POST_WRITE_IMM_DATA", c.ImmediateWrites.Bytes},
		{C.DCNT_EP_POST_READ, "DCNT_EP_POST_READ", c.Reads.Ops},
		{C.DCNT_EP_POST_READ_DATA, "DCNT_EP_POST_READ_DATA", c.Reads.Bytes},
		{C.DCNT_EP_POST_CMP_SWAP, "DCNT_EP_POST_CMP_SWAP", swaps},
		{C.DCNT_EP_POST_FETCH_ADD, "DCNT_EP_POST_FETCH_ADD", c.Atomics.Ops - swaps},
		{C.DCNT_EP_RECV, "DCNT_EP_RECV", c.Received.Ops},
		{C.DCNT_EP_RECV_DATA, "DCNT_EP_RECV_DATA", c.Received.Bytes},
		{C.DCNT_EP_RECV_RDMA_IMM, "DCNT_EP_RECV_RDMA_IMM", c.ReceivedImmediate.Ops},
		{C.DCNT_EP_RECV_RDMA_IMM_DATA, "DCNT_EP_RECV_RDMA_IMM_DATA", c.ReceivedImmediate.Bytes},
	}, C.DCNT_EP_ALL_COUNTERS, err
}

func (d *dispatcher) readCounters() ([]reading, C.int, error) {
	param, err := d.Query()
	c := param.Counters
	return []reading{
		{C.DCNT_EVD_WAIT, "DCNT_EVD_WAIT", c.Waits},
		{C.DCNT_EVD_WAIT_BLOCKED, "DCNT_EVD_WAIT_BLOCKED", c.Parks},
		{C.DCNT_EVD_DEQUEUE, "DCNT_EVD_DEQUEUE", c.Dequeues},
		{C.DCNT_EVD_DEQUEUE_FOUND, "DCNT_EVD_DEQUEUE_FOUND", c.Dequeues - c.EmptyDequeues},
		{C.DCNT_EVD_DEQUEUE_NOT_FOUND, "DCNT_EVD_DEQUEUE_NOT_FOUND", c.EmptyDequeues},
	}, C.DCNT_EVD_ALL_COUNTERS, err
}

// takeCounters returns the counter which, or all that are kept, since the last reset.
func takeCounters(h C.DAT_HANDLE, which C.int, reset bool) (taken []reading, all C.int, ret C.DAT_RETURN) {
	o := objectOf(h)
	if o == nil {
		return nil, 0, invalidHandle(C.DAT_NO_SUBTYPE)
	}
	source, ok := o.self.(counted)
	if !ok {
		return nil, 0, invalidHandle(C.DAT_NO_SUBTYPE)
	}
	base := &o.counterBase
	base.mu.Lock()
	defer base.mu.Unlock()
	readings, all, err := source.readCounters()
	switch {
	case err != nil:
		return nil, 0, result(err)
	case which < 0 || which > all:
		return nil, 0, invalidParameter(C.DAT_INVALID_ARG2)
	case base.value == nil:
		base.value = make(map[C.int]uint64)
	}
	for _, r := range readings {
		if which != r.index && which != all {
			continue
		}
		taken = append(taken, reading{r.index, r.name, r.value - base.value[r.index]})
		if reset {
			base.value[r.index] = r.value
		}
	}
	return taken, all, C.DAT_SUCCESS
}

// udapl_query_counters stores each counter at its own index, as C does even for one.
//
//export udapl_query_counters
func udapl_query_counters(h C.DAT_HANDLE, which C.int, out *C.uint64_t, reset C.bool) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	if out == nil {
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	taken, all, ret := takeCounters(h, which, bool(reset))
	if ret != C.DAT_SUCCESS {
		return ret
	}
	values := unsafe.Slice(out, min(which+1, all))
	if which == all {
		clear(values)
	} else {
		values[which] = 0
	}
	for _, r := range taken {
		values[r.index] = C.uint64_t(r.value)
	}
	return C.DAT_SUCCESS
}

//export udapl_print_counters
func udapl_print_counters(h C.DAT_HANDLE, which C.int, reset C.bool) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	taken, _, ret := takeCounters(h, which, bool(reset))
	for _, r := range taken {
		name := C.CString(r.name)
		C.print_counter(name, C.uint64_t(r.value))
		C.free(unsafe.Pointer(name))
	}
	return ret
}
