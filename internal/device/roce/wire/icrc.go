package wire

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"sync"
)

// The invariant CRC covers eight bytes of ones, the IP, UDP and base transport
// headers with ones in each field that a router may change, and the rest of the packet.
const (
	onesSize = 8
	ipv4Size = 20
	ipv6Size = 40
	udpSize  = 8

	atIPv4Length  = onesSize + 2
	atIPv4ID      = onesSize + 4
	atIPv6Length  = onesSize + 4
	atBTHReserved = 4

	protocolUDP  = 17
	dontFragment = 0x40
)

// IPOverhead returns the size of the IP and UDP headers of a packet to or from addr.
func IPOverhead(addr netip.Addr) int {
	if addr.Is4() {
		return ipv4Size + udpSize
	}
	return ipv6Size + udpSize
}

// ICRC makes and checks the invariant CRC of packets between two addresses. It
// remembers the last addresses, and is not for concurrent use.
type ICRC struct {
	from netip.AddrPort
	to   netip.Addr

	// masked is the headers below the transport's as the CRC sees them.
	masked [onesSize + ipv6Size + udpSize]byte
	size   int
	// sums holds the CRC of masked for recent lengths and identifications.
	sums [64]struct{ key, sum uint32 }
}

// Between sets the addresses, which are of one IP version.
func (c *ICRC) Between(from netip.AddrPort, to netip.Addr) {
	if from == c.from && to == c.to {
		return
	}
	*c = ICRC{from: from, to: to, size: onesSize + IPOverhead(to)}
	for i := range c.masked {
		c.masked[i] = 0xff
	}
	ip := c.masked[onesSize:]
	source, destination := from.Addr().As16(), to.As16()
	if to.Is4() {
		ip[0], ip[6], ip[7], ip[9] = 0x45, dontFragment, 0, protocolUDP
		copy(ip[12:], source[12:])
		copy(ip[16:], destination[12:])
	} else {
		ip[0], ip[6] = 0x6f, protocolUDP
		copy(ip[8:], source[:])
		copy(ip[24:], destination[:])
	}
	udp := c.masked[c.size-udpSize:]
	be.PutUint16(udp, from.Port())
	be.PutUint16(udp[2:], Port)
}

// sumBelow returns the CRC of the headers below a packet of that length.
func (c *ICRC) sumBelow(length int, id uint16) uint32 {
	key := uint32(length)<<16 | uint32(id)
	cached := &c.sums[(length*5/4+int(id))%len(c.sums)]
	if cached.key == key {
		return cached.sum
	}
	udpLength := uint16(udpSize + length)
	be.PutUint16(c.masked[c.size-udpSize+4:], udpLength)
	if c.to.Is4() {
		be.PutUint16(c.masked[atIPv4Length:], ipv4Size+udpLength)
		be.PutUint16(c.masked[atIPv4ID:], id)
	} else {
		be.PutUint16(c.masked[atIPv6Length:], udpLength)
	}
	cached.key, cached.sum = key, crc32.ChecksumIEEE(c.masked[:c.size])
	return cached.sum
}

// sum masks the packet's one variant byte in place, so that one pass covers it all.
func (c *ICRC) sum(packet []byte, id uint16) uint32 {
	variant := packet[atBTHReserved]
	packet[atBTHReserved] = 0xff
	sum := crc32.Update(c.sumBelow(len(packet), id), crc32.IEEETable, packet[:len(packet)-crcSize])
	packet[atBTHReserved] = variant
	return sum
}

// Seal ends packet with its CRC. Over IPv4 it must leave with that identification.
func (c *ICRC) Seal(packet []byte, id uint16) {
	binary.LittleEndian.PutUint32(packet[len(packet)-crcSize:], c.sum(packet, id))
}

// Check reports whether the CRC of a well-formed packet is right. A UDP socket does
// not show the IPv4 identification, so any that fits will do, which leaves 16 bits
// checked. It is quickest if likelyID does.
func (c *ICRC) Check(packet []byte, likelyID uint16) bool {
	difference := c.sum(packet, likelyID) ^ binary.LittleEndian.Uint32(packet[len(packet)-crcSize:])
	if difference == 0 || !c.to.Is4() {
		return difference == 0
	}
	// A CRC is linear. Run backwards to the identification, a difference that came
	// from there alone is those two bytes again.
	covered := c.size - atIPv4ID + len(packet) - crcSize
	return multiply(difference, rewinders()[covered/4]) < 1<<16
}

// Polynomials are held as package crc32 holds them, with x⁰ in the top bit.
const one = 1 << 31

// multiply returns a times b, modulo the CRC's polynomial.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}

// rewinders holds, at i, the factor that undoes 4i bytes of zeros: x to the -32i.
var rewinders = sync.OnceValue(func() []uint32 {
	table := make([]uint32, (ipv4Size+udpSize+MaxPacket)/4)
	factor := uint32(one)
	for i := range table {
		table[i] = factor
		for range 32 {
			if factor&one != 0 {
				factor = (factor^crc32.IEEE)<<1 | 1
			} else {
				factor <<= 1
			}
		}
	}
	return table
})
