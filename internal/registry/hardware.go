package registry

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/udapl/udapl/internal/device/verbs"
)

// hardware is the kind of device that the kernel drives. It is called by a network
// interface, an IP address, or a device with an optional ":PORT".
type hardware struct{}

func (hardware) reserves(string) bool { return false }

func (hardware) match(s *search, name string) (Target, error) {
	port, err := s.interfacePort(name)
	if !errors.Is(err, verbs.ErrNoInterface) {
		return portTarget(name, port), unusable(fmt.Sprintf("interface %q", name), err)
	}
	if addr, err := parseAddr(name); err == nil {
		port, err := s.portAt(addr)
		return portTarget(name, port), unusable(fmt.Sprintf("address %q", name), err)
	}
	// NAME:ADDRESS is an embedded device's form, even if a device has that name too.
	_, suffix, _ := strings.Cut(name, ":")
	if _, err := parseAddr(suffix); err == nil {
		return Target{}, errNoMatch
	}
	ports, _ := s.ports()
	port, found := devicePort(ports, name)
	if !found {
		return Target{}, errNoMatch
	}
	return portTarget(name, port), unusable(fmt.Sprintf("device %q", name), port.Err)
}

func (hardware) list(s *search) []Adapter {
	ports, _ := s.ports()
	portsOf := map[string]int{}
	for _, port := range ports {
		portsOf[port.Device]++
	}
	var adapters []Adapter
	for _, port := range ports {
		name := port.Device
		if portsOf[name] > 1 {
			name = portName(port)
		}
		adapters = append(adapters, Adapter{Target: portTarget(name, port), Err: port.Err})
	}
	return adapters
}

func portTarget(name string, port verbs.Port) Target {
	return Target{Name: name, Device: port.Device, Addr: port.Addr, kind: hardware{}}
}

func portName(p verbs.Port) string { return p.Device + ":" + strconv.Itoa(p.Number) }

// devicePort finds "DEVICE:PORT", or the first usable port of "DEVICE".
func devicePort(ports []verbs.Port, name string) (port verbs.Port, found bool) {
	device, _, numbered := strings.Cut(name, ":")
	for _, p := range ports {
		switch {
		case p.Device != device:
			continue
		case portName(p) == name, !numbered && p.Err == nil:
			return p, true
		case numbered:
			port.Err = errors.New("the device has no such port")
		case !found:
			port = p
		}
		found = true
	}
	return port, found
}

// localPort finds the port for an interface, an address or a host name, which is
// what C's provider takes. It returns errNoMatch if local is none of them.
func (h *host) localPort(local string) (verbs.Port, error) {
	port, err := h.interfacePort(local)
	if !errors.Is(err, verbs.ErrNoInterface) {
		return port, err
	}
	if addr, err := parseAddr(local); err == nil {
		return h.portAt(addr)
	}
	err = errNoMatch
	for _, addr := range h.hostAddrs(local) {
		port, err = h.portAt(addr.Unmap())
		if err == nil {
			break
		}
	}
	return port, err
}

func (h *host) interfacePort(name string) (verbs.Port, error) {
	addr, err := h.interfaceAddr(name)
	if err != nil {
		return verbs.Port{}, err
	}
	return h.portAt(addr)
}

// portAt returns the port that serves addr, with addr as its address.
func (h *host) portAt(addr netip.Addr) (verbs.Port, error) {
	port, err := h.probe(addr)
	if err == nil {
		err = port.Err
	}
	port.Addr = addr
	return port, err
}
