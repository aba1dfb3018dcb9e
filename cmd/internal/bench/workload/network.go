package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
)

// A Network makes connections: TCP's, a unix socket's, or datnet's.
type Network interface {
	Listen() (listener net.Listener, port uint16, err error)
	Dial(ctx context.Context, port uint16) (net.Conn, error)
	io.Closer
}

// A dialer connects to the workload's server.
type dialer func() (net.Conn, error)

func (s Spec) network() (Network, error) {
	switch {
	case s.Network != nil:
		return s.Network, nil
	case s.Datnet:
		adapter, err := s.openAdapter()
		return overDAT{adapter, datnet.Config{Window: s.Window}}, err
	case s.Unix:
		return unixSocket{}, nil
	}
	return tcp{}, nil
}

func (s Spec) serveNetwork(ready func(uint16), serve func(net.Listener) error) (Sample, error) {
	network, err := s.network()
	if err != nil {
		return nil, err
	}
	defer network.Close()
	listener, port, err := network.Listen()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	ready(port)
	if err := serve(listener); !errors.Is(err, io.EOF) && err != nil {
		return nil, err
	}
	return Sample{}, nil
}

func (s Spec) driveNetwork(ctx context.Context, port uint16, drive func(dialer) (Sample, error)) (Sample, error) {
	network, err := s.network()
	if err != nil {
		return nil, err
	}
	defer network.Close()
	return drive(func() (net.Conn, error) { return network.Dial(ctx, port) })
}

func loopbackAt(port uint16) string { return netip.AddrPortFrom(loopback, port).String() }

func portOf(addr net.Addr) uint16 { return addr.(*net.TCPAddr).AddrPort().Port() }

func withPort(listener net.Listener, err error) (net.Listener, uint16, error) {
	if err != nil {
		return nil, 0, err
	}
	return listener, portOf(listener.Addr()), nil
}

type tcp struct{}

func (tcp) Close() error { return nil }

func (tcp) Listen() (net.Listener, uint16, error) { return withPort(net.Listen("tcp", loopbackAt(0))) }

func (tcp) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", loopbackAt(port))
}

// unixSocket has a name in Linux's abstract namespace, and so leaves no file.
type unixSocket struct{}

func unixName(port uint16) string { return fmt.Sprint("@udapl-bench-", port) }

func (unixSocket) Close() error { return nil }

func (unixSocket) Listen() (net.Listener, uint16, error) {
	port := uint16(os.Getpid())
	listener, err := net.Listen("unix", unixName(port))
	return listener, port, err
}

func (unixSocket) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", unixName(port))
}

type overDAT struct {
	*ia.IA
	config datnet.Config
}

func (n overDAT) Listen() (net.Listener, uint16, error) {
	return withPort(datnet.Listen(n.IA, 0, n.config))
}

func (n overDAT) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return datnet.Dial(ctx, n.IA, loopbackAt(port), n.config)
}
