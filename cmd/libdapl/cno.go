//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
)

const noDescriptor = -1

// notifier is a consumer notification object. As in C, each event triggers it once.
type notifier struct {
	object
	*evd.CNO
	waiters atomic.Int32
	// told holds the EVD that the agent was last called for, which the next wait gets too.
	told chan *dispatcher

	mu    sync.Mutex
	agent C.DAT_OS_WAIT_PROXY_AGENT
	// descriptor is an eventfd that is readable while the CNO is triggered, or noDescriptor.
	descriptor int
}

// optionalCNO reports false if h is neither null nor a CNO.
func optionalCNO(h C.DAT_HANDLE) (*evd.CNO, bool) {
	if n := find[notifier](h); n != nil {
		return n.CNO, true
	}
	return nil, h == 0
}

func (a *adapter) newNotifier(out *C.DAT_HANDLE) (*notifier, C.DAT_RETURN) {
	if a == nil {
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_IA)
	}
	if out == nil {
		return nil, invalidParameter(C.DAT_INVALID_ARG3)
	}
	cno, err := evd.NewCNO(a.IA, evd.CNOConfig{})
	if err != nil {
		return nil, result(err, C.DAT_INVALID_HANDLE_IA)
	}
	return &notifier{CNO: cno, told: make(chan *dispatcher, 1), descriptor: noDescriptor}, C.DAT_SUCCESS
}

//export udapl_cno_create
func udapl_cno_create(iaHandle C.DAT_HANDLE, agent C.DAT_OS_WAIT_PROXY_AGENT, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	n, ret := a.newNotifier(out)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	if ret := n.setAgent(agent); ret != C.DAT_SUCCESS {
		return ret
	}
	return a.publish(n, C.DAT_HANDLE_TYPE_CNO, out)
}

//export udapl_cno_fd_create
func udapl_cno_fd_create(iaHandle C.DAT_HANDLE, descriptor *C.int, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	if descriptor == nil {
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	a := find[adapter](iaHandle)
	n, ret := a.newNotifier(out)
	if ret != C.DAT_SUCCESS {
		return ret
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return result(errors.Join(daterr.Wrap("dat_cno_fd_create", err), n.Close()))
	}
	n.descriptor = fd
	n.resetDescriptor()
	if ret := a.publish(n, C.DAT_HANDLE_TYPE_CNO, out); ret != C.DAT_SUCCESS {
		n.released()
		return ret
	}
	*descriptor = C.int(fd)
	return C.DAT_SUCCESS
}

//export udapl_cno_modify_agent
func udapl_cno_modify_agent(h C.DAT_HANDLE, agent C.DAT_OS_WAIT_PROXY_AGENT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	n := find[notifier](h)
	if n == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	}
	return n.setAgent(agent)
}

func (n *notifier) setAgent(agent C.DAT_OS_WAIT_PROXY_AGENT) C.DAT_RETURN {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.descriptor != noDescriptor {
		return refuse(dat.ErrInvalidState, C.DAT_NO_SUBTYPE, "a CNO that has a descriptor cannot have an agent too")
	}
	n.agent = agent
	if agent.proxy_agent_func == 0 {
		return result(n.SetAgent(nil), C.DAT_INVALID_HANDLE_CNO)
	}
	return result(n.SetAgent(n.callAgent), C.DAT_INVALID_HANDLE_CNO)
}

// callAgent calls the program's agent, unless that has been removed meanwhile.
func (n *notifier) callAgent(events *evd.EVD) {
	n.mu.Lock()
	agent := n.agent
	n.agent = C.DAT_OS_WAIT_PROXY_AGENT{}
	n.mu.Unlock()
	if agent.proxy_agent_func == 0 {
		return
	}
	d := announce(events)
	select {
	case n.told <- d:
	default:
	}
	C.call_agent(agent, d.handle)
}

