//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
)

const (
	// maxInline is more than any driver grants.
	maxInline = 4096
	// lastWQEWait bounds the wait for a queue pair to let go of its SRQ.
	lastWQEWait = 250 * time.Millisecond
)

// qp implements [device.QP].
type qp struct {
	refs
	raw        *C.struct_ibv_qp
	habits     C.int
	hooks      qpHooks // nil unless the driver has any
	adapter    *adapter
	pd         *pd
	srq        *srq
	send, recv reservation // recv is zero if both queues use send's CQ
	num        device.QPNum
	inline     int

	sent, offered C.struct_progress // of the latest post to each queue

	// quiet is set once a fault would be no news: one was raised, or this side
	// ended the connection.
	quiet     atomic.Bool
	connected atomic.Bool
	leftSRQ   atomic.Bool

	// mu orders changes of state. Until stopped is set, it also keeps raw alive.
	mu      sync.Mutex
	stopped bool
	peer    netip.Addr // final once stopped is set
}

func (p *pd) CreateQP(config device.QPConfig) (device.QP, error) {
	q := &qp{adapter: p.adapter, pd: p, habits: p.adapter.driver.dataPath()}
	p.hold()
	if config.SRQ != nil {
		q.srq = config.SRQ.(*srq)
		q.srq.hold()
		config.RecvDepth, config.RecvSGE = 0, 0
	}
	config.SendDepth += p.adapter.driver.spareSends
	err := q.reserve(config)
	if err == nil {
		err = q.create(config)
	}
	if err == nil {
		err = q.initialise()
	}
	if err != nil {
		p.adapter.report(q.release())
		return nil, err
	}
	if p.adapter.hooks != nil {
		q.hooks = p.adapter.hooks.hookQP(q)
	}
	track(p.adapter, p.adapter.qps, q.raw, q)
	return q, nil
}

// reserve keeps both queues on one real CQ if they share a CQ, so that their
// completions keep their order.
func (q *qp) reserve(config device.QPConfig) (err error) {
	send, recv := config.SendCQ.(*cq), config.RecvCQ.(*cq)
	if send == recv {
		q.send, err = send.reserve(config.SendDepth+config.RecvDepth, q.srq)
		return err
	}
	q.send, err = send.reserve(config.SendDepth, nil)
	if err != nil {
		return err
	}
	q.recv, err = recv.reserve(config.RecvDepth, q.srq)
	return err
}

// create asks for less inline data until the device agrees: verbs has no query
// for that limit, which may also depend on the depth.
func (q *qp) create(config device.QPConfig) error {
	d := q.adapter.driver
	if d.noInline {
		config.Inline = 0
	}
	wanted := C.struct_ibv_qp_init_attr{
		send_cq: q.send.rawCQ.raw,
		recv_cq: q.send.rawCQ.raw,
		qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{
			max_send_wr:  C.uint32_t(config.SendDepth),
			max_recv_wr:  C.uint32_t(config.RecvDepth),
			max_send_sge: C.uint32_t(config.SendSGE),
			max_recv_sge: C.uint32_t(config.RecvSGE),
		},
	}
	if q.recv.rawCQ != nil {
		wanted.recv_cq = q.recv.rawCQ.raw
	}
	if q.srq != nil {
		wanted.srq = q.srq.raw
	}
	for inline := min(config.Inline, cmp.Or(d.maxInline, maxInline)); ; inline /= 2 {
		attr := wanted
		attr.cap.max_inline_data = C.uint32_t(inline)
		raw, errno := C.ibv_create_qp(q.pd.raw, &attr) //nolint:gocritic // It sees cgo's rewriting.
		if raw != nil {
			q.raw, q.num, q.inline = raw, device.QPNum(raw.qp_num), int(attr.cap.max_inline_data)
			return nil
		}
		if inline <= 0 || !errors.Is(errno, syscall.EINVAL) {
			return notCreated("ibv_create_qp", errno)
		}
	}
}

// initialise lets the queue pair take receives.
func (q *qp) initialise() error {
	a := q.adapter
	attr := C.struct_ibv_qp_attr{
		qp_state:        C.IBV_QPS_INIT,
		port_num:        C.uint8_t(a.Number),
		qp_access_flags: C.unsigned(a.allowed(device.AccessRemoteWrite | device.AccessRemoteRead | device.AccessRemoteAtomic)),
	}
	mask := C.int(C.IBV_QP_STATE | C.IBV_QP_PORT | C.IBV_QP_ACCESS_FLAGS)
	if a.Transport != device.IWARP {
		mask |= C.IBV_QP_PKEY_INDEX
	}
	return check("ibv_modify_qp to INIT", C.ibv_modify_qp(q.raw, &attr, mask))
}

type qpState struct {
	number C.int
	name   string
}

var (
	stateInit = qpState{C.IBV_QPS_INIT, "INIT"}
	stateRTR  = qpState{C.IBV_QPS_RTR, "RTR"}
	stateRTS  = qpState{C.IBV_QPS_RTS, "RTS"}
)

// connectStates is the way to a connected queue pair. Only InfiniBand learns
// more for INIT (its partition), and on iWARP the driver takes the last step.
var connectStates = map[device.Transport][]qpState{
	device.InfiniBand: {stateInit, stateRTR, stateRTS},
	device.RoCE:       {stateRTR, stateRTS},
	device.IWARP:      {stateRTR},
}

// setPeer records whom destroying the queue pair may wait for.
func (q *qp) setPeer(peer netip.Addr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.stopped {
		q.peer = peer
	}
}

