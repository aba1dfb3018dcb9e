package ia

import "github.com/udapl/udapl/internal/device"

// OpenOn is Open on a device that the test has made.
func OpenOn(dev device.Device, config Config) (*IA, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	return start(dev.Attr().Name, dev, config)
}
