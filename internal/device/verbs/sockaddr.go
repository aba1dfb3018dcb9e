//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sockaddr returns the address, with a port, as librdmacm takes it.
func (s ifaceAddr) sockaddr(port uint16) *C.struct_sockaddr {
	storage := unsafe.Pointer(new(C.struct_sockaddr_storage))
	networkPort := uint16(bigEndian16(port))
	if s.addr.Is4() {
		*(*unix.RawSockaddrInet4)(storage) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: networkPort, Addr: s.addr.As4()}
		return (*C.struct_sockaddr)(storage)
	}
	in6 := (*unix.RawSockaddrInet6)(storage)
	*in6 = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: networkPort, Addr: s.addr.As16()}
	if s.addr.IsLinkLocalUnicast() {
		in6.Scope_id = uint32(s.index)
	}
	return (*C.struct_sockaddr)(storage)
}

// addrPort converts an address of a connection on s's interface.
func (s ifaceAddr) addrPort(storage *C.struct_sockaddr_storage) netip.AddrPort {
	switch storage.ss_family {
	case unix.AF_INET:
		in4 := (*unix.RawSockaddrInet4)(unsafe.Pointer(storage))
		return netip.AddrPortFrom(netip.AddrFrom4(in4.Addr), uint16(bigEndian16(in4.Port)))
	case unix.AF_INET6:
		in6 := (*unix.RawSockaddrInet6)(unsafe.Pointer(storage))
		return netip.AddrPortFrom(withZone(netip.AddrFrom16(in6.Addr).Unmap(), s.iface), uint16(bigEndian16(in6.Port)))
	}
	return netip.AddrPort{}
}

// toward returns the two ends of a connection from s to dst. The source is nil,
// for the kernel to choose, if s is of another family or scope.
func (s ifaceAddr) toward(dst netip.AddrPort) (src, peer *C.struct_sockaddr, err error) {
	addr := dst.Addr().Unmap()
	switch {
	case !addr.IsValid():
		return nil, nil, fmt.Errorf("no destination address: %w", syscall.EINVAL)
	case addr.IsLoopback() || addr.IsUnspecified():
		return nil, nil, errLoopbackPeer(addr, s.addr)
	case addr.Zone() != "" && !s.inZone(addr.Zone()):
		return nil, nil, fmt.Errorf("%q is not on the adapter's interface, %s: %w", addr, s.iface, syscall.ENETUNREACH)
	}
	peer = ifaceAddr{addr: addr, index: s.index}.sockaddr(dst.Port())
	if addr.Is4() != s.addr.Is4() || addr.Is6() && addr.IsLinkLocalUnicast() != s.addr.IsLinkLocalUnicast() {
		return nil, peer, nil
	}
	if addr.Is4() && addr != s.addr && !s.prefix.Contains(addr) {
		if err := checkRoute(s.addr, addr); err != nil {
			return nil, nil, err
		}
	}
	return s.sockaddr(0), peer, nil
}

// checkRoute asks the routing table, by connecting a UDP socket, which sends
// nothing. The CM would not say: given a source, it takes an IPv4 address with no
// route to be on the link, and waits for it to answer.
func checkRoute(src, dst netip.Addr) error {
	const discard = 9
	conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: src.AsSlice()}, &net.UDPAddr{IP: dst.AsSlice(), Port: discard})
	if err == nil {
		return conn.Close()
	}
	for _, errno := range []syscall.Errno{syscall.ENETUNREACH, syscall.EHOSTUNREACH} {
		if errors.Is(err, errno) {
			return fmt.Errorf("no route from %v to %v: %w", src, dst, errno)
		}
	}
	return nil // The CM has the last word.
}

// findAddr finds addr's interface. If it has none, only the address is set.
func findAddr(addrs []ifaceAddr, addr netip.Addr) ifaceAddr {
	for _, a := range addrs {
		if a.addr.WithZone("") == addr.WithZone("") && (addr.Zone() == "" || a.inZone(addr.Zone())) {
			return a
		}
	}
	return ifaceAddr{addr: addr}
}

func (s ifaceAddr) inZone(zone string) bool { return zone == s.iface || zone == strconv.Itoa(s.index) }
