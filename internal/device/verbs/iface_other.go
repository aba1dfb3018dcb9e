//go:build !linux

package verbs

import (
	"net"
	"net/netip"
)

func systemAddrs(interfaces []net.Interface) ([]ifaceAddr, error) {
	var addrs []ifaceAddr
	for _, iface := range interfaces {
		networks, err := iface.Addrs()
		if err != nil {
			return nil, err
		}
		for _, network := range networks {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil {
				addrs = append(addrs, newIfaceAddr(iface, prefix))
			}
		}
	}
	return addrs, nil
}

func deviceOfInterface(string) string { return "" }
