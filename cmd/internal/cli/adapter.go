package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// DefaultAdapter is the adapter of a tool that was given none.
const DefaultAdapter = "auto"

// OpenAdapter opens the adapter called name, or the default if that is empty.
// Print [DescribeAdapter] after it: a tool always says which it got.
func OpenAdapter(name string) (*ia.IA, error) {
	adapter, err := ia.Open(cmp.Or(name, DefaultAdapter), ia.Config{})
	if errors.Is(err, dat.ErrProviderNotFound) {
		return nil, fmt.Errorf("%w (dtest --list shows the adapters)", err)
	}
	return adapter, err
}

// IsSoft reports whether adapter is the embedded device.
func IsSoft(adapter *ia.IA) bool { return adapter.Attributes().Device == "soft" }

// DescribeAdapter returns the line that says which adapter is in use.
func DescribeAdapter(adapter *ia.IA) string {
	attr := adapter.Attributes()
	device, where := fmt.Sprintf("%v device %s", attr.Transport, attr.Device), attr.Addr.String()
	if IsSoft(adapter) {
		device = "embedded iWARP over TCP"
	}
	if attr.Addr.IsUnspecified() {
		where = "every local address"
	}
	return Safe(fmt.Sprintf("Adapter %s: %s, on %s", attr.Name, device, where))
}
