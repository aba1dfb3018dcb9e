//go:build !linux || udapl_portable

package roce

import (
	"errors"
	"fmt"

	"github.com/udapl/udapl/internal/device"
)

// Available says why the device cannot be opened, if so.
func Available() error {
	return fmt.Errorf("the embedded RoCE device needs Linux, and a build without the tag udapl_portable, "+
		"since its CRC depends on how the kernel numbers IP packets; use soft: %w", errors.ErrUnsupported)
}

// Open fails as [Available] does.
func Open(Config) (device.Device, error) { return nil, Available() }
