//go:build linux && cgo

package verbs

// #cgo LDFLAGS: -ldl
// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// libraries stay loaded for the life of the process.
var libraries struct {
	sync.Mutex
	loaded bool
	// shared means that something else in the process had already loaded librdmacm.
	shared bool
}

// load tries again after a failure, whose cause may have passed.
func load() (shared bool, err error) {
	libraries.Lock()
	defer libraries.Unlock()
	if libraries.loaded {
		return libraries.shared, nil
	}
	var why [512]C.char
	switch result := C.udapl_load(&why[0], C.size_t(len(why))); result {
	case C.NO_LIBRARY:
		return false, errNoLibrary(C.GoString(&why[0]))
	case C.NO_SYMBOL:
		return false, errOldLibrary(C.GoString(&why[0]))
	default:
		libraries.loaded, libraries.shared = true, result == C.LOADED_BEFORE
		return libraries.shared, nil
	}
}

// libraryVersion is rdma-core's release, which ends the name of a file such as
// libibverbs.so.1.14.44.0. Failing that, it is the file's name.
func libraryVersion() string {
	path := C.GoString(C.udapl_verbs_file())
	target, _ := filepath.EvalSymlinks(path) // Without it, the link's name serves.
	name := filepath.Base(cmp.Or(target, path))
	const before = 4 // "libibverbs", "so", and the two numbers of its interface
	if parts := strings.Split(name, "."); len(parts) > before {
		return strings.Join(parts[before:], ".")
	}
	return name
}

// followCredentials has library calls made on one thread from now on; see forward.h.
func followCredentials() error {
	return check("start a thread for RDMA calls", C.udapl_start_forwarding())
}

// checkDescriptors fails unless the process has as many to spare as opening a device
// takes. Short of them, the libraries report no device or no driver, and libibverbs
// never looks for drivers again.
func checkDescriptors() error {
	const needed = 7
	for range needed {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return errNoDescriptors(err)
		}
		defer unix.Close(fd) // All are held together, and nothing is buffered.
	}
	return nil
}

// deviceList is the devices that libibverbs has a driver for.
type deviceList struct {
	raw     **C.struct_ibv_device
	devices []*C.struct_ibv_device
}

// listDevices loads the libraries and asks for the devices, which may be none.
func listDevices() (deviceList, error) {
	if err := checkDescriptors(); err != nil {
		return deviceList{}, err
	}
	if _, err := load(); err != nil {
		return deviceList{}, err
	}
	if C.udapl_credentials_changed() {
		if err := followCredentials(); err != nil {
			return deviceList{}, err
		}
	}
	var list deviceList
	var count C.int
	offFirstHeap(threadsToTry, func() { list.raw = C.ibv_get_device_list(&count) })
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

// deviceName asks the kernel first, because libibverbs keeps the name that it first saw.
func deviceName(dev *C.struct_ibv_device) string {
	return cmp.Or(kernelName(C.GoString(&dev.dev_name[0])), C.GoString(&dev.name[0]))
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

// checkOwner is check for a call that the kernel denies only to a thread whose credentials
// are not those that opened the descriptor. The next open then allows for that.
func checkOwner(call string, status C.int) error {
	if status != C.EACCES {
		return check(call, status)
	}
	return errors.Join(errCredentials(call), followCredentials())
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
