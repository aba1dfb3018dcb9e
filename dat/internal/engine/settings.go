package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
)

const (
	defaultBacklog, maxBacklog = 4096, 1 << 16
	defaultCloseTimeout        = 10 * time.Second
	defaultKeepalive           = 15 * time.Second
)

// Settings are those that datnet and datmsg have in common.
type Settings struct {
	Backlog      int
	CloseTimeout time.Duration
	Transport    dat.TransportOptions
}

// Complete returns the settings with their defaults, or says what is wrong with them.
func (s Settings) Complete() (Settings, error) {
	s.Backlog = cmp.Or(s.Backlog, defaultBacklog)
	s.CloseTimeout = cmp.Or(s.CloseTimeout, defaultCloseTimeout)
	s.Transport.Keepalive = max(cmp.Or(s.Transport.Keepalive, defaultKeepalive), 0)
	s.Transport.TolerateStalls = true
	switch {
	case s.Backlog < 0 || s.Backlog > maxBacklog:
		return s, fmt.Errorf("%w: Backlog is %d; use 1 to %d", dat.ErrInvalidParameter, s.Backlog, maxBacklog)
	case s.CloseTimeout < 0:
		return s, fmt.Errorf("%w: CloseTimeout is %v; use a positive time", dat.ErrInvalidParameter, s.CloseTimeout)
	}
	return s, nil
}
