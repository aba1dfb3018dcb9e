//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"math"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

const rxeRecoveryID device.WRID = math.MaxUint64

// recoverSharedReceive gets a completion for the shared receive that a stopped queue pair
// may hold. If a message was half way in, rxe neither flushes that receive nor returns it
// (Linux 6.12), and nothing tells which one it is. But it keeps hold of it through a
// reset, and completes it with the next request that it refuses.
//
// So the queue pair is connected to itself, with no remote rights, and sends an empty
// write. No packet leaves the machine.
func (q *rxeQP) recoverSharedReceive() error {
	var attr C.struct_ibv_qp_attr
	var created C.struct_ibv_qp_init_attr
	status := C.ibv_query_qp(q.raw, &attr, C.IBV_QP_AV|C.IBV_QP_DEST_QPN|C.IBV_QP_PATH_MTU, &created) //nolint:gocritic // It sees cgo's rewriting.
	if status != 0 || attr.dest_qp_num == 0 {
		return nil // the device has gone, or there never was a peer
	}
	self := C.struct_ibv_qp_attr{
		port_num: attr.ah_attr.port_num, ah_attr: attr.ah_attr, path_mtu: attr.path_mtu, dest_qp_num: C.uint32_t(q.num),
	}
	*(*[16]byte)(unsafe.Pointer(&self.ah_attr.grh.dgid)) = q.adapter.attr.Addr.As16()
	move := func(state, mask C.int) error {
		self.qp_state = state
		return check("ibv_modify_qp, to recover a shared receive", C.ibv_modify_qp(q.raw, &self, C.IBV_QP_STATE|mask))
	}

	q.awaitLastWQE() // the responder may be completing that very receive
	err := move(C.IBV_QPS_RESET, 0)
	if err == nil {
		err = move(C.IBV_QPS_INIT, C.IBV_QP_PORT|C.IBV_QP_PKEY_INDEX|C.IBV_QP_ACCESS_FLAGS)
	}
	if err == nil {
		err = move(C.IBV_QPS_RTR, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER)
	}
	if err == nil {
		err = move(C.IBV_QPS_RTS, C.IBV_QP_SQ_PSN|C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_MAX_QP_RD_ATOMIC)
	}
	if err == nil {
		q.all.inUse.Store(true)
		_, err = q.qp.post([]device.SendWR{{ID: rxeRecoveryID, Opcode: device.OpWrite}}, nil)
	}
	if err == nil {
		q.awaitRefusal()
	}
	return errors.Join(err, move(C.IBV_QPS_ERR, 0))
}

// awaitRefusal waits until the queue pair has stopped again. The event that says so may
// also be one that the first stop left behind.
func (q *rxeQP) awaitRefusal() {
	for {
		q.leftSRQ.Store(false)
		if q.state() != C.IBV_QPS_RTS {
			return
		}
		q.awaitLastWQE()
		if !q.leftSRQ.Load() {
			return
		}
	}
}
