//go:build linux && cgo

package verbs

// #cgo LDFLAGS: -ldl
// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// load loads the libraries, once, for the life of the process. It reports
// whether something else in the process had already loaded librdmacm.
var load = sync.OnceValues(func() (shared bool, err error) {
	var why [512]C.char
	switch result := C.udapl_load(&why[0], C.size_t(len(why))); result {
	case C.NO_LIBRARY:
		return false, errNoLibrary(C.GoString(&why[0]))
	case C.NO_SYMBOL:
		return false, errOldLibrary(C.GoString(&why[0]))
	default:
		return result == C.LOADED_BEFORE, nil
	}
})

// deviceList is the devices that libibverbs has a driver for.
type deviceList struct {
	raw     **C.struct_ibv_device
	devices []*C.struct_ibv_device
}

// listDevices loads the libraries and asks for the devices, which may be none.
func listDevices() (deviceList, error) {
	if _, err := load(); err != nil {
		return deviceList{}, err
	}
	var list deviceList
	var count C.int
	offMainThread(func() { list.raw = C.ibv_get_device_list(&count) })
	if list.raw != nil {
		list.devices = unsafe.Slice(list.raw, count)
	}
	return list, nil
}

func (l deviceList) find(name string) *C.struct_ibv_device {
	for _, dev := range l.devices {
		if deviceName(dev) == name {
			return dev
		}
	}
	return nil
}

func (l deviceList) free() {
	if l.raw != nil {
		C.ibv_free_device_list(l.raw)
	}
}

func deviceName(dev *C.struct_ibv_device) string { return C.GoString(&dev.name[0]) }

// offMainThread runs f on any thread but the first, whose C heap lies far from
// the others. librdmacm 44 sorts devices by the difference of their addresses,
// cut to 32 bits, and loses track of a device if that overflows.
func offMainThread(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Gettid() != unix.Getpid() {
		f()
		return
	}
	var other sync.WaitGroup
	other.Go(f)
	other.Wait()
}

// check makes an error of a call's status.
func check(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return callFailed(call, status)
}

// callFailed is apart so that check is inlined in the data path.
//
//go:noinline
func callFailed(call string, status C.int) error {
	return fmt.Errorf("%s: %w", call, syscall.Errno(status))
}

// checkFreed is check for a call that frees something. EIO means that the device
// is gone, and the kernel has freed it already.
func checkFreed(call string, status C.int) error {
	if status == C.EIO {
		return nil
	}
	return check(call, status)
}

// notCreated is the error of a call that returned no object. Not every driver
// sets errno.
func notCreated(call string, errno error) error {
	if errno == nil {
		errno = syscall.ENOMEM
	}
	if errors.Is(errno, syscall.ENOMEM) || errors.Is(errno, syscall.EPERM) {
		errno = blameLockedMemory(errno)
	}
	return fmt.Errorf("%s: %w", call, errno)
}
