//go:build linux && cgo

package verbs

// #cgo noescape udapl_post_bind
// #cgo nocallback udapl_post_bind
// #include "work.h"
import "C"

import (
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

func (q *qp) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	requests := (*C.struct_send_request)(unsafe.Pointer(unsafe.SliceData(wrs)))
	if q.driver == C.SIW_DRIVER {
		q.send.ring.cq.order.expect(q.num, wrs)
	}
	result := &q.sent
	C.udapl_post_send(handleOf(q.raw), requests, C.int(len(wrs)), rawSGEs(sges), q.driver, result)
	switch {
	case q.driver == C.RXE_DRIVER:
		q.adapter.bindings.posted(wrs[:result.done])
	case q.driver == C.SIW_DRIVER && result.error != 0:
		q.send.ring.cq.order.withdraw(q.num, wrs[result.done:])
	}
	return int(result.done), check("ibv_post_send", result.error)
}

func (q *qp) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	result := &q.offered
	C.udapl_post_recv(handleOf(q.raw), false, rawRecvs(wrs), C.int(len(wrs)), rawSGEs(sges), q.driver, result)
	return int(result.done), check("ibv_post_recv", result.error)
}

func (s *srq) PostRecv(wrs []device.RecvWR, sges []device.SGE) (int, error) {
	result := &s.offered
	C.udapl_post_recv(handleOf(s.raw), true, rawRecvs(wrs), C.int(len(wrs)), rawSGEs(sges), s.pd.adapter.vendor.driver(), result)
	return int(result.done), check("ibv_post_srq_recv", result.error)
}

func (q *qp) PostBind(wr device.BindWR) (device.Key, error) {
	w := wr.Window.(*window)
	if q.adapter.vendor == rxe && w.raw._type != C.IBV_MW_TYPE_1 {
		return q.adapter.bindings.bind(q, w, wr)
	}
	return q.bind(w.raw, wr)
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

// sharedWithC pairs the types that C reads and writes in place, for a test of
// their layouts.
var sharedWithC = [][2]any{
	{device.SendWR{}, C.struct_send_request{}},
	{device.RecvWR{}, C.struct_recv_request{}},
	{device.SGE{}, C.struct_ibv_sge{}},
	{device.Completion{}, C.struct_completion{}},
}
