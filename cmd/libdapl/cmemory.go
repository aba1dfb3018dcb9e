//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"sync"
	"unsafe"
)

// cMemory is C memory that a program is given pointers to, and that is freed together.
type cMemory struct {
	mu     sync.Mutex
	blocks []unsafe.Pointer
	freed  bool
}

// add returns the address of a copy of data. It is null if there are none, or if the
// memory has been freed.
func (m *cMemory) add(data []byte) C.uintptr_t {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freed || len(data) == 0 {
		return 0
	}
	block := C.CBytes(data)
	m.blocks = append(m.blocks, block)
	return C.uintptr_t(uintptr(block))
}

// replace frees what m holds, and takes over what from does.
func (m *cMemory) replace(from *cMemory) {
	from.mu.Lock()
	taken := from.blocks
	from.blocks = nil
	from.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freed {
		freeBlocks(taken)
		return
	}
	freeBlocks(m.blocks)
	m.blocks = taken
}

func (m *cMemory) free() {
	m.mu.Lock()
	defer m.mu.Unlock()
	freeBlocks(m.blocks)
	m.blocks, m.freed = nil, true
}

func freeBlocks(blocks []unsafe.Pointer) {
	for _, block := range blocks {
		C.free(block)
	}
}

// minAddress is where memory can begin. Go's runtime ends the process if it finds a
// pointer below it.
const minAddress = 4096

// bytesAt returns the program's own memory as a slice.
func bytesAt(address C.uintptr_t, length int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), length)
}

// privateData returns a program's private data, and whether the arguments make sense.
func privateData(size C.DAT_COUNT, address C.uintptr_t) (data []byte, ok bool) {
	if size <= 0 || address < minAddress {
		return nil, size == 0
	}
	return bytesAt(address, int(size)), true
}

// setName fills one of DAT's arrays of characters.
func setName(to *[C.DAT_NAME_MAX_LENGTH]C.char, name string) {
	*to = [C.DAT_NAME_MAX_LENGTH]C.char{}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(to)), len(to)-1), name)
}

// setIfWanted fills a result that a program may decline with a null pointer.
func setIfWanted[T any](to *T, value T) {
	if to != nil {
		*to = value
	}
}

func boolean(b bool) C.DAT_BOOLEAN {
	if b {
		return C.DAT_TRUE
	}
	return C.DAT_FALSE
}
