package udp

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/roce/wire"
)

// Packet is one that is well formed and has the right CRC.
type Packet struct {
	wire.Header
	Payload []byte
	From    netip.Addr // without a zone
	// Congested says that a router has marked it.
	Congested bool
}

// Receiver is told what arrives. Its arguments are valid only during the call.
type Receiver interface {
	Receive(*Packet)
	// Refused gives the base header of a packet whose destination has no socket for it.
	Refused(to netip.Addr, sent *wire.Header)
}

// datagramsPerCall counts datagrams, each of which may be many packets under UDP_GRO.
const datagramsPerCall = 4

// inbox is the memory of recvmmsg.
type inbox struct {
	messages [datagramsPerCall]struct {
		header unix.Msghdr
		size   uint32
	}
	datagrams *[datagramsPerCall]datagram
	vectors   [datagramsPerCall]unix.Iovec
	crc       wire.ICRC
	packet    Packet
	wasEmpty  bool // at the last read
}

type datagram struct {
	_        [payloadAlignment]byte
	bytes    [1 << 16]byte
	from     unix.RawSockaddrInet6
	controls [2]control // the segment size and the type of service
	_        [8]byte
}

func (in *inbox) init() {
	in.datagrams = new([datagramsPerCall]datagram)
	for i := range in.messages {
		d := &in.datagrams[i]
		in.vectors[i].Base = &d.bytes[0]
		in.vectors[i].SetLen(len(d.bytes))
		in.messages[i].header = unix.Msghdr{
			Name: (*byte)(unsafe.Pointer(&d.from)), Iov: &in.vectors[i], Iovlen: 1, Control: (*byte)(unsafe.Pointer(&d.controls)),
		}
		in.rearm(i)
	}
}

// rearm restores the lengths that the kernel overwrites.
func (in *inbox) rearm(i int) {
	in.messages[i].header.Namelen = unix.SizeofSockaddrInet6
	in.messages[i].header.SetControllen(int(unsafe.Sizeof(in.datagrams[i].controls)))
}

// Read makes one system call, and passes what it brings to r. It reports whether
// anything came, and whether more may be waiting. The caller serialises it.
func (s *Socket) Read(r Receiver) (some, more bool) {
	in := &s.inbox
	// A reader that keeps up would only delay its one datagram by looking for a second.
	most := uintptr(datagramsPerCall)
	if in.wasEmpty {
		most = 1
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVMMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&in.messages)), most, 0, 0, 0)
	in.wasEmpty = errno == unix.EAGAIN
	if errno == unix.EAGAIN {
		// Errors come last, so that what a peer sent before it went is read first.
		if s.hasErrors.Load() {
			s.readErrors(r)
		}
		return false, false
	}
	if errno != 0 {
		s.hasErrors.Store(true)
		return false, true
	}
	orderForRaceDetector()
	for i := range int(n) {
		s.split(&in.datagrams[i], int(in.messages[i].size), int(in.messages[i].header.Controllen), r)
		in.rearm(i)
	}
	return true, n == datagramsPerCall
}

// split passes on the packets of one datagram.
func (s *Socket) split(d *datagram, size, controlSize int, r Receiver) {
	const congestionExperienced = 3
	segment, tos := size, uint32(0)
	for i := range d.controls {
		c := &d.controls[i]
		switch {
		case i*int(unsafe.Sizeof(*c)) >= controlSize:
		case c.header.Level == unix.IPPROTO_UDP:
			segment = int(binary.NativeEndian.Uint32(c.data[:]))
		case c.header.Level == unix.IPPROTO_IP:
			tos = uint32(c.data[0])
		default:
			tos = binary.NativeEndian.Uint32(c.data[:])
		}
	}
	from := d.source()
	crc, packet := &s.inbox.crc, &s.inbox.packet
	crc.Between(from, s.addr)
	packet.From, packet.Congested = from.Addr(), tos&congestionExperienced == congestionExperienced
	for rest, index := d.bytes[:size], uint16(0); len(rest) > 0 && segment > 0; index++ {
		bytes := rest[:min(segment, len(rest))]
		rest = rest[len(bytes):]
		var wellFormed bool
		packet.Payload, wellFormed = packet.Parse(bytes)
		if wellFormed && crc.Check(bytes, index) {
			r.Receive(packet)
		}
	}
}

func (d *datagram) source() netip.AddrPort {
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&d.from.Port))[:])
	if d.from.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&d.from)).Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(d.from.Addr), port)
}
