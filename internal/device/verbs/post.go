//go:build linux && cgo

package verbs

// #cgo noescape udapl_post_bind
// #cgo nocallback udapl_post_bind
// #include "work.h"
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

func (q *qp) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	if q.hooks != nil {
		return q.hooks.post(wrs, sges)
	}
	return q.post(wrs, sges)
}

func (q *qp) post(wrs []device.SendWR, sges []device.SGE) (int, error) {
	requests := (*C.struct_send_request)(unsafe.Pointer(unsafe.SliceData(wrs)))
	result := &q.sent
	C.udapl_post_send(handleOf(q.raw), requests, C.int(len(wrs)), rawSGEs(sges), q.habits, result)
	if result.error != 0 {
		return q.refused("ibv_post_send", result, len(wrs))
	}
	return len(wrs), nil
}

func (q *qp) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	result := &q.offered
	C.udapl_post_recv(handleOf(q.raw), false, rawRecvs(wrs), C.int(len(wrs)), rawSGEs(sges), q.habits, result)
	if result.error != 0 {
		return q.refused("ibv_post_recv", result, len(wrs))
	}
	return len(wrs), nil
}

// refused is the result of a post that failed. If that is because the connection has
// ended, the requests count as taken, and are flushed with the rest.
func (q *qp) refused(call string, result *C.struct_progress, posted int) (int, error) {
	errno := syscall.Errno(result.error)
	// EINVAL is also how a bad request is refused.
	if errno == q.adapter.driver.endedErrno && (errno != syscall.EINVAL || q.hasEnded()) {
		return posted, nil
	}
	return int(result.done), check(call, result.error)
}

func (s *srq) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	result := &s.offered
	C.udapl_post_recv(handleOf(s.raw), true, rawRecvs(wrs), C.int(len(wrs)), rawSGEs(sges), s.habits, result)
	return int(result.done), check("ibv_post_srq_recv", result.error)
}

func (q *qp) PostBind(wr device.BindWR) (device.Key, error) {
	if err := wr.MR.(*mr).BindRefusal(); err != nil {
		return 0, err
	}
	mw := wr.Window.(*window).raw
	if q.hooks != nil {
		return q.hooks.bind(mw, wr)
	}
	return q.bind(mw, wr)
}

func (q *qp) bind(mw *C.struct_ibv_mw, wr device.BindWR) (device.Key, error) {
	bind := C.struct_ibv_mw_bind{wr_id: C.uint64_t(wr.ID), send_flags: C.unsigned(wr.Flags)}
	bind.bind_info = C.struct_ibv_mw_bind_info{
		mr:              wr.MR.(*mr).raw,
		addr:            C.uint64_t(wr.Addr),
		length:          C.uint64_t(wr.Length),
		mw_access_flags: C.unsigned(q.adapter.allowed(wr.Access)),
	}
	if err := check("bind a memory window", C.udapl_post_bind(q.raw, mw, bind)); err != nil {
		return 0, err
	}
	return device.Key(mw.rkey), nil
}

func rawRecvs(wrs []device.RecvWR) *C.struct_recv_request {
	return (*C.struct_recv_request)(unsafe.Pointer(unsafe.SliceData(wrs)))
}

func rawSGEs(sges []device.SGE) *C.struct_ibv_sge {
	return (*C.struct_ibv_sge)(unsafe.Pointer(unsafe.SliceData(sges)))
}
