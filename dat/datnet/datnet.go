// Package datnet is a socket over RDMA: a [net.Conn] on any adapter of package ia.
//
// [Dial] and [Listen] work as those of package net do, so net/http, gRPC, crypto/tls
// and whatever else takes a net.Conn run on them unchanged. Both ends must use this
// package. It neither authenticates nor encrypts: put TLS on top for that.
//
// A connection has no goroutine, and borrows memory from its adapter's pool while it
// has traffic. A writer blocks when it is far enough ahead of its reader: by at most
// [Config.Window], and at least half of that.
//
// Errors are [*net.OpError], and errors.Is finds in them what it would for TCP:
// [os.ErrDeadlineExceeded], [net.ErrClosed], and syscall.ECONNREFUSED, ECONNRESET
// and EPIPE. The DAT cause is there too. Addresses are [*net.TCPAddr], since the
// RDMA connection manager uses IP addresses and TCP's kind of port.
package datnet

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/stream"
)

const (
	service       engine.Service = "datnet"
	defaultWindow                = 1 << 20
)

var dialect = stream.Dialect{Name: "datnet", Magic: "DATN", Version: 2, MinLimit: stream.MinWindow, MaxLimit: stream.MaxWindow}

// Config holds the settings of connections. The zero value works.
type Config struct {
	// Window is the most bytes that may be written and not yet read, in each
	// direction: from 4 KiB to 1 GiB, and 1 MiB by default. Room comes back half a
	// window at a time, so count on only half. The smaller of the two ends' values
	// applies. It is a limit: memory is taken only as the traffic needs it.
	Window int
	// CloseTimeout is how long [Conn.Close] waits for the peer; 10 seconds by default.
	CloseTimeout time.Duration
	// Transport is as for an endpoint, except that Keepalive is 15 seconds by
	// default, as in package net, and is off if negative. TolerateStalls is always on.
	Transport dat.TransportOptions
	// Backlog is how many connections a listener makes ahead of Accept: up to 65,536,
	// and 4,096 by default. Further dials wait.
	Backlog int
}

// settings is a Config that has been checked, with its defaults filled in.
type settings struct {
	engine.Settings
	window int
}

func (c Config) complete() (settings, error) {
	window := cmp.Or(c.Window, defaultWindow)
	if window < stream.MinWindow || window > stream.MaxWindow {
		return settings{}, fmt.Errorf("%w: Window is %d; use %d to %d", dat.ErrInvalidParameter, window, stream.MinWindow, stream.MaxWindow)
	}
	common, err := engine.Settings{Backlog: c.Backlog, CloseTimeout: c.CloseTimeout, Transport: c.Transport}.Complete()
	return settings{common, window}, err
}

// version2 is a stream whose hello gives the window.
type version2 struct{ *stream.Stream }

func (v version2) TakeHello(data []byte) error {
	err := v.Stream.TakeHello(data)
	if err == nil {
		v.NarrowWindow(v.Peer.Limit)
	}
	return err
}

// openVersion2 returns an unconnected connection with its receives posted.
func openVersion2(ctx context.Context, e *engine.Engine, window int) (*engine.Conn, error) {
	var s *stream.Stream
	conn, err := e.NewConn(e.Zone, stream.EndpointConfig(), func(conn *engine.Conn) engine.Protocol {
		s = stream.New(conn, &dialect, window, window)
		return version2{s}
	})
	if err != nil {
		return nil, err
	}
	return conn, s.Prepare(ctx)
}
