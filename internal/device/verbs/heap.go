//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"runtime"
	"sync"
)

// threadsToTry bounds offFirstHeap's search, since a process may have no other heap.
const threadsToTry = 16

// offFirstHeap runs f on a thread that does not allocate from the first C heap, which lies
// far from the others. Before release 52, librdmacm sorts devices by the difference of their
// addresses, cut to 32 bits, and loses a device for good if that overflows. The first thread
// has that heap, and others share it once there are more threads than heaps.
func offFirstHeap(tries int, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if tries == 1 || !inFirstHeap(uint64(C.udapl_thread_heap()), uint64(C.udapl_first_heap_end())) {
		f()
		return
	}
	var other sync.WaitGroup
	other.Go(func() { offFirstHeap(tries-1, f) })
	other.Wait()
}

// inFirstHeap reports whether address is in the heap that ends at end. The other heaps are
// mapped terabytes away: above it as a rule, but below it under `ulimit -s unlimited`.
func inFirstHeap(address, end uint64) bool {
	const terabyte = 1 << 40
	return address < end && end-address < terabyte
}
