package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/registry"
)

// DefaultAdapter is the adapter of a tool that was given none.
const DefaultAdapter = "auto"

// AdapterHelp describes the flag that names an adapter.
const AdapterHelp = "a name from dtest --list, an interface, an IP address, or auto (the default)"

// OpenAdapter opens the adapter called name, or the default if that is empty.
// Print [DescribeAdapter] after it: a tool always says which it got.
func OpenAdapter(name string, observer Observer) (*ia.IA, error) {
	adapter, err := ia.Open(cmp.Or(name, DefaultAdapter), ia.Config{Logger: observer.logger()})
	if errors.Is(err, dat.ErrProviderNotFound) {
		return nil, fmt.Errorf("%w (dtest --list shows the adapters)", err)
	}
	return adapter, err
}

// OnLoopback returns the name of an embedded device on the loopback address.
func OnLoopback(device string) string { return device + ":127.0.0.1" }

// IsEmbedded reports whether adapter's device runs in the process.
func IsEmbedded(adapter *ia.IA) bool { return adapter.Attributes().Library == "" }

// DescribeAdapter returns the line that says which adapter is in use.
func DescribeAdapter(adapter *ia.IA) string {
	attr := adapter.Attributes()
	device := fmt.Sprintf("%v device %s", attr.Transport, attr.Device)
	if IsEmbedded(adapter) {
		device = registry.Summary(attr.Device)
	}
	return Safe(fmt.Sprintf("Adapter %s: %s, on %s", attr.Name, device, DescribeAddr(attr.Addr)))
}

// DescribeAddr words an adapter's address.
func DescribeAddr(addr netip.Addr) string {
	if !addr.IsValid() || addr.IsUnspecified() {
		return "every local address"
	}
	return addr.String()
}
