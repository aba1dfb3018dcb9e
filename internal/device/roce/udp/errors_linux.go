package udp

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// errorsPerCall keeps a flood of ICMP messages from holding up the packets.
const errorsPerCall = 64

// readErrors takes ICMP messages from the socket's error queue, which keeps it ready
// until it is empty. The kernel announces each by failing one send or one read.
func (s *Socket) readErrors(r Receiver) {
	s.hasErrors.Store(false)
	quoted, controls := make([]byte, 64), make([]byte, 256)
	for range errorsPerCall {
		n, controlSize, _, to, err := unix.Recvmsg(s.fd, quoted, controls, unix.MSG_ERRQUEUE)
		if err != nil {
			return
		}
		header := &s.inbox.packet.Header
		if !isRefusal(controls[:controlSize]) || !header.ParseBase(quoted[:n]) {
			continue
		}
		switch to := to.(type) {
		case *unix.SockaddrInet4:
			r.Refused(netip.AddrFrom4(to.Addr), header)
		case *unix.SockaddrInet6:
			r.Refused(netip.AddrFrom16(to.Addr), header)
		}
	}
	s.hasErrors.Store(true)
}

// isRefusal reports whether an error is ICMP's "port unreachable".
func isRefusal(controls []byte) bool {
	messages, _ := unix.ParseSocketControlMessage(controls) // They come from the kernel.
	for _, m := range messages {
		isError := m.Header.Level == unix.IPPROTO_IP && m.Header.Type == unix.IP_RECVERR ||
			m.Header.Level == unix.IPPROTO_IPV6 && m.Header.Type == unix.IPV6_RECVERR
		if isError && len(m.Data) >= 4 {
			return binary.NativeEndian.Uint32(m.Data) == uint32(unix.ECONNREFUSED)
		}
	}
	return false
}
