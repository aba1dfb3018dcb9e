// Package roce is a RoCEv2 device that runs in the process, over a UDP socket.
// docs/roce.md has the protocol and its limits.
//
// It joins four parts: emul has the memory and the queues, rc the transport, ibcm the
// connection manager, and udp the socket. All opens of one address share a port, which
// is the socket, its poller and its connection manager.
//
// Locks are taken in this order: the port's input, the connection manager, a queue pair,
// its connection, then any one of the port's table of queue pairs and emul's own.
package roce

import (
	"log/slog"
	"net/netip"
)

// Config holds the device's settings.
type Config struct {
	// Addr is the local address, with its zone if link-local.
	Addr netip.Addr
	// Logger is told of faults. By default nothing is logged.
	Logger *slog.Logger
}
