//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/spi"
)

// dispatcher is an event dispatcher.
type dispatcher struct {
	object
	*evd.EVD
	inner spi.CDispatcher
	flags C.DAT_EVD_FLAGS // as the program gave them
	limit timeLimit

	misses atomic.Uint32 // dequeues that found nothing
}

func newDispatcher(events *evd.EVD, flags C.DAT_EVD_FLAGS) *dispatcher {
	inner, _ := handle.Inner[spi.CDispatcher](events)
	return &dispatcher{EVD: events, inner: inner, flags: flags}
}

func (d *dispatcher) takes(streams dat.Streams) bool { return dat.Streams(d.flags)&streams != 0 }

// findDispatcher returns the EVD by which this adapter's events reach the one that h
// names, if that takes stream. It may belong to another open of the same entry, as in
// C, where all opens share one device.
func (a *adapter) findDispatcher(h C.DAT_HANDLE, stream dat.Streams) *dispatcher {
	d := find[dispatcher](h)
	switch {
	case d == nil || d.owner.registration != a.registration || !d.takes(stream):
		return nil
	case d.owner == a:
		return d
	}
	return a.relayTo(d)
}

//export udapl_evd_create
func udapl_evd_create(iaHandle C.DAT_HANDLE, length C.DAT_COUNT, cnoHandle C.DAT_HANDLE, flags C.DAT_EVD_FLAGS, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](iaHandle)
	cno, cnoOK := optionalCNO(cnoHandle)
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case length <= 0:
		return invalidParameter(C.DAT_INVALID_ARG2)
	case length > evd.MaxLength:
		return failure(dat.ErrInsufficientResources, C.DAT_RESOURCE_TEVD)
	case !cnoOK:
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG5)
	}
	C.move_handlers_to_signal_stack()
	// The flags are checked here and not there, as loosely as C checks them. A C thread
	// cannot run other goroutines, so it may as well sleep in the kernel.
	events, err := evd.New(a.IA, evd.Config{Length: int(length), CNO: cno, KeepThread: true})
	if err != nil {
		return result(err, C.DAT_INVALID_HANDLE_CNO)
	}
	return a.publish(newDispatcher(events, flags), C.DAT_HANDLE_TYPE_EVD, out)
}

//export udapl_evd_query
func udapl_evd_query(h C.DAT_HANDLE, _ C.uint32_t, param *C.DAT_EVD_PARAM) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	switch {
	case d == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case param == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	found, err := d.Query()
	if err != nil {
		return result(err)
	}
	var enabled, waitable C.uint32_t = C.DAT_EVD_STATE_DISABLED, C.DAT_EVD_STATE_UNWAITABLE
	if found.Enabled {
		enabled = C.DAT_EVD_STATE_ENABLED
	}
	if found.Waitable {
		waitable = C.DAT_EVD_STATE_WAITABLE
	}
	*param = C.DAT_EVD_PARAM{ia_handle: d.iaHandle(), evd_qlen: count(found.Length), evd_state: enabled | waitable, evd_flags: d.flags}
	if found.CNO != nil {
		param.cno_handle = handleOf(found.CNO)
	}
	return C.DAT_SUCCESS
}

// changeEVD is the body of the calls that only set something.
func changeEVD(h C.DAT_HANDLE, change func(*dispatcher) error, subtypes ...C.DAT_RETURN_SUBTYPE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	if d == nil {
		return invalidHandle(C.DAT_NO_SUBTYPE)
	}
	return result(change(d), subtypes...)
}

//export udapl_evd_modify_cno
func udapl_evd_modify_cno(h, cnoHandle C.DAT_HANDLE) C.DAT_RETURN {
	cno, ok := optionalCNO(cnoHandle)
	if !ok {
		return invalidHandle(C.DAT_INVALID_HANDLE_CNO)
	}
	return changeEVD(h, func(d *dispatcher) error { return d.SetCNO(cno) }, C.DAT_INVALID_HANDLE_CNO)
}

//export udapl_evd_enable
func udapl_evd_enable(h C.DAT_HANDLE) C.DAT_RETURN {
	return changeEVD(h, func(d *dispatcher) error { return d.SetEnabled(true) })
}

//export udapl_evd_disable
func udapl_evd_disable(h C.DAT_HANDLE) C.DAT_RETURN {
	return changeEVD(h, func(d *dispatcher) error { return d.SetEnabled(false) })
}

//export udapl_evd_set_unwaitable
func udapl_evd_set_unwaitable(h C.DAT_HANDLE) C.DAT_RETURN {
	return changeEVD(h, func(d *dispatcher) error { return d.SetWaitable(false) })
}

//export udapl_evd_clear_unwaitable
func udapl_evd_clear_unwaitable(h C.DAT_HANDLE) C.DAT_RETURN {
	return changeEVD(h, func(d *dispatcher) error { return d.SetWaitable(true) })
}

//export udapl_evd_resize
func udapl_evd_resize(h C.DAT_HANDLE, length C.DAT_COUNT) C.DAT_RETURN {
	if find[dispatcher](h) == nil {
		return invalidHandle(C.DAT_INVALID_HANDLE1)
	}
	return changeEVD(h, func(d *dispatcher) error { return d.Resize(int(length)) }, C.DAT_INVALID_ARG2)
}

//export udapl_evd_post_se
func udapl_evd_post_se(h C.DAT_HANDLE, event *C.DAT_EVENT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	switch {
	case d == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case !d.takes(dat.StreamSoftware):
		return invalidParameter(C.DAT_INVALID_ARG1)
	case event == nil || dat.EventNumber(event.event_number) != dat.SoftwareEvent:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	return result(d.PostSoftware(dat.Cookie(dataOf[C.DAT_SOFTWARE_EVENT_DATA](event).pointer)))
}

//export udapl_evd_free
func udapl_evd_free(h C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	d := find[dispatcher](h)
	if d == nil {
		return invalidHandle(C.DAT_NO_SUBTYPE)
	}
	if inUse := d.closeRelays(); inUse {
		return refuse(dat.ErrInvalidState, C.DAT_INVALID_STATE_EVD_IN_USE, "another open of the adapter still uses the EVD; free its users there first")
	}
	return d.free(C.DAT_INVALID_STATE_EVD_IN_USE)
}
