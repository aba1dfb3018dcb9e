package engine

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// Network is the Net of every net.OpError.
const Network = "dat"

// Dial resolves address, "host:port", and calls connect with each of the host's
// addresses until one works. The network is "ip", "ip4" or "ip6". An error is a
// *net.OpError.
func Dial(ctx context.Context, adapter *ia.IA, service Service, network, address string,
	connect func(*Engine, netip.AddrPort) (*Conn, error),
) (*Conn, error) {
	e, err := Acquire(adapter, service)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: Network, Err: err}
	}
	defer e.Release()
	hosts, port, err := resolve(ctx, adapter.Addr(), network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: Network, Err: err}
	}
	var first error
	for _, host := range hosts {
		to := netip.AddrPortFrom(host, port)
		c, err := connect(e, to)
		if err == nil {
			return c, nil
		}
		err = &net.OpError{Op: "dial", Net: Network, Addr: net.TCPAddrFromAddrPort(to), Err: WithErrno(err)}
		if ctx.Err() != nil {
			return nil, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// resolve returns at least one host.
func resolve(ctx context.Context, local netip.Addr, network, address string) ([]netip.Addr, uint16, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, 0, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, 0, err
	}
	hosts, err := lookUp(ctx, local, host)
	if err != nil {
		return nil, 0, err
	}
	for i := range hosts {
		hosts[i] = hosts[i].Unmap()
	}
	hosts = slices.DeleteFunc(hosts, func(a netip.Addr) bool {
		return network == "ip4" && !a.Is4() || network == "ip6" && !a.Is6()
	})
	if len(hosts) == 0 {
		return nil, 0, &net.AddrError{Err: "no suitable address found", Addr: host}
	}
	return hosts, uint16(port), nil
}

// lookUp returns a host's addresses, of a family that local can reach.
func lookUp(ctx context.Context, local netip.Addr, host string) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(host)
	thisMachine := host == "" || literal.Unmap().IsUnspecified()
	switch {
	case thisMachine && local.IsUnspecified():
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	case thisMachine:
		return []netip.Addr{local}, nil
	case err == nil:
		return []netip.Addr{literal}, nil // the resolver would drop its zone
	case local.IsUnspecified():
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	case local.Is4():
		return net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip6", host)
}

// Connect blocks until the connection is established, and aborts it if it is not.
// It takes the lock.
func (c *Conn) Connect(ctx context.Context, to netip.AddrPort, transport dat.TransportOptions) error {
	c.Lock()
	err := c.connect(ctx, to, transport)
	c.Unlock()
	if err != nil {
		c.Abort()
	}
	return err
}

func (c *Conn) connect(ctx context.Context, to netip.AddrPort, transport dat.TransportOptions) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.Dialled = true
	options := ep.ConnectOptions{PrivateData: c.Protocol.Hello(), Transport: transport}
	if err := c.Endpoint.Connect(to.Addr(), dat.Qualifier(to.Port()), options); err != nil {
		return err
	}
	for !c.Established {
		if err := cmp.Or(ctx.Err(), c.Err); err != nil {
			return err
		}
		c.Wait(ctx, &c.Writable)
	}
	return nil
}
