//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"
)

// parseAddress reads a program's socket address. DAT ignores the port in it.
func parseAddress(address *C.struct_sockaddr) (addr netip.Addr, ok bool) {
	switch address.sa_family {
	case syscall.AF_INET:
		return netip.AddrFrom4((*syscall.RawSockaddrInet4)(unsafe.Pointer(address)).Addr), true
	case syscall.AF_INET6:
		raw := (*syscall.RawSockaddrInet6)(unsafe.Pointer(address))
		addr = netip.AddrFrom16(raw.Addr)
		if raw.Scope_id != 0 && addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(zoneName(int(raw.Scope_id)))
		}
		return addr, true
	}
	return netip.Addr{}, false
}

// socketAddress lays an address out for C, in room for either family. Programs copy
// that much whatever the family is.
func socketAddress(from netip.AddrPort) []byte {
	const portOffset, ipv4Offset, ipv6Offset, scopeOffset = 2, 4, 8, 24
	raw := make([]byte, syscall.SizeofSockaddrInet6)
	binary.BigEndian.PutUint16(raw[portOffset:], from.Port())
	switch addr := from.Addr().Unmap(); {
	case addr.Is4():
		binary.NativeEndian.PutUint16(raw, syscall.AF_INET)
		copy(raw[ipv4Offset:], addr.AsSlice())
	case addr.Is6():
		binary.NativeEndian.PutUint16(raw, syscall.AF_INET6)
		copy(raw[ipv6Offset:], addr.AsSlice())
		binary.NativeEndian.PutUint32(raw[scopeOffset:], uint32(zoneIndex(addr.Zone())))
	}
	return raw
}

func zoneName(index int) string {
	if link, err := net.InterfaceByIndex(index); err == nil {
		return link.Name
	}
	return strconv.Itoa(index)
}

func zoneIndex(zone string) int {
	if zone == "" {
		return 0
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return link.Index
	}
	index, _ := strconv.Atoi(zone) // 0 means no scope
	return index
}
