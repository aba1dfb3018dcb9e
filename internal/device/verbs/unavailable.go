//go:build !linux || !cgo

package verbs

import (
	"errors"
	"net/netip"
	"runtime"

	"github.com/udapl/udapl/internal/device"
)

func errUnavailable() error {
	if runtime.GOOS != "linux" {
		return diagnose(errors.ErrUnsupported, "RDMA adapters need Linux: on %s, use the adapter \"soft\"", runtime.GOOS)
	}
	return diagnose(errors.ErrUnsupported,
		"this program was built without cgo, which RDMA adapters need: build it with CGO_ENABLED=1 and a C compiler, or use the adapter \"soft\"")
}

func open(Config) (device.Device, error) { return nil, errUnavailable() }
func ports() ([]Port, error)             { return nil, errUnavailable() }

func probe(addr netip.Addr) (Port, error) {
	err := errUnavailable()
	return Port{Addr: addr, Err: err}, err
}
