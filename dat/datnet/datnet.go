// Package datnet is a socket over RDMA: a [net.Conn] on any adapter of package ia.
//
// [Dial] and [Listen] work as those of package net do, so net/http, crypto/tls and
// whatever else takes a net.Conn run on them unchanged. Both ends must use this
// package. It neither authenticates nor encrypts: put TLS on top for that.
//
// Each connection registers two buffers of [Config.Window] bytes, and has one
// goroutine, until it ends. A writer blocks when it is far enough ahead of its
// reader: by at most a window, and at least half of one.
//
// Errors are [*net.OpError], and errors.Is finds in them what it would for TCP:
// [os.ErrDeadlineExceeded], [net.ErrClosed], and syscall.ECONNREFUSED, ECONNRESET
// and EPIPE. The DAT cause is there too. Addresses are [*net.TCPAddr], since the
// RDMA connection manager uses IP addresses and TCP's kind of port.
package datnet

import (
	"cmp"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

const (
	defaultWindow        = 1 << 20
	minWindow, maxWindow = 4 << 10, 1 << 30
	defaultCloseTimeout  = 10 * time.Second
	defaultKeepalive     = 15 * time.Second
)

// Config holds the settings of connections. The zero value works.
type Config struct {
	// Window is the most bytes that may be written and not yet read, in each
	// direction: from 4 KiB to 1 GiB, and 1 MiB by default. Room comes back half a
	// window at a time, so count on only half. The smaller of the two ends' values
	// applies. On a real adapter, twice this much counts against the locked-memory
	// limit.
	Window int
	// CloseTimeout is how long [Conn.Close] waits for the peer; 10 seconds by default.
	CloseTimeout time.Duration
	// Transport is as for an endpoint, except that Keepalive is 15 seconds by
	// default, as in package net, and is off if negative.
	Transport dat.TransportOptions
}

// complete checks the arguments of Dial and Listen, and fills in the defaults.
func (c *Config) complete(adapter *ia.IA) error {
	c.Window = cmp.Or(c.Window, defaultWindow)
	c.CloseTimeout = cmp.Or(c.CloseTimeout, defaultCloseTimeout)
	c.Transport.Keepalive = max(cmp.Or(c.Transport.Keepalive, defaultKeepalive), 0)
	switch {
	case adapter == nil:
		return fmt.Errorf("%w: the adapter is nil; open one with ia.Open", dat.ErrInvalidHandle)
	case c.Window < minWindow || c.Window > maxWindow:
		return fmt.Errorf("%w: Window is %d; use %d to %d", dat.ErrInvalidParameter, c.Window, minWindow, maxWindow)
	case c.CloseTimeout < 0:
		return fmt.Errorf("%w: CloseTimeout is %v; use a positive time", dat.ErrInvalidParameter, c.CloseTimeout)
	}
	return nil
}
