//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// cq implements [device.CQ], as any number of real CQs on one completion channel.
type cq struct {
	refs
	adapter *adapter
	driver  C.int
	channel *C.struct_ibv_comp_channel

	// handles is the real CQs, for the data path, which takes no lock.
	handles atomic.Pointer[[]C.uintptr_t]
	// first is where Poll starts, in turn, so that no real CQ is starved.
	first  int
	polled C.struct_progress // of the latest poll
	// littered is set while a destroyed queue pair may have left completions.
	littered atomic.Bool
	rings    []*ring // guarded by adapter.sizing

	order siwOrder

	waiter *channelWaiter
}

func (a *adapter) CreateCQ(config device.CQConfig) (device.CQ, error) {
	channel, errno := C.ibv_create_comp_channel(a.context)
	if channel == nil {
		return nil, notCreated("ibv_create_comp_channel", errno)
	}
	waiter, err := newChannelWaiter(channel, config.KeepThread)
	if err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, fmt.Errorf("watch a completion channel: %w", err)
	}
	c := &cq{adapter: a, driver: a.vendor.driver(), channel: channel, waiter: waiter}
	c.handles.Store(new([]C.uintptr_t))
	a.hold()
	return c, nil
}

// handleOf is a library object's address, in a form that cgo does not check.
func handleOf[T any](object *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(object))) }

func (c *cq) Poll(out []device.Completion) (int, error) {
	switch c.driver {
	case C.RXE_DRIVER:
		return c.adapter.bindings.poll(c, out)
	case C.SIW_DRIVER:
		return c.order.poll(out, c.take)
	}
	return c.take(out)
}

// take is Poll without the drivers' corrections.
func (c *cq) take(out []device.Completion) (int, error) {
	if c.littered.Load() {
		return c.pollLitter(out)
	}
	return c.poll(out)
}

func (c *cq) poll(out []device.Completion) (int, error) {
	handles := *c.handles.Load()
	if c.first++; c.first >= len(handles) {
		c.first = 0
	}
	result := &c.polled
	C.udapl_poll(unsafe.SliceData(handles), C.int(len(handles)), C.int(c.first),
		(*C.struct_completion)(unsafe.Pointer(unsafe.SliceData(out))), C.int(len(out)), c.driver, result)
	return int(result.done), check("ibv_poll_cq", result.error)
}

func (c *cq) Progress() bool { return false }

func (c *cq) Arm(solicitedOnly bool) error {
	// siw never notifies for a solicited message alone.
	solicitedOnly = solicitedOnly && c.driver != C.SIW_DRIVER
	c.waiter.catchUp()
	for _, handle := range *c.handles.Load() {
		if err := check("ibv_req_notify_cq", C.udapl_arm(handle, C._Bool(solicitedOnly))); err != nil {
			return err
		}
	}
	return nil
}

func (c *cq) Park() { c.waiter.park() }
func (c *cq) Wake() { c.waiter.wake() }

func (c *cq) Destroy() error {
	c.waiter.close()
	return c.release()
}

func (c *cq) release() error {
	if !c.drop() {
		return nil
	}
	var errs []error
	for _, r := range c.rings {
		errs = append(errs, checkFreed("ibv_destroy_cq", C.ibv_destroy_cq(r.raw)))
	}
	errs = append(errs, checkFreed("ibv_destroy_comp_channel", C.ibv_destroy_comp_channel(c.channel)))
	return errors.Join(append(errs, c.adapter.release())...)
}
