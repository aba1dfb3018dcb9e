package ep

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

const (
	defaultTimeout  = 2 * time.Minute
	defaultRNRTimer = 640 * time.Microsecond
)

// newTerms checks one side's options for a connection, and puts them in the device's units.
func (e *EP) newTerms(op string, options AcceptOptions, maxData int) (spi.Terms, error) {
	transport := options.Transport
	if err := daterr.CheckPrivateData(op, options.PrivateData, maxData); err != nil {
		return spi.Terms{}, err
	}
	retries, err := daterr.CountOrNone(op, "Retries", transport.Retries, device.MaxFiniteRetries, device.MaxRetries)
	if err != nil {
		return spi.Terms{}, err
	}
	rnrRetries, err := daterr.CountOrNone(op, "RNRRetries", transport.RNRRetries, device.MaxRetries, device.MaxRetries)
	if err != nil {
		return spi.Terms{}, err
	}
	rnrTimer, err := e.rnrTimerCode(op, transport.RNRTimer, rnrRetries)
	if err != nil {
		return spi.Terms{}, err
	}
	if transport.AckTimeout < 0 || transport.Keepalive < 0 {
		return spi.Terms{}, daterr.Refuse(op, dat.ErrInvalidParameter, "AckTimeout or Keepalive is negative; use 0 for the default")
	}
	return spi.Terms{
		ConnParam: device.ConnParam{
			PrivateData: slices.Clone(options.PrivateData),
			Retries:     uint8(retries),
			RNRRetries:  uint8(rnrRetries),
			RNRTimer:    rnrTimer,
			AckTimeout:  ackTimeoutCode(transport.AckTimeout),
			TOS:         transport.TOS,

			TolerateStalls: transport.TolerateStalls,
		},
		Timeout:   cmp.Or(options.Timeout, defaultTimeout),
		Keepalive: transport.Keepalive,
	}, nil
}

func (e *EP) rnrTimerCode(op string, timer time.Duration, rnrRetries int) (uint8, error) {
	switch {
	case timer < 0 || timer > device.MaxRNRDelay:
		return 0, daterr.Refuse(op, dat.ErrInvalidParameter, "RNRTimer is %v; use at most %v, or 0 for the default", timer, device.MaxRNRDelay)
	case timer > 0 && e.adapter.Attr.Transport == device.IWARP:
		return 0, daterr.Refuse(op, dat.ErrModelNotSupported, "iWARP has no receiver-not-ready timer; leave RNRTimer zero")
	case timer > 0:
		return device.RNRCode(timer), nil
	case rnrRetries < device.MaxRetries:
		return device.RNRCode(device.MaxRNRDelay), nil
	}
	return device.RNRCode(defaultRNRTimer), nil
}

// ackTimeoutCode rounds up to 4.096 µs times a power of two, and returns the power.
func ackTimeoutCode(timeout time.Duration) uint8 {
	const unit, maxCode = 4096 * time.Nanosecond, 31
	if timeout == 0 {
		return 0
	}
	exponent := bits.Len64(uint64((timeout - 1) / unit))
	return uint8(min(max(exponent, 1), maxCode))
}
