// Package registry turns an adapter's name into a device and an address. It
// reads dat.conf afresh on every call, and keeps no state.
package registry

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/udapl/udapl/internal/device/verbs"
)

const (
	nameSoft = "soft"
	nameAuto = "auto"
)

// ErrUnknown means that nothing has the name.
var ErrUnknown = errors.New("no such adapter")

// Target is what a name stands for.
type Target struct {
	// Name is the name to report: for "auto", the one that was chosen.
	Name string
	// Soft chooses the embedded device, and not verbs.
	Soft bool
	// Addr is the local address. It is invalid for plain "soft".
	Addr netip.Addr
}

// Resolve finds the adapter called name, which is "soft", "soft:ADDRESS", "auto",
// or else, in this order, a dat.conf name, a network interface, or a device with
// an optional ":PORT". Only "auto" falls back to the embedded device.
//
// An error that does not wrap [ErrUnknown] says why a known adapter is unusable.
func Resolve(name string) (Target, error) { return thisHost.resolve(name) }

func isBuiltIn(name string) bool {
	return name == nameSoft || name == nameAuto || strings.HasPrefix(name, nameSoft+":")
}

func (h *host) resolve(name string) (Target, error) {
	name = plain(name)
	switch {
	case name == nameAuto:
		return h.auto(), nil
	case name == nameSoft:
		return Target{Name: name, Soft: true}, nil
	case isBuiltIn(name):
		addr, err := parseAddr(strings.TrimPrefix(name, nameSoft+":"))
		if err != nil {
			return Target{}, fmt.Errorf("%.60q: want an IP address after the colon, as in soft:127.0.0.1", name)
		}
		return Target{Name: name, Soft: true, Addr: addr}, nil
	}
	port, err := h.find(name)
	if err != nil {
		return Target{}, err
	}
	return Target{Name: name, Addr: port.Addr}, nil
}

func (h *host) find(name string) (verbs.Port, error) {
	if name == "" || len(name) > maxName {
		return verbs.Port{}, fmt.Errorf("%w: a name has 1 to %d bytes, and %q picks one for you", ErrUnknown, maxName, nameAuto)
	}
	c := h.load()
	for _, e := range c.entries {
		if e.name == name {
			port, err := h.entryPort(e)
			return port, unusable(fmt.Sprintf("%q (%s:%d)", name, c.file, e.line), err)
		}
	}
	if port, err := h.interfacePort(name); !errors.Is(err, verbs.ErrNoInterface) {
		return port, unusable(fmt.Sprintf("interface %q", name), err)
	}
	ports, noDevices := h.ports()
	if port, found := devicePort(ports, name); found {
		return port, unusable(fmt.Sprintf("device %q", name), port.Err)
	}
	for _, problem := range c.problems {
		if problem.name == name {
			return verbs.Port{}, unusable(strconv.Quote(name), problem)
		}
	}
	return verbs.Port{}, unknown(name, c, noDevices)
}

func unusable(what string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%s is unusable: %w", what, cause)
}

func unknown(name string, c conf, noDevices error) error {
	text := "it is no network interface or RDMA device, and "
	switch {
	case c.err != nil:
		text += "dat.conf cannot be read: " + c.err.Error()
	case c.file == "":
		text += "there is no dat.conf"
	default:
		text += "is not in " + c.file
	}
	for _, e := range append(c.entries, entry{name: nameSoft}, entry{name: nameAuto}) {
		if strings.EqualFold(e.name, strings.TrimSpace(name)) {
			return fmt.Errorf("%w %q: %s; did you mean %q?", ErrUnknown, name, text, e.name)
		}
	}
	if noDevices != nil {
		text += "; " + noDevices.Error()
	}
	return fmt.Errorf("%w %q: %s", ErrUnknown, name, text)
}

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

func portName(p verbs.Port) string { return p.Device + ":" + strconv.Itoa(p.Number) }

// auto prefers a dat.conf name, which a C program can open too.
func (h *host) auto() Target {
	if ports, _ := h.ports(); len(ports) > 0 {
		for _, a := range h.hardware(h.load(), ports) {
			if a.Err == nil {
				return Target{Name: a.Name, Addr: a.Addr}
			}
		}
	}
	return Target{Name: nameSoft, Soft: true}
}
