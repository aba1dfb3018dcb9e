package registry

import (
	"context"
	"errors"
	"fmt"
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
	ports         func() ([]verbs.Port, error)
	probe         func(netip.Addr) (verbs.Port, error)
	interfaceAddr func(string) (netip.Addr, error)
	hostAddrs     func(string) []netip.Addr
}

var thisHost = host{
	getenv:        os.Getenv,
	confFiles:     []string{"/etc/dat.conf", "/etc/rdma/dat.conf"},
	ports:         verbs.Ports,
	probe:         verbs.Probe,
	interfaceAddr: verbs.InterfaceAddr,
	hostAddrs:     hostAddrs,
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

// entryPort finds the port that a dat.conf entry opens.
func (h *host) entryPort(e entry) (verbs.Port, error) {
	local, err := e.local()
	if err != nil {
		return verbs.Port{}, err
	}
	if port, err := h.interfacePort(local); !errors.Is(err, verbs.ErrNoInterface) {
		return port, err
	}
	if addr, err := parseAddr(local); err == nil {
		return h.portAt(addr)
	}
	addrs := h.hostAddrs(local)
	if len(addrs) == 0 {
		return verbs.Port{}, fmt.Errorf("this machine has no network interface %q", local)
	}
	var port verbs.Port
	for _, addr := range addrs {
		if port, err = h.portAt(addr.Unmap()); err == nil {
			break
		}
	}
	return port, err
}

func (h *host) interfacePort(name string) (verbs.Port, error) {
	addr, err := h.interfaceAddr(name)
	if err != nil {
		return verbs.Port{}, err
	}
	return h.portAt(addr)
}

// portAt returns the port that serves addr, with addr as its address.
func (h *host) portAt(addr netip.Addr) (verbs.Port, error) {
	port, err := h.probe(addr)
	if err == nil {
		err = port.Err
	}
	port.Addr = addr
	return port, err
}

func parseAddr(text string) (netip.Addr, error) {
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	return addr.Unmap(), err
}
