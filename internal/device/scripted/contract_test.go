package scripted_test

import (
	"testing"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/scripted"
)

// TestContract runs the clauses that need no peer, since this device has none.
func TestContract(t *testing.T) {
	devicetest.RunLocal(t, func(*testing.T) device.Device {
		return scripted.New(device.InfiniBand, device.CapWindowType1|device.CapWindowType2)
	})
}
