//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"bytes"
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// librdmacm is told only a queue pair's number. Given the queue pair itself, it
// would move it to the error state before it sent a disconnect request, and
// would tie it to the library's own verbs context.

func (i *id) Connect(pair device.QP, param device.ConnParam) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.attach(pair.(*qp), param, i.adapter.attr.MaxConnectData); err != nil {
		return err
	}
	raw, q, terms := i.raw, i.qp, i.terms
	if i.adapter.Transport != device.IWARP {
		return withConnParam(q, terms, func(param *C.struct_rdma_conn_param) error {
			return check("rdma_connect", C.rdma_connect(raw, param))
		})
	}
	// A driver may make its TCP connection inside the call, which can take minutes. After
	// a signal, such as the Go scheduler's, it would drop that connection and make
	// another from the same port, which the end of the first can then break.
	i.beginAttempt()
	i.inBackground(func() error {
		return withConnParam(q, terms, func(param *C.struct_rdma_conn_param) error {
			return check("rdma_connect", C.rdma_connect_blocking(raw, param))
		})
	})
	return nil
}

func (i *id) Accept(pair device.QP, param device.ConnParam) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	iwarp := i.adapter.Transport == device.IWARP
	if !iwarp { // An iWARP request need not state its depths, and the driver settles them.
		param.ReadsOut = min(param.ReadsOut, i.peerServes)
	}
	if err := i.attach(pair.(*qp), param, i.adapter.attr.MaxAcceptData); err != nil {
		return err
	}
	if err := i.qp.connect(i.raw, i.terms); err != nil {
		return err
	}
	i.accepted = true
	raw, q, terms := i.raw, i.qp, i.terms
	if i.adapter.driver.acceptBlocks {
		if iwarp {
			i.beginAttempt()
		}
		i.inBackground(func() error {
			return withConnParam(q, terms, func(param *C.struct_rdma_conn_param) error {
				return checkAnswer("rdma_accept", C.rdma_accept_blocking(raw, param))
			})
		})
		return nil
	}
	err := withConnParam(q, terms, func(param *C.struct_rdma_conn_param) error {
		return checkAnswer("rdma_accept", C.rdma_accept(raw, param))
	})
	if err == nil && iwarp {
		i.beginAttempt()
	}
	return err
}

// attach records the queue pair and this side's terms.
func (i *id) attach(q *qp, param device.ConnParam, maxData int) error {
	if err := checkPrivateData(param.PrivateData, maxData); err != nil {
		return err
	}
	if i.attempting {
		return fmt.Errorf("a connection attempt is in progress: %w", syscall.EALREADY)
	}
	if attr := &i.adapter.attr; int(param.ReadsIn) > attr.MaxReadsIn || int(param.ReadsOut) > attr.MaxReadsOut {
		return fmt.Errorf("%d and %d reads in flight, but the device allows %d and %d: %w",
			param.ReadsIn, param.ReadsOut, attr.MaxReadsIn, attr.MaxReadsOut, syscall.EINVAL)
	}
	if limit := i.adapter.driver.maxRetries; limit != 0 {
		param.Retries = min(param.Retries, limit)
	}
	param.PrivateData = bytes.Clone(param.PrivateData)
	i.qp, i.terms = q, param
	q.setPeer(i.remote.Addr())
	return nil
}

func checkPrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("%d bytes of private data, but the device carries at most %d: %w", len(data), limit, syscall.EINVAL)
	}
	return nil
}

// checkAnswer is check for a step in answering the peer. The terms have been checked, so
// EINVAL means that the kernel's ID has left the state for it.
func checkAnswer(call string, status C.int) error {
	if status == C.EINVAL {
		return fmt.Errorf("%s: the peer gave up before the answer: %w", call, syscall.ECONNRESET)
	}
	return check(call, status)
}

