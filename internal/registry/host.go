package registry

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/udapl/udapl/internal/device/verbs"
)

const lookupTimeout = 2 * time.Second

// host is what names are resolved against.
type host struct {
	getenv        func(string) string
	confFiles     []string
	listPorts     func() ([]verbs.Port, error)
	probe         func(netip.Addr) (verbs.Port, error)
	interfaceAddr func(string) (netip.Addr, error)
	hostAddrs     func(string) []netip.Addr
	localAddrs    func() []netip.Addr
}

var thisHost = host{
	getenv:        os.Getenv,
	confFiles:     []string{"/etc/dat.conf", "/etc/rdma/dat.conf"},
	listPorts:     verbs.Ports,
	probe:         verbs.Probe,
	interfaceAddr: verbs.InterfaceAddr,
	hostAddrs:     hostAddrs,
	localAddrs:    localAddrs,
}

// hostAddrs returns the addresses of a host name. Most names that get here are
// absent interfaces, so only this machine's own name may cost a DNS query, as in
// C. Any other must be in the hosts file.
func hostAddrs(name string) []netip.Addr {
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.ErrUnsupported
	}}
	if own, err := os.Hostname(); err == nil && strings.EqualFold(name, own) {
		resolver = net.DefaultResolver
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addrs, _ := resolver.LookupNetIP(ctx, "ip", name)
	return addrs
}

// localAddrs returns the addresses of this machine that need no zone.
func localAddrs() []netip.Addr {
	networks, _ := net.InterfaceAddrs() // without them there is nothing to list
	var addrs []netip.Addr
	for _, network := range networks {
		prefix, err := netip.ParsePrefix(network.String())
		if err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

func parseAddr(text string) (netip.Addr, error) {
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	return addr.Unmap(), err
}
