package ia

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device/soft"
	"github.com/udapl/udapl/internal/env"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/registry"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/provider/openibcma"
)

const (
	opOpen        = "ia.Open"
	defaultInline = 64
)

// Config holds an adapter's settings.
type Config struct {
	// Provider runs the connections; by default, openibcma with its own defaults.
	Provider dat.Provider
	// MaxInline is the size up to which a payload is copied into the request itself,
	// which spares a real adapter a fetch, or [dat.None]. The default is
	// DAPL_MAX_INLINE, or 64. It shrinks to fit the device.
	MaxInline int
	// AsyncLength is the length of the asynchronous EVD, as in evd.Config.
	AsyncLength int
	// Logger gets the adapter's log. By default there is none, unless DAPL_DBG_TYPE
	// asks for one on standard error.
	Logger *slog.Logger
	// Soft matters only on "soft" and "shm".
	Soft SoftConfig
}

// SoftConfig holds the settings of the embedded iWARP device.
type SoftConfig struct {
	// NoCRC stops asking for CRC32C on each frame. It is still used if the peer asks.
	NoCRC bool
	// ReceiveWait is how long a message waits for a receive to be posted, before the
	// connection is broken; 5 seconds by default.
	ReceiveWait time.Duration
	// PeerTimeout is how long a peer may be gone, or not read, before the connection
	// is broken; 30 seconds by default.
	PeerTimeout time.Duration
	// HandshakeTimeout is how long an incoming TCP connection has to make its
	// request; 10 seconds by default.
	HandshakeTimeout time.Duration
	// MaxHandshakes is how many of them may be doing so at once; 1024 by default.
	MaxHandshakes int
}

// Open opens the adapter with the given name. It tries these in order:
//
//   - "auto": a real RDMA device if one is usable, else "soft". [IA.Name] says which;
//   - "soft": the embedded iWARP device, on all local addresses;
//   - "soft:ADDRESS": the same, on one;
//   - a name in dat.conf;
//   - a network interface, an IP address or an RDMA device, for the port that serves it;
//   - the name of another embedded device, as [List] shows it.
//
// Only "auto" falls back. An unknown name gives [dat.ErrProviderNotFound]. One that
// is known but unusable gives [dat.ErrInvalidAddress], with the cause and its fix. A
// lack of descriptors or memory gives [dat.ErrInsufficientResources], whatever the name.
func Open(name string, config Config) (*IA, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, daterr.Refuse(opOpen, dat.ErrInvalidParameter, "%w", err)
	}
	target, err := registry.Resolve(name)
	if err != nil {
		return nil, openError(err)
	}
	dev, err := target.Open(registry.Settings{Logger: config.Logger, Soft: soft.Settings(config.Soft)})
	if err != nil {
		return nil, openError(err)
	}
	return start(target.Name, dev, config)
}

// openError gives a failure to find or open a device its DAT code.
func openError(cause error) error {
	err := daterr.Wrap(opOpen, cause)
	switch {
	case errors.Is(err, dat.ErrInsufficientResources):
		return err
	case errors.Is(cause, registry.ErrUnknown):
		return daterr.Refuse(opOpen, dat.ErrProviderNotFound, "%w", cause)
	}
	return daterr.Refuse(opOpen, dat.ErrInvalidAddress, "%w", cause)
}

// resolve returns c with its defaults filled in.
func (c Config) resolve() (Config, error) {
	if err := soft.Settings(c.Soft).Validate(); err != nil {
		return c, fmt.Errorf("Config.Soft.%w", err)
	}
	if c.AsyncLength < 0 || c.AsyncLength > evd.MaxLength {
		return c, fmt.Errorf("Config.AsyncLength is %d; use 1 to %d, or 0 for the default", c.AsyncLength, evd.MaxLength)
	}
	if c.MaxInline < dat.None {
		return c, errors.New("Config.MaxInline is negative; use dat.None for no inline data, or 0 for the default")
	}
	inline, inlineErr := env.Int("DAPL_MAX_INLINE", defaultInline, 0, math.MaxInt32)
	logger, debugErr := env.Logger()
	c.MaxInline = cmp.Or(c.MaxInline, int(inline))
	if c.Logger == nil {
		c.Logger = logger
	}
	if c.Provider == nil {
		c.Provider = openibcma.New(openibcma.Config{})
	}
	if _, ok := handle.Inner[spi.Provider](c.Provider); !ok {
		return c, errors.New("Config.Provider is not a provider; use openibcma.New, or leave it nil")
	}
	return c, errors.Join(inlineErr, debugErr)
}
