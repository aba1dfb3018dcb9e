// Package openibcma is the DAT provider that runs connections over the RDMA
// connection manager (CM). It speaks the wire protocol of C uDAPL's provider of
// the same name, on real adapters and on the embedded one alike.
//
// An adapter uses it without being told to. Import this package to change its
// settings, with [New], or to read why a connection failed, from a [Cause].
package openibcma

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/env"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/spi"
)

// Config holds the provider's settings. A zero field takes the value of the
// environment variable named, when an adapter is opened, or else its default.
type Config struct {
	// AddrTimeout bounds each try at resolving an address: DAPL_CM_ARP_TIMEOUT_MS,
	// or 4 seconds.
	AddrTimeout time.Duration
	// AddrRetries is how many more tries follow a timeout, or [dat.None]:
	// DAPL_CM_ARP_RETRY_COUNT, or 15.
	AddrRetries int
	// RouteTimeout is AddrTimeout for the route: DAPL_CM_ROUTE_TIMEOUT_MS.
	RouteTimeout time.Duration
	// RouteRetries is AddrRetries for the route: DAPL_CM_ROUTE_RETRY_COUNT.
	RouteRetries int
	// TOS is the type of service of connections that set none: DAPL_CM_TOS, or 0.
	TOS uint8

	// DrainTimeout is how long a graceful disconnect waits for the peer to take more
	// of what was posted, before it gives up with [dat.Broken]; 30 seconds by default.
	// Where a device shows only completions, each request gets this long.
	DrainTimeout time.Duration
	// DisconnectTimeout is how long it then waits for the peer's answer, or for a further
	// message, before it ends as if the answer had come; 5 seconds by default.
	DisconnectTimeout time.Duration
}

// New returns a provider for ia.Config. Any number of adapters may share it. Its
// settings are checked when one is opened.
func New(config Config) dat.Provider {
	p := &provider{}
	handle.SetInner(p, starter(config))
	return p
}

type node = handle.Node

type provider struct{ node }

func (*provider) Name() string { return "openib_cma" }

// starter is the side of a provider that an adapter sees.
type starter Config

func (s starter) Start(dev device.Device, log *slog.Logger, async func(device.Event)) (spi.CM, error) {
	config, err := Config(s).resolve()
	if err != nil {
		return nil, err
	}
	return startManager(dev, config, log, async), nil
}

// resolve returns c with every value in force, and no [dat.None].
func (c Config) resolve() (Config, error) {
	tos, tosErr := env.Int("DAPL_CM_TOS", 0, 0, math.MaxUint8)
	if c.TOS == 0 {
		c.TOS = uint8(tos)
	}
	// C reads these two and never uses them. The kernel has its own values.
	_, retriesErr := env.Int("DAPL_MAX_CM_RETRIES", 0, 0, math.MaxInt32)
	_, responseErr := env.Int("DAPL_MAX_CM_RESPONSE_TIME", 0, 0, math.MaxInt32)
	err := errors.Join(
		resolveTimeout(&c.AddrTimeout, "AddrTimeout", "DAPL_CM_ARP_TIMEOUT_MS"),
		resolveRetries(&c.AddrRetries, "AddrRetries", "DAPL_CM_ARP_RETRY_COUNT"),
		resolveTimeout(&c.RouteTimeout, "RouteTimeout", "DAPL_CM_ROUTE_TIMEOUT_MS"),
		resolveRetries(&c.RouteRetries, "RouteRetries", "DAPL_CM_ROUTE_RETRY_COUNT"),
		resolveDuration(&c.DrainTimeout, "DrainTimeout", 30*time.Second),
		resolveDuration(&c.DisconnectTimeout, "DisconnectTimeout", 5*time.Second),
		tosErr, retriesErr, responseErr,
	)
	return c, err
}

func resolveDuration(value *time.Duration, field string, byDefault time.Duration) error {
	switch {
	case *value < 0:
		return fmt.Errorf("openibcma.Config.%s is negative; use 0 for the default", field)
	case *value == 0:
		*value = byDefault
	}
	return nil
}

func resolveTimeout(value *time.Duration, field, variable string) error {
	milliseconds, err := env.Int(variable, 4000, 1, math.MaxInt32)
	return errors.Join(err, resolveDuration(value, field, time.Duration(milliseconds)*time.Millisecond))
}

func resolveRetries(value *int, field, variable string) error {
	retries, err := env.Int(variable, 15, 0, math.MaxInt32)
	switch {
	case *value == dat.None:
		*value = 0
	case *value == 0:
		*value = int(retries)
	case *value < 0:
		return fmt.Errorf("openibcma.Config.%s is %d; use dat.None for no retries, or 0 for the default", field, *value)
	}
	return err
}
