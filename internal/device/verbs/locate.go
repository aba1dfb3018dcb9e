//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

func probe(addr netip.Addr) (Port, error) {
	port, _, err := openByAddr(addr)
	if err != nil {
		return Port{Addr: addr, Err: err}, err
	}
	return port.Port, port.closeContext()
}

// survey is what the library and the kernel have, at one moment.
type survey struct {
	deviceList
	kernel []kernelPort
	addrs  []ifaceAddr
}

// newSurvey fails if there is no RDMA device at all.
func newSurvey() (*survey, error) {
	list, err := listDevices()
	if err != nil {
		return nil, err
	}
	s := &survey{deviceList: list, kernel: kernelPorts()}
	if len(s.devices) == 0 && len(s.kernel) == 0 {
		err = errNoDevice
	} else {
		s.addrs, err = localAddrs()
	}
	if err != nil {
		s.free()
		return nil, err
	}
	return s, nil
}

// openByAddr opens the port that serves a local address.
func openByAddr(addr netip.Addr) (*openPort, ifaceAddr, error) {
	addr = addr.Unmap()
	switch {
	case !addr.IsValid() || addr.IsUnspecified():
		return nil, ifaceAddr{}, errNotOneAddress
	case addr.IsLoopback():
		return nil, ifaceAddr{}, errLoopback(addr)
	}
	s, err := newSurvey()
	if err != nil {
		return nil, ifaceAddr{}, err
	}
	defer s.free()
	source := findAddr(s.addrs, addr)
	port, err := s.open(source)
	return port, source, err
}

// open lets the kernel's CM choose the port, since only it knows every way in
// which bonds, VLANs and aliases lead to one.
func (s *survey) open(source ifaceAddr) (*openPort, error) {
	// The libraries wait seconds for a device file that they cannot open, and then
	// do not say why.
	if err := s.checkInterface(source.iface); err != nil {
		return nil, err
	}
	if len(s.devices) == 0 {
		return nil, s.explainUnbound(source, syscall.ENODEV)
	}
	channel, err := createEventChannel()
	if err != nil {
		return nil, err
	}
	defer C.rdma_destroy_event_channel(channel)
	id, err := createRawID(channel)
	if err != nil {
		return nil, err
	}
	if status := C.rdma_bind_addr(id, source.sockaddr(0)); status != 0 || id.verbs == nil {
		C.rdma_destroy_id(id)
		return nil, s.explainUnbound(source, cmp.Or(syscall.Errno(status), syscall.ENODEV))
	}
	number := int(id.port_num)
	port, err := openContext(id.verbs.device)
	if err != nil || !settleCMContext(id.verbs, port.driver) {
		C.rdma_destroy_id(id)
	}
	if err != nil {
		return nil, err
	}
	port.Interface, port.Addr = source.iface, source.addr
	if err := port.choose(number); err != nil {
		return nil, errors.Join(err, port.closeContext())
	}
	return port, nil
}

// settledContexts holds the contexts that settleCMContext has seen.
var settledContexts sync.Map

// settleCMContext deals with the context that librdmacm opens for each device
// and never closes. The first time, it reports that the caller's ID must not be
// given back to the library; closing its channel frees the kernel's part.
//
// With that ID outstanding, librdmacm keeps the protection domain that it would
// otherwise make and free around each lone connection, and so, as it sees no
// queue pair of ours, never uses the context again. We can then close the
// descriptors, where they would hold up the device's removal until the process
// exits. That is unsafe if other code in the process uses librdmacm.
func settleCMContext(context *C.struct_ibv_context, d *driver) (keepID bool) {
	if _, seen := settledContexts.LoadOrStore(context, nil); seen {
		return false
	}
	if shared, _ := load(); !shared && d.holdsUpRemoval {
		for _, fd := range []*C.int{&context.cmd_fd, &context.async_fd} {
			_ = unix.Close(int(*fd)) // Nothing was buffered.
			*fd = -1
		}
	}
	return true
}

