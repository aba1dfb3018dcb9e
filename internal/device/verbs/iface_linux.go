package verbs

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// systemAddrs asks netlink, because package net hides aliases and flags.
func systemAddrs(interfaces []net.Interface) ([]ifaceAddr, error) {
	dump, err := syscall.NetlinkRIB(syscall.RTM_GETADDR, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return nil, err
	}
	var addrs []ifaceAddr
	for _, message := range messages {
		var header syscall.IfAddrmsg
		if message.Header.Type != syscall.RTM_NEWADDR {
			continue
		}
		if _, err := binary.Decode(message.Data, binary.NativeEndian, &header); err != nil {
			return nil, err
		}
		attrs, err := syscall.ParseNetlinkRouteAttr(&message)
		if err != nil {
			return nil, err
		}
		values := map[uint16][]byte{}
		for _, attr := range attrs {
			values[attr.Attr.Type] = attr.Value
		}
		// On a point-to-point link, IFA_ADDRESS is the peer's.
		addr, ok := netip.AddrFromSlice(values[syscall.IFA_LOCAL])
		if !ok {
			addr, ok = netip.AddrFromSlice(values[syscall.IFA_ADDRESS])
		}
		at := slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Index == int(header.Index) })
		if !ok || at < 0 || header.Flags&unix.IFA_F_DADFAILED != 0 {
			continue
		}
		found := newIfaceAddr(interfaces[at], netip.PrefixFrom(addr, int(header.Prefixlen)))
		found.fading = header.Flags&(unix.IFA_F_DEPRECATED|unix.IFA_F_TENTATIVE|unix.IFA_F_TEMPORARY) != 0
		if label := unix.ByteSliceToString(values[syscall.IFA_LABEL]); label != "" {
			found.alias = label
		}
		addrs = append(addrs, found)
	}
	return addrs, nil
}

// deviceOfInterface names the RDMA device of an interface in any namespace.
func deviceOfInterface(name string) string {
	for _, port := range kernelPorts() {
		if name != "" && port.iface == name {
			return port.device
		}
	}
	return ""
}
