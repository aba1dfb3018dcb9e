//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/udapl/udapl/dat"
)

// A handle is the address of a word of C memory that points to the provider's table,
// which libdat2 reads before it calls us. The word's index finds the object. So any
// value can be checked without being read, and a freed handle stays readable.
const (
	maxHandles = 1 << C.HANDLE_BITS
	chunkSize  = 1 << 11

	// quarantine is how many other handles are freed before one is used again.
	quarantine = 8192
)

var handleWords = unsafe.Slice(C.handle_words(), maxHandles)

// handles is the table of objects. Look-ups take no lock.
var handles struct {
	chunks [maxHandles / chunkSize]atomic.Pointer[[chunkSize]atomic.Pointer[object]]

	mu     sync.Mutex // also guards each adapter's objects and census
	used   uint32     // the highest index so far; 0 is never one
	freed  []uint32   // oldest first
	serial uint32
}

// object is the part that all that has a handle shares.
type object struct {
	self   resource
	kind   C.DAT_HANDLE_TYPE
	owner  *adapter
	handle C.DAT_HANDLE
	// id is the index, below bits that tell it from earlier objects there.
	id      uint32
	context atomic.Uint64
	// memory holds what queries and events about the object point to.
	memory      cMemory
	counterBase counterBase
}

// resource is a type that embeds [object] and the Go handle that it stands for.
type resource interface {
	header() *object
	SetConsumerContext(any)
	Close() error
}

func (o *object) header() *object { return o }

func objectAt(index uintptr) *object {
	if index >= maxHandles {
		return nil
	}
	chunk := handles.chunks[index/chunkSize].Load()
	if chunk == nil {
		return nil
	}
	return chunk[index%chunkSize].Load()
}

// objectOf returns the object of a live handle, and nil for any other value.
func objectOf(h C.DAT_HANDLE) *object {
	offset := uintptr(h) - uintptr(unsafe.Pointer(&handleWords[0]))
	o := objectAt(offset / unsafe.Sizeof(handleWords[0]))
	if o == nil || o.handle != h {
		return nil
	}
	return o
}

// find returns the *T that h names, or nil.
func find[T any](h C.DAT_HANDLE) *T {
	o := objectOf(h)
	if o == nil {
		return nil
	}
	found, _ := any(o.self).(*T)
	return found
}

// handleOf returns the C handle that a Go handle was given, even if it has been freed.
func handleOf(h dat.Handle) C.DAT_HANDLE {
	if h == nil {
		return 0
	}
	r, ok := h.ConsumerContext().(resource)
	if !ok {
		return 0
	}
	return r.header().handle
}

// publish gives r a handle and stores that in out. If it cannot, it closes r.
func (a *adapter) publish(r resource, kind C.DAT_HANDLE_TYPE, out *C.DAT_HANDLE) C.DAT_RETURN {
	o := r.header()
	o.self, o.kind, o.owner = r, kind, a
	if ret := o.enter(); ret != C.DAT_SUCCESS {
		_ = r.Close() // it is unused, so only its adapter's close can have come first
		return ret
	}
	r.SetConsumerContext(r)
	*out = o.handle
	return C.DAT_SUCCESS
}

func (o *object) enter() C.DAT_RETURN {
	handles.mu.Lock()
	defer handles.mu.Unlock()
	var index uint32
	switch {
	case o.owner.objects == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case len(handles.freed) > quarantine:
		index, handles.freed = handles.freed[0], handles.freed[1:]
	case handles.used < maxHandles-1:
		handles.used++
		index = handles.used
	default:
		return refuse(dat.ErrInsufficientResources, C.DAT_RESOURCE_MEMORY, "the process has four million handles open; free some")
	}
	handles.serial++
	o.id = handles.serial*maxHandles + index
	handleWords[index] = o.owner.registration
	o.handle = C.DAT_HANDLE(uintptr(unsafe.Pointer(&handleWords[index])))
	chunk := &handles.chunks[index/chunkSize]
	if chunk.Load() == nil {
		chunk.Store(new([chunkSize]atomic.Pointer[object]))
	}
	chunk.Load()[index%chunkSize].Store(o)
	o.owner.objects[o] = struct{}{}
	o.owner.census[o.kind].made++
	return C.DAT_SUCCESS
}

// withdraw makes the handle invalid, and reports whether it was valid until now.
func (o *object) withdraw() bool {
	handles.mu.Lock()
	defer handles.mu.Unlock()
	index := o.id % maxHandles
	if !handles.chunks[index/chunkSize].Load()[index%chunkSize].CompareAndSwap(o, nil) {
		return false
	}
	handles.freed = append(handles.freed, index)
	delete(o.owner.objects, o)
	o.owner.census[o.kind].freed++
	return true
}

// release ends the handle of an object whose Go side is closed.
func (o *object) release() {
	if !o.withdraw() {
		return
	}
	o.memory.free()
	if r, ok := o.self.(interface{ released() }); ok {
		r.released()
	}
}

// free closes the Go side, and releases the handle unless that fails.
func (o *object) free(subtypes ...C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	if err := o.self.Close(); err != nil {
		return result(err, subtypes...)
	}
	o.release()
	return C.DAT_SUCCESS
}

// iaHandle returns the handle of the object's adapter, as the program knows it.
func (o *object) iaHandle() C.DAT_HANDLE { return C.public_ia_handle(o.owner.handle) }

//export udapl_set_consumer_context
func udapl_set_consumer_context(h C.DAT_HANDLE, context C.DAT_CONTEXT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	o := objectOf(h)
	if o == nil {
		return invalidHandle(C.DAT_NO_SUBTYPE)
	}
	o.context.Store(uint64(context))
	return C.DAT_SUCCESS
}

//export udapl_get_consumer_context
func udapl_get_consumer_context(h C.DAT_HANDLE, context *C.DAT_CONTEXT) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	o := objectOf(h)
	switch {
	case o == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case context == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	*context = C.DAT_CONTEXT(o.context.Load())
	return C.DAT_SUCCESS
}

//export udapl_get_handle_type
func udapl_get_handle_type(h C.DAT_HANDLE, kind *C.DAT_HANDLE_TYPE) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	o := objectOf(h)
	switch {
	case o == nil:
		return invalidHandle(C.DAT_NO_SUBTYPE)
	case kind == nil:
		return invalidParameter(C.DAT_INVALID_ARG2)
	}
	*kind = o.kind
	return C.DAT_SUCCESS
}
