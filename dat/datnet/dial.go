package datnet

import (
	"cmp"
	"context"
	"net"
	"net/netip"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// Dial connects through adapter to the listener at address, "host:port". The
// addresses of a host name are tried in turn. It blocks until it is connected or
// ctx ends, and for at most two minutes an address; after that ctx does not matter.
//
// The connection is a [*Conn]. It ends if the adapter is closed.
func Dial(ctx context.Context, adapter *ia.IA, address string, config Config) (net.Conn, error) {
	if err := config.complete(adapter); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	hosts, port, err := resolve(ctx, adapter.Addr(), address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	var first error
	for _, host := range hosts {
		to := netip.AddrPortFrom(host.Unmap(), port)
		c, err := dial(ctx, adapter, to, config)
		if err == nil {
			return c, nil
		}
		err = &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(to), Err: err}
		if ctx.Err() != nil {
			return nil, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// resolve returns at least one host, of a family that local can reach.
func resolve(ctx context.Context, local netip.Addr, address string) ([]netip.Addr, uint16, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, 0, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, 0, err
	}
	if literal, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{literal}, uint16(port), nil // the resolver would drop its zone
	}
	family := "ip6"
	if local.IsUnspecified() {
		family = "ip"
	} else if local.Is4() {
		family = "ip4"
	}
	hosts, err := net.DefaultResolver.LookupNetIP(ctx, family, host)
	return hosts, uint16(port), err
}

func dial(ctx context.Context, adapter *ia.IA, to netip.AddrPort, config Config) (_ *Conn, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l, err := newLink(adapter, config.Window)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	err = l.endpoint.Connect(to.Addr(), dat.Qualifier(to.Port()), ep.ConnectOptions{PrivateData: l.hello(), Transport: config.Transport})
	if err != nil {
		return nil, err
	}
	var event dat.Event
	for event.Number != dat.Established {
		if event, err = l.events.Wait(ctx); err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
		if event.Number.Final() {
			return nil, finalError(&event)
		}
	}
	peer, err := parseHello(event.PrivateData)
	if err != nil {
		return nil, err
	}
	if peer.version != version {
		return nil, protocolError("the peer chose version %d, when offered %d", peer.version, version)
	}
	ends, err := l.endpoint.Query()
	if err != nil {
		return nil, err
	}
	return start(l, peer, ends.Local, ends.Remote, config, true), nil
}