// connect points the queue pair at the peer of a CM identifier, on this side's
// terms. The CM would apply the peer's retry counts.
func (q *qp) connect(id *C.struct_rdma_cm_id, terms device.ConnParam) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return fmt.Errorf("the queue pair was stopped: %w", syscall.ECONNABORTED)
	}
	for _, state := range connectStates[q.adapter.Transport] {
		attr := C.struct_ibv_qp_attr{qp_state: state.number}
		var mask C.int
		if err := checkAnswer("rdma_init_qp_attr", C.rdma_init_qp_attr(id, &attr, &mask)); err != nil {
			return err
		}
		// The mask picks out those that apply to this state.
		attr.max_dest_rd_atomic, attr.max_rd_atomic = C.uint8_t(terms.ReadsIn), C.uint8_t(terms.ReadsOut)
		attr.retry_cnt, attr.rnr_retry = C.uint8_t(terms.Retries), C.uint8_t(terms.RNRRetries)
		attr.min_rnr_timer = C.uint8_t(terms.RNRTimer)
		if terms.AckTimeout != 0 {
			attr.timeout = C.uint8_t(terms.AckTimeout)
		}
		if terms.TOS != 0 {
			attr.ah_attr.grh.traffic_class = C.uint8_t(terms.TOS)
		}
		if status := C.ibv_modify_qp(q.raw, &attr, mask); status != 0 {
			return check("ibv_modify_qp to "+state.name, status)
		}
	}
	return nil
}

func (q *qp) Num() device.QPNum { return q.num }
func (q *qp) Inline() int       { return q.inline }

func (q *qp) raiseFault(cause error) {
	if !q.quiet.Swap(true) {
		q.raiseInTurn(device.Event{Kind: device.QPError, QP: q, Err: cause})
	}
}

// raiseInTurn raises an event of the queue pair's connection, when its driver allows.
func (q *qp) raiseInTurn(event device.Event) {
	if q.hooks != nil {
		q.hooks.raise(event)
		return
	}
	q.raise(event)
}

func (q *qp) raise(event device.Event) { q.adapter.raise(event) }

// failedSilently reports whether the queue pair is in the error state, with no
// event to say so, as a peer's access violation can leave it.
func (q *qp) failedSilently() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.stopped && !q.quiet.Load() && q.state() == C.IBV_QPS_ERR
}

// hasEnded reports whether the queue pair has left service for good.
func (q *qp) hasEnded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return true
	}
	state := q.state()
	return state == C.IBV_QPS_ERR || q.connected.Load() && state != C.IBV_QPS_RTS && state != unknownState
}

const unknownState = -1

// state asks the driver. It needs mu.
func (q *qp) state() C.int {
	var attr C.struct_ibv_qp_attr
	var created C.struct_ibv_qp_init_attr
	if C.ibv_query_qp(q.raw, &attr, C.IBV_QP_STATE, &created) != 0 { //nolint:gocritic // It sees cgo's rewriting.
		return unknownState
	}
	return attr.qp_state
}

func (q *qp) SetError() error {
	q.quiet.Store(true)
	q.mu.Lock()
	if q.stopped {
		q.mu.Unlock()
		return nil
	}
	q.stopped = true
	attr := C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}
	status := C.ibv_modify_qp(q.raw, &attr, C.IBV_QP_STATE)
	q.mu.Unlock()

	if q.hooks != nil {
		q.hooks.stopped()
	}
	if status == C.EINVAL && q.adapter.driver.closingRefusesError {
		return nil
	}
	if status == 0 && q.srq != nil && q.adapter.raisesLastWQE() {
		q.awaitLastWQE()
	}
	return checkFreed("ibv_modify_qp to ERR", status)
}

// raisesLastWQE also gives up on a driver whose first such event never came.
func (a *adapter) raisesLastWQE() bool {
	if a.Transport == device.IWARP || a.driver.noLastWQE {
		return false
	}
	return a.lastWQESeen.Load() || !a.lastWQEMissed.Load()
}

// awaitLastWQE reads asynchronous events itself, because the caller may be the
// goroutine that otherwise would.
func (q *qp) awaitLastWQE() {
	a := q.adapter
	// Holding the lock keeps the other reader from taking the event unseen.
	a.reading.Lock()
	defer a.reading.Unlock()
	defer a.sources.wake()
	async := []unix.PollFd{{Fd: int32(a.context.async_fd), Events: unix.POLLIN}}
	for deadline := time.Now().Add(lastWQEWait); !q.leftSRQ.Load(); a.readAsyncEvents() {
		left := time.Until(deadline)
		if left <= 0 {
			a.lastWQEMissed.Store(true)
			a.log.Warn("no IBV_EVENT_QP_LAST_WQE_REACHED came; a shared receive may be lost", "qp", q.num)
			return
		}
		_, _ = unix.Poll(async, int(milliseconds(left))) // The read finds out.
	}
}

func (q *qp) Destroy() error { return errors.Join(q.SetError(), q.release()) }

func (q *qp) release() error {
	if !q.drop() {
		return nil
	}
	if q.raw == nil {
		return q.releaseParts(nil)
	}
	a := q.adapter
	forget(a, a.qps, q.raw)
	if !a.driver.destroyBlocks {
		return q.releaseParts(checkFreed("ibv_destroy_qp", C.ibv_destroy_qp(q.raw)))
	}
	// A host falls silent on all its ports at once.
	a.destroyers.submit(netip.AddrPortFrom(q.peer, 0), func() {
		a.report(q.releaseParts(checkFreed("ibv_destroy_qp", C.ibv_destroy_qp_blocking(q.raw))))
	})
	return nil
}

// releaseParts lets go of what the queue pair was made from, and adds to its error.
func (q *qp) releaseParts(err error) error {
	err = errors.Join(err, q.send.cancel(), q.recv.cancel())
	if q.srq != nil {
		err = errors.Join(err, q.srq.release())
	}
	return errors.Join(err, q.pd.release())
}
