package udp

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device/roce/wire"
)

// bufferWish is asked of the kernel each way. It grants up to net.core.rmem_max and wmem_max.
const bufferWish = 4 << 20

// Socket is RoCEv2's port on one local address.
type Socket struct {
	fd      int
	addr    netip.Addr // without its zone
	zone    uint32
	offload atomic.Bool // the kernel segments what is sent

	// hasErrors says that a call has failed, so that the error queue may hold something.
	hasErrors atomic.Bool

	inbox inbox

	// router is a second socket, which only asks for routes. It is opened with the
	// first, so that it is in the same network namespace.
	routing sync.Mutex
	router  int

	mu      sync.Mutex
	batches []*batch // not in use
}

// Open binds the port.
func Open(addr netip.Addr) (*Socket, error) {
	s := &Socket{addr: addr.WithZone("")}
	var err error
	if s.zone, err = zoneIndex(addr.Zone()); err != nil {
		return nil, err
	}
	if s.fd, err = s.bound(wire.Port); err != nil {
		return nil, err
	}
	if s.router, err = s.bound(0); err != nil {
		_ = unix.Close(s.fd)
		return nil, err
	}
	if err := s.setOptions(); err != nil {
		s.Close()
		return nil, err
	}
	s.inbox.init()
	return s, nil
}

func zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	link, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w: %w", zone, err, unix.EADDRNOTAVAIL)
	}
	return uint32(link.Index), nil
}

func (s *Socket) sockaddr(addr netip.Addr, port int) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: s.zone}
}

// bound returns a new socket on s's address.
func (s *Socket) bound(port int) (int, error) {
	family := unix.AF_INET6
	if s.addr.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	if err := unix.Bind(fd, s.sockaddr(s.addr, port)); err != nil {
		_ = unix.Close(fd)
		return 0, os.NewSyscallError("bind", err)
	}
	return fd, nil
}

func (s *Socket) setOptions() error {
	type option struct{ level, name, value int }
	// An unconnected socket that may not fragment numbers its IPv4 packets from 0 in
	// each call, which is what lets the sender know the CRC.
	options := []option{
		{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
		{unix.IPPROTO_IP, unix.IP_RECVTOS, 1},
		{unix.IPPROTO_IP, unix.IP_RECVERR, 1},
	}
	if !s.addr.Is4() {
		options = []option{
			{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
			{unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1},
			{unix.IPPROTO_IPV6, unix.IPV6_RECVERR, 1},
			{unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1}, // RoCE senders leave the UDP checksum zero.
		}
	}
	options = append(options, option{unix.SOL_SOCKET, unix.SO_RCVBUF, bufferWish}, option{unix.SOL_SOCKET, unix.SO_SNDBUF, bufferWish})
	for _, o := range options {
		if err := unix.SetsockoptInt(s.fd, o.level, o.name, o.value); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
	}
	// A kernel without these two only costs speed.
	s.offload.Store(unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0) == nil)
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1)
	return nil
}

// Descriptor is for a poller to watch.
func (s *Socket) Descriptor() int { return s.fd }

// Close frees the port. Nothing may use the socket meanwhile, or afterwards.
func (s *Socket) Close() {
	_ = unix.Close(s.fd)
	_ = unix.Close(s.router)
}

// PathMTU returns the size of the largest IP packet that the route to a peer takes.
// It fails if there is no route, and sends nothing.
func (s *Socket) PathMTU(to netip.Addr) (int, error) {
	s.routing.Lock()
	defer s.routing.Unlock()
	switch err := unix.Connect(s.router, s.sockaddr(to, wire.Port)); err {
	case nil:
	case unix.EINVAL: // as from a loopback address to any other
		return 0, unix.ENETUNREACH
	default:
		return 0, err
	}
	level, name := unix.IPPROTO_IPV6, unix.IPV6_MTU
	if to.Is4() {
		level, name = unix.IPPROTO_IP, unix.IP_MTU
	}
	mtu, err := unix.GetsockoptInt(s.router, level, name)
	return mtu, os.NewSyscallError("getsockopt", err)
}
