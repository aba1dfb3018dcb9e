package workload

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
)

// The first byte of each of ConnStream's writes says whether to answer it.
const (
	quiet  = 0
	answer = 1
)

// A network makes connections: TCP's, or datnet's.
type network interface {
	listen() (net.Listener, error)
	dial(ctx context.Context, address string) (net.Conn, error)
	io.Closer
}

func (s Spec) network() (network, error) {
	if !s.Datnet {
		return tcp{}, nil
	}
	adapter, err := s.openAdapter()
	return overDAT{adapter, datnet.Config{Window: s.Window}}, err
}

type tcp struct{}

func (tcp) Close() error { return nil }

func (tcp) listen() (net.Listener, error) {
	return net.Listen("tcp", netip.AddrPortFrom(loopback, 0).String())
}

func (tcp) dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

type overDAT struct {
	*ia.IA
	config datnet.Config
}

func (n overDAT) listen() (net.Listener, error) { return datnet.Listen(n.IA, 0, n.config) }

func (n overDAT) dial(ctx context.Context, address string) (net.Conn, error) {
	return datnet.Dial(ctx, n.IA, address, n.config)
}

func (s Spec) serveConn(ready func(uint16)) (Sample, error) {
	network, err := s.network()
	if err != nil {
		return nil, err
	}
	defer network.Close()
	listener, err := network.listen()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	ready(netip.MustParseAddrPort(listener.Addr().String()).Port())
	conn, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for buf := touched(s.Size); ; {
		_, err := io.ReadFull(conn, buf)
		switch {
		case errors.Is(err, io.EOF):
			return Sample{}, nil
		case err != nil:
		case s.Kind == ConnPingPong:
			_, err = conn.Write(buf)
		case buf[0] == answer:
			_, err = conn.Write(buf[:1])
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s Spec) driveConn(ctx context.Context, port uint16) (Sample, error) {
	network, err := s.network()
	if err != nil {
		return nil, err
	}
	defer network.Close()
	conn, err := network.dial(ctx, netip.AddrPortFrom(loopback, port).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	buf := touched(s.Size)
	exchange := func(reply []byte) error {
		if _, err := conn.Write(buf); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, reply)
		return err
	}
	if s.Kind == ConnPingPong {
		return s.timed(repeat(func() error { return exchange(buf) }), nil)
	}
	writes := repeat(func() error { return exchange(nil) })
	return s.timed(func(deadline time.Time) (int, error) {
		buf[0] = quiet
		operations, err := writes(deadline)
		if err != nil {
			return 0, err
		}
		buf[0] = answer
		return operations + 1, exchange(buf[:1])
	}, nil)
}
