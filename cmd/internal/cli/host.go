package cli

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// ResolveHost returns the address at which an adapter with the address local
// can reach host, which is a name or an address. An adapter that uses every
// local address takes either family, and prefers IPv4 as the C tools do.
func ResolveHost(ctx context.Context, host string, local netip.Addr) (netip.Addr, error) {
	addrs, err := LookupHost(ctx, host)
	if err != nil {
		return netip.Addr{}, err
	}
	anyFamily := !local.IsValid() || local == netip.IPv6Unspecified()
	if !anyFamily {
		addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return addr.Is4() != local.Unmap().Is4() })
	}
	if len(addrs) == 0 {
		family := "IPv6"
		if local.Unmap().Is4() {
			family = "IPv4"
		}
		return netip.Addr{}, fmt.Errorf("%q has no %s address, which the adapter at %v needs", host, family, local)
	}
	addrs, err = WithZones(addrs, local)
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0], nil
}

// WithZones gives each link-local IPv6 address that lacks a zone that of local, the
// adapter's address. If that has none either, the address leads nowhere and is left
// out. It fails if none is left.
func WithZones(addrs []netip.Addr, local netip.Addr) ([]netip.Addr, error) {
	var usable []netip.Addr
	for _, addr := range addrs {
		needsZone := addr.Is6() && addr.IsLinkLocalUnicast() && addr.Zone() == ""
		switch {
		case !needsZone:
			usable = append(usable, addr)
		case local.Zone() != "":
			usable = append(usable, addr.WithZone(local.Zone()))
		}
	}
	if len(usable) == 0 {
		return nil, fmt.Errorf("%v is link-local and has no zone: add the interface that leads there, as in %[1]v%%eth0", addrs[0])
	}
	return usable, nil
}

// LookupHost returns the addresses of host, IPv4 first. There is at least one.
func LookupHost(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if strings.ContainsAny(host, ":/ ") {
		return nil, fmt.Errorf("%q is neither a host name nor an address: give it without a port or a prefix length", host)
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("finding the address of %q: %w", host, err)
	}
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs, nil
}