// announce uses up one of an EVD's triggers.
func announce(events *evd.EVD) *dispatcher {
	d := events.ConsumerContext().(*dispatcher)
	d.inner.Announce()
	return d
}

// resetDescriptor makes the descriptor unreadable until the CNO is next triggered.
func (n *notifier) resetDescriptor() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.descriptor == noDescriptor {
		return
	}
	var counter [8]byte
	_, _ = unix.Read(n.descriptor, counter[:]) // it fails if the counter is 0 already
	_ = n.SetAgent(n.raiseDescriptor)          // it fails if the CNO is being freed
}

func (n *notifier) raiseDescriptor(*evd.EVD) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.descriptor != noDescriptor {
		_, _ = unix.Write(n.descriptor, binary.NativeEndian.AppendUint64(nil, 1)) // the counter is far from full
	}
}

func (n *notifier) released() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.descriptor != noDescriptor {
		unix.Close(n.descriptor)
	}
	n.descriptor, n.agent = noDescriptor, C.DAT_OS_WAIT_PROXY_AGENT{}
}

// take returns an EVD that has triggered the CNO, or [dat.ErrQueueEmpty].
func (n *notifier) take() (*dispatcher, error) {
	defer n.resetDescriptor()
	events, err := n.Triggered()
	if err == nil {
		return announce(events), nil
	}
	select {
	case d := <-n.told:
		return d, nil
	default:
		return nil, err
	}
}

//export udapl_cno_trigger
func udapl_cno_trigger(h C.DAT_HANDLE, out *C.DAT_HANDLE) C.DAT_RETURN {
	if out == nil {
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	return udapl_cno_wait(h, 0, out)
}

// udapl_cno_wait reports a time-out as C does: with DAT_QUEUE_EMPTY, bare.
//
//export udapl_cno_wait
func udapl_cno_wait(h C.DAT_HANDLE, timeout C.DAT_TIMEOUT, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	n := find[notifier](h)
	switch {
	case n == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	*out = 0
	d, err := n.wait(timeout)
	switch {
	case err == nil:
		*out = d.handle
		return C.DAT_SUCCESS
	case errors.Is(err, dat.ErrQueueEmpty):
		return bare(dat.ErrQueueEmpty)
	}
	return failure(dat.ErrInvalidState, C.DAT_INVALID_STATE_CNO_DEAD)
}

func (n *notifier) wait(timeout C.DAT_TIMEOUT) (*dispatcher, error) {
	n.waiters.Add(1)
	defer n.waiters.Add(-1)
	var timeUp <-chan time.Time
	for {
		d, err := n.take()
		if timeout == 0 || !errors.Is(err, dat.ErrQueueEmpty) {
			return d, err
		}
		if timeUp == nil && timeout != C.DAT_TIMEOUT_INFINITE {
			timeUp = time.After(duration(timeout))
		}
		select {
		case <-n.Ready():
		case d := <-n.told:
			return d, nil
		case <-timeUp:
			timeout = 0
		}
	}
}

//export udapl_cno_query
func udapl_cno_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_CNO_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	n := find[notifier](h)
	switch {
	case n == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	*param = C.DAT_CNO_PARAM{ia_handle: n.iaHandle(), proxy_type: C.DAT_PROXY_TYPE_AGENT, proxy: n.agent}
	if n.descriptor != noDescriptor {
		param.proxy_type = C.DAT_PROXY_TYPE_FD
		*(*C.int)(unsafe.Pointer(&param.proxy)) = C.int(n.descriptor)
	}
	return C.DAT_SUCCESS
}

//export udapl_cno_free
func udapl_cno_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	n := find[notifier](h)
	switch {
	case n == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	case n.waiters.Load() > 0:
		return refuse(dat.ErrInvalidState, C.DAT_INVALID_STATE_CNO_IN_USE, "a thread is waiting on the CNO")
	}
	return n.free(C.DAT_INVALID_HANDLE_CNO, C.DAT_INVALID_STATE_CNO_IN_USE)
}