func createEventChannel() (*C.struct_rdma_event_channel, error) {
	if cmModuleLoaded() {
		if err := checkCMFile(); err != nil {
			return nil, err
		}
	}
	channel, errno := C.rdma_create_event_channel()
	if channel == nil {
		return nil, cmp.Or(checkCMFile(), notCreated("rdma_create_event_channel", errno))
	}
	return channel, nil
}

// checkDevice says why the library cannot use a device that the kernel has.
func (s *survey) checkDevice(port kernelPort) error {
	if err := checkVerbsFile(port); err != nil {
		return err
	}
	if s.find(port.device) == nil {
		return errNoDriver(port.device)
	}
	return nil
}

// tryDevice is checkDevice, and then opens the device to see whether it could serve.
func (s *survey) tryDevice(port kernelPort) error {
	if err := s.checkDevice(port); err != nil {
		return err
	}
	opened, err := openContext(s.find(port.device))
	if err != nil {
		return err
	}
	return opened.closeContext()
}

// checkInterface fails if the interface has RDMA devices and none can be used.
func (s *survey) checkInterface(name string) (err error) {
	for _, port := range s.kernel {
		if name != "" && port.iface == name {
			err = s.checkDevice(port)
			if err == nil {
				return nil
			}
		}
	}
	return err
}

// explainUnbound says why the CM would not bind an address.
func (s *survey) explainUnbound(source ifaceAddr, errno syscall.Errno) error {
	switch {
	case source.iface == "":
		return errNotLocal(source.addr)
	case !source.up:
		return errInterfaceDown(source.iface)
	case errno != syscall.ENODEV:
		return fmt.Errorf("rdma_bind_addr to %v: %w", source.addr, errno)
	}
	for _, port := range s.kernel {
		if port.iface == source.iface {
			return cmp.Or(s.tryDevice(port), errAddrNotServed(port.device, source.addr))
		}
	}
	// The interface may be a VLAN or a bond over a device that cannot be used.
	for _, port := range s.kernel {
		if err := s.checkDevice(port); err != nil {
			return fmt.Errorf("%w (unless it lies over one that is unusable: %w)", errNoDeviceOn(source.iface), err)
		}
	}
	return errNoDeviceOn(source.iface)
}

func ports() ([]Port, error) {
	s, err := newSurvey()
	if err != nil {
		return nil, err
	}
	defer s.free()

	var found []Port
	listed := func(name string, number int) bool {
		return slices.ContainsFunc(found, func(p Port) bool { return p.Device == name && p.Number == number })
	}
	add := func(port Port) {
		if !listed(port.Device, port.Number) {
			found = append(found, port)
		}
	}
	failures := map[string]error{} // by interface
	for _, source := range s.addrs {
		if source.addr.IsLoopback() {
			continue
		}
		port, err := s.open(source)
		if err != nil {
			failures[source.iface] = cmp.Or(failures[source.iface], err)
			continue
		}
		port.Err = port.closeContext()
		add(port.Port)
	}
	for _, port := range s.kernel {
		if listed(port.device, port.number) {
			continue
		}
		add(Port{
			Device:    port.device,
			Number:    port.number,
			Transport: port.transport,
			Interface: port.iface,
			Err:       cmp.Or(s.tryDevice(port), failures[port.iface], explainUnaddressed(port, s.addrs)),
		})
	}
	slices.SortFunc(found, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Number, b.Number))
	})
	return found, nil
}

// explainUnaddressed says why no local address leads to a port.
func explainUnaddressed(port kernelPort, addrs []ifaceAddr) error {
	if port.iface == "" {
		return errNoInterfaceFor(port)
	}
	if i := slices.IndexFunc(addrs, func(a ifaceAddr) bool { return a.iface == port.iface }); i >= 0 {
		return errAddrNotServed(port.device, addrs[i].addr)
	}
	_, err := interfaceAddr(port.iface)
	return cmp.Or(err, errNoInterfaceFor(port))
}
