//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// cq implements [device.CQ], as any number of the library's CQs on one completion channel.
type cq struct {
	refs
	adapter *adapter
	habits  C.int
	hooks   cqHooks // nil unless the driver has any
	channel *C.struct_ibv_comp_channel
	vector  int

	// handles is the library's CQs, for the data path, which takes no lock.
	handles atomic.Pointer[[]C.uintptr_t]
	// first is where a poll starts, in turn, so that none of them is starved.
	first  int
	polled C.struct_progress // of the latest poll
	// hasStale is set while a destroyed queue pair may have left completions.
	hasStale atomic.Bool
	rawCQs   []*rawCQ // guarded by adapter.sizing

	waiter *channelWaiter
}

func (a *adapter) CreateCQ(config device.CQConfig) (device.CQ, error) {
	if config.Vector < 0 || config.Vector >= max(a.attr.Vectors, 1) {
		return nil, fmt.Errorf("no completion vector %d: the device has %d: %w", config.Vector, a.attr.Vectors, syscall.EINVAL)
	}
	channel, errno := C.ibv_create_comp_channel(a.context)
	if channel == nil {
		return nil, notCreated("ibv_create_comp_channel", errno)
	}
	waiter, err := newChannelWaiter(channel, config.KeepThread)
	if err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, fmt.Errorf("watch a completion channel: %w", err)
	}
	c := &cq{adapter: a, habits: a.driver.dataPath(), channel: channel, vector: config.Vector, waiter: waiter}
	c.handles.Store(new([]C.uintptr_t))
	if a.hooks != nil {
		c.hooks = a.hooks.hookCQ(c)
	}
	a.hold()
	return c, nil
}

// handleOf is a library object's address, in a form that cgo does not check.
func handleOf[T any](object *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(object))) }

func (c *cq) Poll(out []device.Completion) (int, error) {
	if c.hooks != nil {
		return c.hooks.poll(out)
	}
	return c.poll(out)
}

func (c *cq) poll(out []device.Completion) (int, error) {
	if c.hasStale.Load() {
		return c.pollStale(out)
	}
	return c.pollRaw(out)
}

func (c *cq) pollRaw(out []device.Completion) (int, error) {
	handles := *c.handles.Load()
	c.first++
	if c.first >= len(handles) {
		c.first = 0
	}
	result := &c.polled
	C.udapl_poll(unsafe.SliceData(handles), C.int(len(handles)), C.int(c.first),
		(*C.struct_completion)(unsafe.Pointer(unsafe.SliceData(out))), C.int(len(out)), c.habits, result)
	return int(result.done), check("ibv_poll_cq", result.error)
}

func (c *cq) Progress() bool { return false }

func (c *cq) Arm(solicitedOnly bool) error {
	solicitedOnly = solicitedOnly && !c.adapter.driver.noSolicitedArming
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
	if c.hooks != nil {
		c.hooks.close()
	}
	c.waiter.close()
	return c.release()
}

func (c *cq) release() error {
	if !c.drop() {
		return nil
	}
	var errs []error
	for _, r := range c.rawCQs {
		status := C.ibv_destroy_cq(r.raw)
		if status == C.EIO {
			c.channel.refcnt-- // The CQ went with its device, but libibverbs would go on counting it.
		}
		errs = append(errs, checkFreed("ibv_destroy_cq", status))
	}
	errs = append(errs, checkFreed("ibv_destroy_comp_channel", C.ibv_destroy_comp_channel(c.channel)))
	return errors.Join(append(errs, c.adapter.release())...)
}
