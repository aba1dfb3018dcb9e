package ibcm

import (
	"encoding/binary"
	"net/netip"
)

// This file is the RDMA CM's IP addressing (IBTA volume 1, annex A11). A port is
// part of the service ID, and the addresses lead a REQ's private data.

// tcpPortSpace is the service ID of port 0.
const tcpPortSpace = 0x0106_0000

// The address header: a version of 0, the IP version in four bits, the source port,
// and two addresses of 16 bytes. An IPv4 address follows twelve zeros.
const (
	ipHeaderSize  = 36
	atIPVersion   = 1
	atSourcePort  = 2
	atSource      = 4
	atDestination = 20

	// MaxConnectData is the room that the header leaves.
	MaxConnectData = requestDataSize - ipHeaderSize
)

func serviceID(port uint16) uint64 { return tcpPortSpace + uint64(port) }

func servicePort(id uint64) (port uint16, ok bool) { return uint16(id), id&^0xffff == tcpPortSpace }

// withIPHeader returns a REQ's private data.
func withIPHeader(source netip.AddrPort, destination netip.Addr, data []byte) []byte {
	header := make([]byte, ipHeaderSize, requestDataSize)
	header[atIPVersion] = 6 << 4
	if destination.Is4() {
		header[atIPVersion] = 4 << 4
	}
	binary.BigEndian.PutUint16(header[atSourcePort:], source.Port())
	from, to := source.Addr().AsSlice(), destination.AsSlice()
	copy(header[atDestination-len(from):], from)
	copy(header[ipHeaderSize-len(to):], to)
	return append(header, data...)
}

// parseIPHeader splits a REQ's private data, which has its full size.
func parseIPHeader(private []byte) (source netip.AddrPort, data []byte, ok bool) {
	var addr netip.Addr
	switch private[atIPVersion] >> 4 {
	case 4:
		addr = netip.AddrFrom4([4]byte(private[atDestination-4:]))
	case 6:
		addr = netip.AddrFrom16([16]byte(private[atSource:]))
	}
	source = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(private[atSourcePort:]))
	return source, private[ipHeaderSize:], private[0] == 0 && addr.IsValid()
}
