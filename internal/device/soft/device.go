// Package soft is an iWARP device that runs in the process, over TCP.
package soft

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// Config holds the device's settings. A zero field means its default.
type Config struct {
	Addr             netip.Addr
	NoCRC            bool
	ReceiveWait      time.Duration
	PeerTimeout      time.Duration
	HandshakeTimeout time.Duration
	MaxHandshakes    int
	Logger           *slog.Logger
}

// Open makes a device.
func Open(Config) (device.Device, error) {
	return nil, fmt.Errorf("the soft device is not built yet: %w", errors.ErrUnsupported)
}
