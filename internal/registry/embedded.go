package registry

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/udapl/udapl/internal/device"
)

// embedded is a kind of device that runs in the process. It is called NAME, on
// every local address, or NAME:ADDRESS.
type embedded struct {
	name    string
	summary string // what the tools print about it
	// reserved lets the name hide a dat.conf entry, an interface or a device. A
	// new kind must not, since that would change what an existing name opens.
	reserved bool
	// needsAddr refuses the bare name. The kind is listed once for each local address.
	needsAddr bool
	// check, if set, says why the device could not be opened on an address.
	check func(netip.Addr) error
	// openAt gets an invalid address for the bare name.
	openAt func(netip.Addr, Settings) (device.Device, error)
}

// Summary describes the embedded device that has a name, in a few words. It
// returns "" if there is none.
func Summary(deviceName string) string {
	for _, k := range kinds {
		e, isEmbedded := k.(embedded)
		if isEmbedded && e.name == deviceName {
			return e.summary
		}
	}
	return ""
}

func (e embedded) reserves(name string) bool {
	prefix, _, _ := strings.Cut(name, ":")
	return e.reserved && prefix == e.name
}

func (e embedded) match(_ *search, name string) (Target, error) {
	prefix, addrText, hasAddr := strings.Cut(name, ":")
	if prefix != e.name {
		return Target{}, errNoMatch
	}
	target := Target{Name: name, Device: e.name, kind: e}
	if !hasAddr && !e.needsAddr {
		return target, nil
	}
	addr, err := parseAddr(addrText)
	if err != nil {
		return target, fmt.Errorf("%.60q: want an IP address after the colon, as in %s:127.0.0.1", name, e.name)
	}
	target.Addr = addr
	return target, nil
}

func (e embedded) list(s *search) []Adapter {
	if !e.needsAddr {
		return []Adapter{e.listed(e.nameForEveryAddr(s), netip.Addr{})}
	}
	var adapters []Adapter
	for _, addr := range s.localAddrs() {
		adapters = append(adapters, e.listed(e.name+":"+addr.String(), addr))
	}
	return adapters
}

func (e embedded) listed(name string, addr netip.Addr) Adapter {
	adapter := Adapter{Target: Target{Name: name, Device: e.name, Addr: addr, kind: e}}
	if e.check != nil {
		adapter.Err = e.check(addr)
	}
	return adapter
}

// nameForEveryAddr returns the bare name, or a longer one if that means something else.
func (e embedded) nameForEveryAddr(s *search) string {
	target, err := s.resolve(e.name)
	if err != nil || !target.Embedded() || target.Device != e.name || target.Addr.IsValid() {
		return e.name + ":" + netip.IPv4Unspecified().String()
	}
	return e.name
}

func (e embedded) open(addr netip.Addr, settings Settings) (device.Device, error) {
	return e.openAt(addr, settings)
}
