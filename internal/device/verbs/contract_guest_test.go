//go:build guest && linux && cgo

package verbs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
)

func TestContract(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		devicetest.Run(t, func(t *testing.T) device.Device {
			dev, err := Open(Config{Addr: l.addr})
			require.NoError(t, err)
			return dev
		})
	})
}
