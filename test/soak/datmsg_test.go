//go:build linux

package soak

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
	"github.com/udapl/udapl/internal/testenv"
)

// The workload "datmsg" has the server expose memory and echo messages. The client
// sends ahead of its receives while it reads and overwrites the memory, and gives up
// some reads half way. The server checks the memory when the client has closed.
func init() { workloads["datmsg"] = workload{serveMessages, visitMessages} }

func messageConfig(h *host) datmsg.Config {
	return datmsg.Config{CloseTimeout: testenv.Patience, Transport: h.transport}
}

func planMessages(client hello) (exposed int, sizes []int) {
	random := client.random(streamPlan)
	for range random.IntN(40) {
		sizes = append(sizes, anySize(random, maxLent)-1)
	}
	return anySize(random, maxLent), sizes
}

func visitMessages(ctx context.Context, v visit) error {
	conn, err := dialVisit(ctx, v, func(ctx context.Context) (*datmsg.Conn, error) {
		return datmsg.Dial(ctx, v.IA, v.server.String(), messageConfig(v.host))
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Send(ctx, v.encode()); err != nil {
		return unlessBroken(err)
	}
	offer, err := conn.Recv(ctx, nil)
	if err != nil {
		return unlessBroken(err)
	}
	remote, err := dat.ParseRemote(offer)
	if err != nil {
		return err
	}
	_, sizes := planMessages(v.hello)
	sent, used := make(chan error), make(chan error)
	go func() { sent <- sendMessages(ctx, conn, v.hello, sizes) }()
	go func() { used <- useMemory(ctx, conn, v.hello, remote) }()
	return firstFault(receiveEchoes(ctx, conn, v.hello, sizes), <-sent, <-used, conn.Close())
}

func sendMessages(ctx context.Context, conn *datmsg.Conn, client hello, sizes []int) error {
	for n, size := range sizes {
		message := make([]byte, size)
		client.fill(message, firstMessageStream+n)
		if err := conn.Send(ctx, message); err != nil {
			return err
		}
	}
	return nil
}

func receiveEchoes(ctx context.Context, conn *datmsg.Conn, client hello, sizes []int) (err error) {
	timing := client.random(streamTiming)
	var message []byte
	for n, size := range sizes {
		if timing.IntN(4) == 0 {
			dawdle(timing)
		}
		message, err = conn.Recv(ctx, message)
		if err != nil {
			return err
		}
		if len(message) != size {
			return errors.New("an echo has the wrong length")
		}
		if err := client.verify(message, firstMessageStream+n); err != nil {
			return err
		}
	}
	return nil
}

func useMemory(ctx context.Context, conn *datmsg.Conn, client hello, remote dat.Remote) error {
	data := make([]byte, remote.Length)
	brief, cancel := context.WithTimeout(ctx, time.Duration(client.random(streamTiming).IntN(300))*time.Microsecond)
	defer cancel()
	if err := conn.Read(brief, data, remote); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := conn.Read(ctx, data, remote); err != nil {
		return err
	}
	if err := client.verify(data, streamRead); err != nil {
		return err
	}
	client.fill(data, streamWritten)
	return conn.Write(ctx, data, remote)
}

func serveMessages(h *host) (port uint16, stop func() error, err error) {
	listener, err := datmsg.Listen(h.IA, 0, messageConfig(h))
	if err != nil {
		return 0, nil, err
	}
	listening, stopListening := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		conn, err := listener.Accept(context.Background())
		for ; err == nil; conn, err = listener.Accept(context.Background()) {
			accepted := conn
			running.Go(func() { serveMessenger(listening, h, accepted) })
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

func serveMessenger(listening context.Context, h *host, conn *datmsg.Conn) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	data, err := conn.Recv(listening, nil)
	if errors.Is(err, context.Canceled) {
		return // the client was killed as it dialled
	}
	if err != nil {
		h.judge("datmsg", stranger, unlessBroken(err))
		return
	}
	client, err := parseHello(data)
	if err == nil {
		err = lendAndEcho(ctx, h, conn, client)
	}
	h.judge("datmsg", client, unlessBroken(err))
}

func lendAndEcho(ctx context.Context, h *host, conn *datmsg.Conn, client hello) error {
	exposed, sizes := planMessages(client)
	memory := make([]byte, exposed)
	client.fill(memory, streamRead)
	region, err := datmsg.Expose(h.IA, memory, dat.RemoteRead|dat.RemoteWrite)
	if err != nil {
		return err
	}
	defer region.Close()
	message := region.Remote().Encode()
	for range sizes {
		if err := conn.Send(ctx, message); err != nil {
			return err
		}
		message, err = conn.Recv(ctx, message)
		if err != nil {
			return err
		}
	}
	if err := conn.Send(ctx, message); err != nil {
		return err
	}
	if err := expectEnd(conn.Recv(ctx, nil)); err != nil {
		return err
	}
	return client.verify(memory, streamWritten)
}
