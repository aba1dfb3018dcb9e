package verbs

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
)

// ifaceAddr is one address of a network interface.
type ifaceAddr struct {
	addr   netip.Addr // with its zone, if link-local IPv6
	prefix netip.Prefix
	iface  string
	alias  string // "ib0:1"; the interface's name if it has none
	index  int
	up     bool
	// fading marks an address that is deprecated, temporary or not yet checked
	// for duplicates.
	fading bool
}

func withZone(addr netip.Addr, iface string) netip.Addr {
	if addr.IsLinkLocalUnicast() {
		return addr.WithZone(iface)
	}
	return addr
}

// localAddrs lists the addresses in this network namespace, the preferred first:
// routable before link-local, lasting before fading, and IPv4 before IPv6.
func localAddrs() ([]ifaceAddr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	addrs, err := systemAddrs(interfaces)
	if err != nil {
		return nil, fmt.Errorf("list network addresses: %w", err)
	}
	slices.SortStableFunc(addrs, func(a, b ifaceAddr) int { return cmp.Compare(a.rank(), b.rank()) })
	return addrs, nil
}

func newIfaceAddr(iface net.Interface, prefix netip.Prefix) ifaceAddr {
	return ifaceAddr{
		addr:   withZone(prefix.Addr(), iface.Name),
		prefix: prefix,
		iface:  iface.Name,
		alias:  iface.Name,
		index:  iface.Index,
		up:     iface.Flags&net.FlagUp != 0,
	}
}

func (s ifaceAddr) rank() (rank int) {
	for _, worse := range []bool{s.addr.IsLinkLocalUnicast(), s.fading, s.addr.Is6(), s.alias != s.iface} {
		rank <<= 1
		if worse {
			rank++
		}
	}
	return rank
}

func interfaceAddr(name string) (netip.Addr, error) {
	addrs, err := localAddrs()
	if err != nil {
		return netip.Addr{}, err
	}
	for _, a := range addrs {
		if a.iface == name || a.alias == name {
			return a.addr, nil
		}
	}
	parent, _, isAlias := strings.Cut(name, ":")
	iface, err := net.InterfaceByName(parent)
	switch {
	case err == nil && !isAlias && iface.Flags&net.FlagUp == 0:
		return netip.Addr{}, diagnose(syscall.ENETDOWN,
			"interface %s has no address and is down: run `ip addr add ADDRESS/BITS dev %[1]s` and `ip link set %[1]s up`", name)
	case err == nil && !isAlias:
		return netip.Addr{}, diagnose(syscall.EADDRNOTAVAIL,
			"interface %s has no address: add one with `ip addr add ADDRESS/BITS dev %[1]s`", name)
	}
	if owner := deviceOfInterface(name); owner != "" {
		return netip.Addr{}, diagnose(ErrNoInterface,
			"interface %s of RDMA device %s is in another network namespace: run there, with `ip netns exec` or the host's network",
			name, owner)
	}
	return netip.Addr{}, diagnose(ErrNoInterface, "no such network interface %q: use one that `ip addr` shows", name)
}
