//go:build linux && cgo

package verbs

// #cgo noescape udapl_poll
// #cgo nocallback udapl_poll
// #cgo nocallback udapl_arm
// #cgo nocallback udapl_take_notification
// #include "work.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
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
	first int
	// littered is set while a destroyed queue pair may have left completions.
	littered atomic.Bool
	rings    []*ring // guarded by adapter.sizing

	order siwOrder

	parker   *parker
	notified func(uintptr) bool
	wakes    chan struct{} // for when the channel has died
}

func (a *adapter) CreateCQ() (device.CQ, error) {
	channel, errno := C.ibv_create_comp_channel(a.context)
	if channel == nil {
		return nil, notCreated("ibv_create_comp_channel", errno)
	}
	parker, err := newParker(int(channel.fd))
	if err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, fmt.Errorf("watch a completion channel: %w", err)
	}
	c := &cq{adapter: a, driver: a.vendor.driver(), channel: channel, parker: parker, wakes: make(chan struct{}, 1)}
	c.handles.Store(new([]C.uintptr_t))
	c.notified = func(uintptr) bool { return C.udapl_take_notification(handleOf(channel)) == 0 }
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
	result := C.udapl_poll(unsafe.SliceData(handles), C.int(len(handles)), C.int(c.first),
		(*C.struct_completion)(unsafe.Pointer(unsafe.SliceData(out))), C.int(len(out)), c.driver)
	return int(result.done), check("ibv_poll_cq", result.error)
}

func (c *cq) Progress() bool { return false }

func (c *cq) Arm(solicitedOnly bool) error {
	// siw never notifies for a solicited message alone.
	solicitedOnly = solicitedOnly && c.driver != C.SIW_DRIVER
	for _, handle := range *c.handles.Load() {
		if err := check("ibv_req_notify_cq", C.udapl_arm(handle, C._Bool(solicitedOnly))); err != nil {
			return err
		}
	}
	return nil
}

// Park uses the read deadline as Wake's flag. A Wake that lands just before the
// deadline is cleared is not lost: this Park is still the current one.
func (c *cq) Park() {
	err := c.parker.Read(c.notified)
	if err == nil {
		return
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		<-c.wakes // The channel of a removed device cannot be polled.
	}
	_ = c.parker.file.SetReadDeadline(time.Time{}) // It fails only once destroyed.
}

func (c *cq) Wake() {
	_ = c.parker.file.SetReadDeadline(time.Unix(1, 0)) // It fails only once destroyed.
	select {
	case c.wakes <- struct{}{}:
	default:
	}
}

func (c *cq) Destroy() error {
	c.parker.close()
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
