//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
)

// adapter is an open interface adapter.
type adapter struct {
	object
	*ia.IA
	registration *C.struct_registration
	description  *description
	// async is the asynchronous EVD that the program sees, perhaps another adapter's.
	async    *dispatcher
	accepted atomic.Uint64

	// placeholderZone holds the endpoints for which the program has yet to choose one.
	placeholderZone func() (*ia.PZ, error)

	relaying sync.Mutex
	relays   map[*dispatcher]*dispatcher // by the other adapter's EVD that each feeds

	// Guarded by handles.mu.
	objects map[*object]struct{} // nil once it is closed
	census  [C.DAT_HANDLE_TYPE_CSP]struct{ made, freed uint64 }
}

// opened holds the open adapters, among which DAT_EVD_ASYNC_EXISTS looks.
var opened struct {
	sync.Mutex
	adapters []*adapter
}

//export udapl_ia_open
func udapl_ia_open(entry *C.struct_registration, asyncLength C.DAT_COUNT, asyncHandle, out *C.DAT_HANDLE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	switch {
	case entry == nil:
		return invalidParameter(C.DAT_INVALID_ARG1)
	case asyncHandle == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case out == nil:
		return invalidParameter(C.DAT_INVALID_ARG4)
	}
	*out = 0
	readEnvironment()
	C.move_handlers_to_signal_stack()

	var shared *dispatcher
	if *asyncHandle != 0 {
		shared = findSharedEVD(entry, *asyncHandle)
		if shared == nil {
			return invalidHandle(C.DAT_INVALID_HANDLE_EVD_ASYNC)
		}
		asyncLength = 0
	} else if asyncLength <= 0 || asyncLength > evd.MaxLength {
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	goAdapter, err := openEntry(entry, ia.Config{AsyncLength: int(asyncLength)})
	if err != nil {
		return result(err)
	}
	a := newAdapter(goAdapter, entry)
	if ret := a.publishWithEVD(shared); ret != C.DAT_SUCCESS {
		return ret
	}
	opened.Lock()
	defer opened.Unlock()
	opened.adapters = append(opened.adapters, a)
	*asyncHandle, *out = a.async.handle, a.handle
	return C.DAT_SUCCESS
}

// openEntry opens an entry by its name, as a Go program would. If the file is no longer
// to be found, as after a change of directory, it makes do with the entry's parameter.
func openEntry(entry *C.struct_registration, config ia.Config) (*ia.IA, error) {
	goAdapter, err := ia.Open(C.GoString(entry.table.device_name), config)
	parameters := strings.Fields(C.GoString(entry.parameters))
	if errors.Is(err, dat.ErrProviderNotFound) && len(parameters) > 0 {
		return ia.Open(parameters[0], config)
	}
	return goAdapter, err
}

func newAdapter(goAdapter *ia.IA, entry *C.struct_registration) *adapter {
	inner, _ := handle.Inner[*iacore.Adapter](goAdapter)
	inner.KeepPending = true
	if embedded, ok := inner.Device.(device.Embedded); ok {
		embedded.UseRealAddresses()
		embedded.ExpectMemoryPolling()
	}
	return &adapter{
		IA:              goAdapter,
		registration:    entry,
		description:     describe(attributes{goAdapter.Attributes(), inner.Attr.MTU}),
		placeholderZone: sync.OnceValues(goAdapter.NewPZ),
		relays:          make(map[*dispatcher]*dispatcher),
		objects:         make(map[*object]struct{}),
	}
}

// publishWithEVD gives handles to the adapter and, unless it shares one, to its
// asynchronous EVD. If it cannot, it closes the adapter.
func (a *adapter) publishWithEVD(shared *dispatcher) C.DAT_RETURN {
	var h C.DAT_HANDLE
	a.async = shared
	if shared == nil {
		a.async = newDispatcher(a.AsyncEVD(), C.DAT_EVD_FLAGS(dat.StreamAsync))
	}
	if ret := a.publish(a, C.DAT_HANDLE_TYPE_IA, &h); ret != C.DAT_SUCCESS {
		return ret
	}
	if shared != nil {
		go forward(a.AsyncEVD(), shared)
		return C.DAT_SUCCESS
	}
	ret := a.publish(a.async, C.DAT_HANDLE_TYPE_EVD, &h)
	if ret != C.DAT_SUCCESS {
		a.close()
	}
	return ret
}

// findSharedEVD returns the asynchronous EVD that h names, if it is on the same entry.
func findSharedEVD(entry *C.struct_registration, h C.DAT_HANDLE) *dispatcher {
	if h == C.DAT_EVD_ASYNC_EXISTS {
		opened.Lock()
		defer opened.Unlock()
		for _, a := range opened.adapters {
			if a.registration == entry && find[dispatcher](a.async.handle) == a.async {
				return a.async
			}
		}
		return nil
	}
	d := find[dispatcher](h)
	if d == nil || d.owner.registration != entry || !d.takes(dat.StreamAsync) {
		return nil
	}
	return d
}

//export udapl_open_query
func udapl_open_query(entry *C.struct_registration, out *C.DAT_HANDLE, iaMask C.uint64_t, iaAttr *C.DAT_IA_ATTR,
	providerMask C.uint64_t, providerAttr *C.DAT_PROVIDER_ATTR,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	if iaAttr == nil && providerAttr == nil {
		return invalidParameter(C.DAT_INVALID_ARG5)
	}
	var async C.DAT_HANDLE
	if ret := udapl_ia_open(entry, 1, &async, out); ret != C.DAT_SUCCESS {
		return ret
	}
	ret = udapl_ia_query(*out, nil, iaMask, iaAttr, providerMask, providerAttr)
	if ret != C.DAT_SUCCESS {
		udapl_ia_close(*out, C.DAT_CLOSE_ABRUPT_FLAG)
		*out = 0
	}
	return ret
}

//export udapl_ia_close
func udapl_ia_close(h C.DAT_HANDLE, flags C.DAT_CLOSE_FLAGS) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](h)
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case flags != C.DAT_CLOSE_ABRUPT_FLAG && flags != C.DAT_CLOSE_GRACEFUL_FLAG:
		return invalidParameter(C.DAT_INVALID_ARG2)
	case flags == C.DAT_CLOSE_GRACEFUL_FLAG && slices.ContainsFunc(a.openObjects(), a.madeByProgram):
		return refuse(dat.ErrInvalidState, C.DAT_INVALID_STATE_IA_IN_USE, "a graceful close needs all of the adapter's handles freed first")
	}
	return a.close()
}

