//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/internal/testenv"
)

// The workload "datnet" sends a stream each way at once, in pieces of any size, with
// readers that may be slow. The client half-closes, and the server closes.
func init() { workloads["datnet"] = workload{serveSockets, visitSocket} }

const maxStream = 2 << 20

// unlessBroken marks the errors that a socket gives when its peer has been killed.
func unlessBroken(err error) error {
	for _, errno := range []syscall.Errno{syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.EHOSTUNREACH} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w: %w", errEnded, err)
		}
	}
	return err
}

// dialVisit runs dial with a context that also ends when the server is killed.
func dialVisit[Conn any](ctx context.Context, v visit, dial func(context.Context) (Conn, error)) (Conn, error) {
	dialling, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.serverAlive, cancel)()
	conn, err := dial(dialling)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = errEnded
	}
	return conn, unlessBroken(err)
}

// stranger stands for a client that has yet to say who it is.
var stranger = hello{mortal: true}

func socketConfig(h *host, window int) datnet.Config {
	return datnet.Config{Window: window, CloseTimeout: testenv.Patience, Transport: h.transport}
}

func visitSocket(ctx context.Context, v visit) error {
	window := 4<<10 + anySize(v.random(streamPlan), 4<<20)
	conn, err := dialVisit(ctx, v, func(ctx context.Context) (net.Conn, error) {
		return datnet.Dial(ctx, v.IA, v.server.String(), socketConfig(v.host, window))
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := conn.Write(v.encode()); err != nil {
		return unlessBroken(err)
	}
	return exchangeStreams(conn, v.hello, streamWritten, streamRead, conn.(*datnet.Conn).CloseWrite)
}

func serveSockets(h *host) (port uint16, stop func() error, err error) {
	listener, err := datnet.Listen(h.IA, 0, socketConfig(h, 0))
	if err != nil {
		return 0, nil, err
	}
	listening, stopListening := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		conn, err := listener.Accept()
		for ; err == nil; conn, err = listener.Accept() {
			accepted := conn
			running.Go(func() { serveSocket(listening, h, accepted) })
		}
		if !errors.Is(err, net.ErrClosed) {
			h.fail(err)
		}
	})
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), func() error {
		defer running.Wait()
		stopListening()
		return listener.Close()
	}, nil
}

// serveSocket does not outwait its listener for a client that was killed as it dialled.
func serveSocket(listening context.Context, h *host, conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testenv.Patience)) // it fails only once closed
	data := make([]byte, helloSize)
	// Not Close, which may linger in that goroutine after this one has returned.
	keep := context.AfterFunc(listening, func() { _ = conn.SetDeadline(time.Now()) })
	_, err := io.ReadFull(conn, data)
	if !keep() {
		return
	}
	if err != nil {
		h.judge("datnet", stranger, unlessBroken(err))
		return
	}
	client, _ := parseHello(data) // whose length is right
	h.judge("datnet", client, exchangeStreams(conn, client, streamRead, streamWritten, func() error { return nil }))
}

// exchangeStreams writes one stream of the plan while it reads the other, and closes.
func exchangeStreams(conn net.Conn, client hello, out, in int, afterWriting func() error) error {
	size := func(stream int) int { return anySize(client.random(streamsPerLap+stream), maxStream) }
	written := make(chan error)
	go func() {
		data := make([]byte, size(out))
		client.fill(data, out)
		err := inPieces(data, client.random(2*streamsPerLap+out), conn.Write)
		if err == nil {
			err = afterWriting()
		}
		written <- err
	}()
	data := make([]byte, size(in))
	err := inPieces(data, client.random(3*streamsPerLap+in), conn.Read)
	if err == nil {
		err = client.verify(data, in)
	}
	if err == nil {
		err = expectEnd(conn.Read(make([]byte, 1)))
	}
	return firstFault(err, <-written, conn.Close())
}

// firstFault prefers an error that no death explains.
func firstFault(errs ...error) (fault error) {
	for _, err := range errs {
		if err = unlessBroken(err); err != nil && (fault == nil || errors.Is(fault, errEnded)) {
			fault = err
		}
	}
	return fault
}

func expectEnd[T any](_ T, err error) error {
	switch {
	case err == nil:
		return errors.New("more came than was sent")
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

func inPieces(data []byte, random *rand.Rand, move func([]byte) (int, error)) error {
	for most := len(data); len(data) > 0; {
		if random.IntN(16) == 0 {
			dawdle(random)
		}
		n, err := move(data[:min(len(data), anySize(random, most))])
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}
