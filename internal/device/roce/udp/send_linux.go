package udp

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/roce/wire"
)

// The kernel's limits on one call with UDP_SEGMENT.
const (
	maxBatchBytes   = 1<<16 - 1 - 48 // less the IPv6 and UDP headers
	maxBatchPackets = 64
)

// payloadAlignment puts the payloads of middle packets on multiples of 16, where copying is quickest.
const payloadAlignment = 4

// batch is packets that leave in one system call. All but the last are of one size.
type batch struct {
	_       [payloadAlignment]byte
	bytes   [maxBatchBytes]byte
	crc     wire.ICRC
	packets int
	segment int // the size of the first
	used    int
	next    int // the size of the one being written
}

func (s *Socket) borrowBatch() *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.batches) - 1
	if last < 0 {
		return new(batch)
	}
	b := s.batches[last]
	s.batches = s.batches[:last]
	return b
}

func (s *Socket) returnBatch(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches = append(s.batches, b)
}

// Sender sends packets to one peer. It holds a buffer only between a Reserve and the
// next Flush. The caller serialises its methods.
type Sender struct {
	socket   *Socket
	to       netip.Addr
	tos      uint8
	name     unix.RawSockaddrInet6 // or an Inet4, which is shorter
	nameSize uint32
	batch    *batch
}

// SenderTo returns a sender to an address of the socket's IP version.
func (s *Socket) SenderTo(to netip.Addr, tos uint8) *Sender {
	w := &Sender{socket: s, to: to.WithZone(""), tos: tos}
	port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, wire.Port))
	if to.Is4() {
		*(*unix.RawSockaddrInet4)(unsafe.Pointer(&w.name)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: to.As4()}
		w.nameSize = unix.SizeofSockaddrInet4
	} else {
		w.name = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: to.As16(), Scope_id: s.zone}
		w.nameSize = unix.SizeofSockaddrInet6
	}
	return w
}

// Reserve returns room for the next packet, which is sent only if Commit follows.
func (w *Sender) Reserve(size int) []byte {
	b := w.batch
	if b == nil {
		b = w.socket.borrowBatch()
		b.crc.Between(netip.AddrPortFrom(w.socket.addr, wire.Port), w.to)
		w.batch = b
	}
	fits := size <= b.segment && b.used == b.packets*b.segment &&
		b.used+size <= maxBatchBytes && b.packets < maxBatchPackets && w.socket.offload.Load()
	if !fits {
		w.send()
	}
	b.next = size
	return b.bytes[b.used:][:size]
}

// Commit gives the reserved packet its CRC.
func (w *Sender) Commit() {
	b := w.batch
	b.crc.Seal(b.bytes[b.used:][:b.next], uint16(b.packets))
	if b.packets == 0 {
		b.segment = b.next
	}
	b.packets++
	b.used += b.next
}

// Flush sends what has been committed.
func (w *Sender) Flush() {
	if w.batch != nil {
		w.send()
		w.socket.returnBatch(w.batch)
		w.batch = nil
	}
}

// control is a control message with up to four bytes.
type control struct {
	header unix.Cmsghdr
	data   [4]byte
}

func (c *control) set(level, kind int32, size int) {
	c.header.Level, c.header.Type = level, kind
	c.header.SetLen(unix.CmsgLen(size))
}

// send ignores a failure, such as a full buffer or a link that is down. To the
// transport that is a loss like any other.
func (w *Sender) send() {
	b := w.batch
	if b.packets == 0 {
		return
	}
	var controls [2]control
	n := 0
	if b.packets > 1 {
		controls[n].set(unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2)
		binary.NativeEndian.PutUint16(controls[n].data[:], uint16(b.segment))
		n++
	}
	if w.tos != 0 {
		if w.to.Is4() {
			controls[n].set(unix.IPPROTO_IP, unix.IP_TOS, 4)
		} else {
			controls[n].set(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, 4)
		}
		binary.NativeEndian.PutUint32(controls[n].data[:], uint32(w.tos))
		n++
	}
	vector := unix.Iovec{Base: &b.bytes[0]}
	vector.SetLen(b.used)
	header := unix.Msghdr{Name: (*byte)(unsafe.Pointer(&w.name)), Namelen: w.nameSize, Iov: &vector, Iovlen: 1}
	header.Control = (*byte)(unsafe.Pointer(&controls))
	header.SetControllen(n * int(unsafe.Sizeof(controls[0])))
	orderForRaceDetector()
	errno := w.socket.sendmsg(&header)
	if errno == unix.ECONNREFUSED || errno == unix.EHOSTUNREACH {
		errno = w.socket.sendmsg(&header) // That was news of an earlier packet, perhaps to another peer.
	}
	if errno == unix.EIO && b.packets > 1 {
		w.socket.offload.Store(false) // The interface cannot compute the segments' checksums.
	}
	b.packets, b.used = 0, 0
}

func (s *Socket) sendmsg(header *unix.Msghdr) syscall.Errno {
	_, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(header)), 0)
	if errno != 0 {
		s.hasErrors.Store(true)
	}
	return errno
}
