// Package verbs is the device that rdma-core drives. It loads libibverbs and
// librdmacm at run time, so a program builds and starts without them.
package verbs

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/udapl/udapl/internal/device"
)

// Config chooses a port of an RDMA device.
type Config struct {
	// Addr is a local address, with its zone if link-local. The device and the
	// port are found from it.
	Addr netip.Addr
	// Logger may be nil.
	Logger *slog.Logger
}

// Port is one port of an RDMA device.
type Port struct {
	Device    string
	Number    int
	Transport device.Transport
	Interface string
	// Addr is the port's preferred address.
	Addr netip.Addr
	// Err says why the port is unusable.
	Err error
}

// ErrNoInterface means that no network interface or alias has the name.
var ErrNoInterface = errors.New("no such network interface")

// Open opens the port that serves config.Addr.
func Open(config Config) (device.Device, error) { return open(config) }

// Probe reports what [Open] would find, or why it would fail, and leaves
// nothing open.
func Probe(addr netip.Addr) (Port, error) { return probe(addr) }

// Ports lists every port of every RDMA device. The error says why there are
// none at all.
func Ports() ([]Port, error) { return ports() }

// InterfaceAddr returns the preferred address of a network interface, or of an
// alias such as "ib0:1". It wraps [ErrNoInterface] if there is neither.
func InterfaceAddr(name string) (netip.Addr, error) { return interfaceAddr(name) }

// diagnosis is a message that names a cause and its fix, over an error for
// programs to test.
type diagnosis struct {
	text  string
	cause error
}

func diagnose(cause error, format string, args ...any) error {
	return &diagnosis{fmt.Sprintf(format, args...), cause}
}

func (d *diagnosis) Error() string { return d.text }
func (d *diagnosis) Unwrap() error { return d.cause }
