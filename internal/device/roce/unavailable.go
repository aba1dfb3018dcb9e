//go:build !linux || udapl_portable

package roce

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/internal/device"
)

// Check says why the device cannot be opened on an address.
func Check(netip.Addr) error {
	return fmt.Errorf("the embedded RoCE device needs Linux, and a build without the tag udapl_portable, "+
		"since its CRC depends on how the kernel numbers IP packets; use soft: %w", errors.ErrUnsupported)
}

// Open fails as [Check] does.
func Open(config Config) (device.Device, error) { return nil, Check(config.Addr) }
