package workload

import (
	"context"
	"errors"
	"io"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
)

// serveDatmsg exposes memory, and serves one connection until its client closes.
func (s Spec) serveDatmsg(ctx context.Context, ready func(uint16), memory []byte, serve func(*datmsg.Conn, dat.Remote) error) (Sample, error) {
	adapter, err := s.openAdapter()
	if err != nil {
		return nil, err
	}
	defer adapter.Close()
	region, err := datmsg.Expose(adapter, memory, dat.RemoteRead)
	if err != nil {
		return nil, err
	}
	listener, err := datmsg.Listen(adapter, 0, datmsg.Config{})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	ready(portOf(listener.Addr()))
	conn, err := listener.Accept(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := serve(conn, region.Remote()); !errors.Is(err, io.EOF) {
		return nil, err
	}
	return Sample{}, nil
}

func (s Spec) driveDatmsg(ctx context.Context, port uint16, drive func(*datmsg.Conn) (Sample, error)) (Sample, error) {
	adapter, err := s.openAdapter()
	if err != nil {
		return nil, err
	}
	defer adapter.Close()
	conn, err := datmsg.Dial(ctx, adapter, loopbackAt(port), datmsg.Config{})
	if err != nil {
		return nil, err
	}
	sample, err := drive(conn)
	return sample, errors.Join(err, conn.Close())
}

func (s Spec) serveMessages(ctx context.Context, ready func(uint16)) (Sample, error) {
	return s.serveDatmsg(ctx, ready, touched(s.Size), func(conn *datmsg.Conn, remote dat.Remote) (err error) {
		for message := remote.Encode(); err == nil; {
			err = conn.Send(ctx, message)
			if err == nil {
				message, err = conn.Recv(ctx, message)
			}
		}
		return err
	})
}

func (s Spec) driveMessages(ctx context.Context, port uint16) (Sample, error) {
	return s.driveDatmsg(ctx, port, func(conn *datmsg.Conn) (Sample, error) {
		greeting, err := conn.Recv(ctx, nil)
		if err != nil {
			return nil, err
		}
		remote, err := dat.ParseRemote(greeting)
		if err != nil {
			return nil, err
		}
		buf := touched(s.Size)
		return s.timed(repeat(func() error {
			if err := conn.Send(ctx, buf); err != nil {
				return err
			}
			if _, err := conn.Recv(ctx, buf); err != nil {
				return err
			}
			return conn.Read(ctx, buf, remote)
		}), nil)
	})
}
