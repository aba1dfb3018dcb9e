package workload

import (
	"errors"
	"io"
	"net"
	"time"
)

// The first byte of each of ConnStream's writes says whether to answer it, and that of
// ConnChurn's whether it is the last.
const (
	quiet  = 0
	answer = 1
	last   = 2
)

func (s Spec) serveConn(listener net.Listener) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	for buf := touched(s.Size); err == nil; {
		_, err = io.ReadFull(conn, buf)
		switch {
		case err != nil:
		case s.Kind == ConnPingPong:
			_, err = conn.Write(buf)
		case buf[0] == answer:
			_, err = conn.Write(buf[:1])
		}
	}
	return err
}

func exchange(conn net.Conn, request, reply []byte) error {
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, reply)
	return err
}

func (s Spec) driveConn(dial dialer) (Sample, error) {
	conn, err := dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	buf := touched(s.Size)
	echo := func() error { return exchange(conn, buf, buf) }
	if s.Singly {
		return s.timedSingly(echo)
	}
	if s.Kind == ConnPingPong {
		return s.timed(repeat(echo), nil)
	}
	writes := repeat(func() error { return exchange(conn, buf, nil) })
	return s.timed(func(deadline time.Time) (int, error) {
		buf[0] = quiet
		operations, err := writes(deadline)
		if err != nil {
			return 0, err
		}
		buf[0] = answer
		return operations + 1, exchange(conn, buf, buf[:1])
	}, nil)
}

// sink takes bytes as a plain io.Writer, which io.Discard is not.
type sink struct{}

func (sink) Write(b []byte) (int, error) { return len(b), nil }

// serveCopies has a connection for the warm-up and one for the timed part.
func serveCopies(listener net.Listener) error {
	for range 2 {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		_, err = io.Copy(sink{}, conn)
		if err := errors.Join(err, conn.Close()); err != nil {
			return err
		}
	}
	return nil
}

// repeater is a plain io.Reader, which gives its bytes again and again until a deadline.
type repeater struct {
	bytes    []byte
	offset   int
	deadline time.Time
}

func (r *repeater) Read(b []byte) (int, error) {
	if r.offset == len(r.bytes) {
		if time.Now().After(r.deadline) {
			return 0, io.EOF
		}
		r.offset = 0
	}
	n := copy(b, r.bytes[r.offset:])
	r.offset += n
	return n, nil
}

func (s Spec) driveCopies(dial dialer) (Sample, error) {
	buf := touched(s.Size)
	return s.timed(func(deadline time.Time) (int, error) {
		conn, err := dial()
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		copied, err := io.Copy(conn, &repeater{bytes: buf, deadline: deadline})
		if err := errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite()); err != nil {
			return 0, err
		}
		_, err = io.ReadAll(conn) // until the server has it all
		return int(copied) / s.Size, err
	}, nil)
}

// serveChurn gives each connection a goroutine, as a server would.
func (s Spec) serveChurn(listener net.Listener) error {
	outcome := make(chan error, 1)
	for {
		conn, err := listener.Accept()
		if err != nil {
			select {
			case err = <-outcome:
			default:
			}
			return err
		}
		go func() {
			done, err := s.echoOnce(conn)
			if done || err != nil {
				outcome <- err
				listener.Close()
			}
		}()
	}
}

func (s Spec) echoOnce(conn net.Conn) (done bool, err error) {
	defer conn.Close()
	buf := make([]byte, s.Size)
	if _, err := io.ReadFull(conn, buf); err != nil {
		return false, err
	}
	done = buf[0] == last
	if err := exchange(conn, buf, buf); !errors.Is(err, io.EOF) {
		return false, errors.Join(errors.New("the client did not close"), err)
	}
	return done, nil
}

func (s Spec) driveChurn(dial dialer) (Sample, error) {
	buf := make([]byte, s.Size)
	visit := func() error {
		conn, err := dial()
		if err != nil {
			return err
		}
		return errors.Join(exchange(conn, buf, buf), conn.Close())
	}
	sample, err := s.timed(repeat(visit), nil)
	buf[0] = last
	return sample, errors.Join(err, visit())
}
