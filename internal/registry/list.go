package registry

import (
	"net/netip"

	"github.com/udapl/udapl/internal/device/verbs"
)

// Adapter is a name that [Resolve] knows.
type Adapter struct {
	Name string
	// Device and Addr are set as far as they were found.
	Device string
	Addr   netip.Addr
	// Err says why the adapter is unusable.
	Err error
}

// Listing is everything that has a name.
type Listing struct {
	// Adapters holds the names of dat.conf in their order, the devices, and "soft".
	Adapters  []Adapter
	Malformed []Problem
	// NoDevices says why there is no RDMA device at all.
	NoDevices error
}

// List lists the adapters. Its error says why dat.conf could not be read, and the
// rest of the listing is valid even then.
func List() (Listing, error) { return thisHost.list() }

func (h *host) list() (Listing, error) {
	c := h.load()
	ports, noDevices := h.ports()
	adapters := append(h.hardware(c, ports), Adapter{Name: nameSoft, Device: nameSoft})
	return Listing{Adapters: adapters, Malformed: c.problems, NoDevices: noDevices}, c.err
}

func (h *host) hardware(c conf, ports []verbs.Port) []Adapter {
	var adapters []Adapter
	for _, e := range c.entries {
		port, err := h.entryPort(e)
		adapters = append(adapters, Adapter{Name: e.name, Device: port.Device, Addr: port.Addr, Err: err})
	}
	portsOf := map[string]int{}
	for _, port := range ports {
		portsOf[port.Device]++
	}
	for _, port := range ports {
		name := port.Device
		if portsOf[name] > 1 {
			name = portName(port)
		}
		adapters = append(adapters, Adapter{Name: name, Device: port.Device, Addr: port.Addr, Err: port.Err})
	}
	return adapters
}