func (a *adapter) openObjects() []*object {
	handles.mu.Lock()
	defer handles.mu.Unlock()
	return slices.Collect(maps.Keys(a.objects))
}

func (a *adapter) madeByProgram(o *object) bool {
	return o != &a.object && o != &a.async.object && o.kind != C.DAT_HANDLE_TYPE_CR
}

func (a *adapter) close() C.DAT_RETURN {
	if !a.withdraw() {
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	}
	opened.Lock()
	opened.adapters = slices.DeleteFunc(opened.adapters, func(other *adapter) bool { return other == a })
	opened.Unlock()

	// The adapter is gone even if the device complains, and libdat2 must know that.
	if err := a.Close(); err != nil {
		logger.Load().Error("closing an adapter", "error", err)
	}
	handles.mu.Lock()
	objects := a.objects
	a.objects = nil
	handles.mu.Unlock()
	for o := range objects {
		o.release()
	}
	return C.DAT_SUCCESS
}

// udapl_ia_ha_related answers that no other provider is a second path to this adapter.
//
//export udapl_ia_ha_related
func udapl_ia_ha_related(h C.DAT_HANDLE, _ *C.char, related *C.DAT_BOOLEAN) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	switch {
	case find[adapter](h) == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case related == nil:
		return invalidParameter(C.DAT_INVALID_ARG3)
	}
	*related = C.DAT_FALSE
	return C.DAT_SUCCESS
}