func withConnParam(q *qp, terms device.ConnParam, call func(*C.struct_rdma_conn_param) error) error {
	param := C.struct_rdma_conn_param{
		responder_resources: C.uint8_t(terms.ReadsIn),
		initiator_depth:     C.uint8_t(terms.ReadsOut),
		flow_control:        1,
		retry_count:         C.uint8_t(terms.Retries),
		rnr_retry_count:     C.uint8_t(terms.RNRRetries),
		qp_num:              C.uint32_t(q.num),
	}
	if q.srq != nil {
		param.srq = 1
	}
	if data := terms.PrivateData; len(data) > 0 {
		var pinner runtime.Pinner
		pinner.Pin(&data[0])
		defer pinner.Unpin()
		param.private_data, param.private_data_len = unsafe.Pointer(&data[0]), C.uint8_t(len(data))
	}
	return call(&param)
}

// establish answers the peer's acceptance on InfiniBand and RoCE, and returns
// the outcome.
func (i *id) establish(response device.Event) device.Event {
	i.terms.ReadsIn = uint8(min(int(response.ReadsIn), i.adapter.attr.MaxReadsIn))
	i.terms.ReadsOut = min(response.ReadsOut, i.terms.ReadsOut)
	err := i.qp.connect(i.raw, i.terms)
	if err == nil {
		err = check("rdma_establish", C.rdma_establish(i.raw))
	}
	if err != nil {
		C.rdma_reject(i.raw, nil, 0) // If this fails too, the peer has given up already.
		return device.Event{Kind: device.ConnectError, Err: err}
	}
	i.qp.connected.Store(true)
	return device.Event{
		Kind:        device.Established,
		PrivateData: response.PrivateData,
		ReadsIn:     i.terms.ReadsIn,
		ReadsOut:    i.terms.ReadsOut,
	}
}

// established completes the kernel's own Established event.
func (i *id) established(event *device.Event) {
	agreeDepths(event, i.adapter.driver, i.terms)
	if i.qp != nil {
		i.qp.connected.Store(true)
	}
	if i.disconnectDue {
		i.adapter.report(check("rdma_disconnect", C.rdma_disconnect(i.raw)))
	}
}

// agreeDepths puts the read depths of ESTABLISHED as this side sees them. Only iWARP
// reports any, and the kernel's CM exchanges those that the driver gives it.
func agreeDepths(event *device.Event, d *driver, asked device.ConnParam) {
	switch {
	case event.ReadsIn == 0 && event.ReadsOut == 0 && !d.reportsZeroDepths:
		event.ReadsIn, event.ReadsOut = asked.ReadsIn, asked.ReadsOut
	case !d.crossesDepths:
		event.ReadsIn, event.ReadsOut = event.ReadsOut, event.ReadsIn
	}
}

// beginAttempt keeps the ID and its queue pair from being freed until
// endAttempt. The caller holds i.mu.
func (i *id) beginAttempt() {
	i.attempting = true
	i.hold()
	i.qp.hold()
	i.adapter.countAttempts(+1)
}

// endAttempt frees whatever was destroyed during the attempt, if there was one.
func (i *id) endAttempt() {
	i.mu.Lock()
	attempting, q := i.attempting, i.qp
	i.attempting = false
	i.mu.Unlock()
	if attempting {
		a := i.adapter
		a.report(i.release())
		a.report(q.release())
		a.countAttempts(-1)
	}
}

func (a *adapter) countAttempts(change int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.attempts += change
	if a.closed && a.attempts == 0 {
		a.sources.wake() // ends linger
	}
}

func (i *id) Reject(privateData []byte) error {
	if err := checkPrivateData(privateData, i.adapter.attr.MaxRejectData); err != nil {
		return err
	}
	data := unsafe.Pointer(unsafe.SliceData(bytes.Clone(privateData)))
	return check("rdma_reject", C.rdma_reject(i.raw, data, C.uint8_t(len(privateData))))
}

func (i *id) Disconnect() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.qp != nil {
		i.qp.quiet.Store(true)
	}
	if i.attempting {
		i.disconnectDue = true
		return nil
	}
	return check("rdma_disconnect", C.rdma_disconnect(i.raw))
}
