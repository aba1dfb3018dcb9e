package workload

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

// The first byte of each of ConnStream's writes says whether to answer it.
const (
	quiet  = 0
	answer = 1
)

func (s Spec) serveConn(ready func(uint16)) (Sample, error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(loopback, 0).String())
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
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(loopback, port).String())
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
