package registry

import (
	"log/slog"
	"net/netip"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/roce"
	"github.com/udapl/udapl/internal/device/soft"
	"github.com/udapl/udapl/internal/device/verbs"
)

// kinds has a row for each kind of device. Names are matched and listed in this
// order, except that a reserved name is matched before anything else.
var kinds = []kind{
	hardware{},
	embedded{name: "shm", summary: "embedded iWARP, over shared memory to local peers", openAt: openSharedMemory},
	embedded{name: "roce", summary: "embedded RoCEv2 over UDP", needsAddr: true, check: roce.Check, openAt: openRoCE},
	embedded{name: nameSoft, summary: "embedded iWARP over TCP", reserved: true, openAt: openSoft},
}

// kind is a kind of device.
type kind interface {
	// reserves reports whether name is this kind's, whatever else has that name.
	reserves(name string) bool
	// match finds the adapter called name. It returns errNoMatch if this kind has
	// no such name, and any other error for an adapter that is unusable.
	match(s *search, name string) (Target, error)
	list(s *search) []Adapter
	open(addr netip.Addr, settings Settings) (device.Device, error)
}

// Settings is what a device is opened with. Each kind takes the part that it needs.
type Settings struct {
	Logger *slog.Logger
	Soft   soft.Settings
}

func (hardware) open(addr netip.Addr, settings Settings) (device.Device, error) {
	return verbs.Open(verbs.Config{Addr: addr, Logger: settings.Logger})
}

func openSoft(addr netip.Addr, settings Settings) (device.Device, error) {
	return soft.Open(soft.Config{Addr: addr, Logger: settings.Logger, Settings: settings.Soft})
}

func openSharedMemory(addr netip.Addr, settings Settings) (device.Device, error) {
	return soft.Open(soft.Config{Addr: addr, Logger: settings.Logger, Settings: settings.Soft, SharedMemory: true})
}

func openRoCE(addr netip.Addr, settings Settings) (device.Device, error) {
	return roce.Open(roce.Config{Addr: addr, Logger: settings.Logger})
}
