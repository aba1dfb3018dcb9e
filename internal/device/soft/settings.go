package soft

import (
	"cmp"
	"fmt"
	"time"
)

// Settings are the user's choices, as ia.SoftConfig describes them, which has the same
// fields in the same order. A zero field means its default.
type Settings struct {
	NoCRC            bool
	ReceiveWait      time.Duration
	PeerTimeout      time.Duration
	HandshakeTimeout time.Duration
	MaxHandshakes    int
}

// Validate names a setting that is out of range.
func (s Settings) Validate() error {
	var name string
	switch {
	case s.ReceiveWait < 0:
		name = "ReceiveWait"
	case s.PeerTimeout < 0:
		name = "PeerTimeout"
	case s.HandshakeTimeout < 0:
		name = "HandshakeTimeout"
	case s.MaxHandshakes < 0:
		name = "MaxHandshakes"
	default:
		return nil
	}
	return fmt.Errorf("%s is negative; use 0 for its default", name)
}

func (s Settings) withDefaults() Settings {
	s.ReceiveWait = cmp.Or(s.ReceiveWait, 5*time.Second)
	s.PeerTimeout = cmp.Or(s.PeerTimeout, 30*time.Second)
	s.HandshakeTimeout = cmp.Or(s.HandshakeTimeout, 10*time.Second)
	s.MaxHandshakes = cmp.Or(s.MaxHandshakes, 1024)
	return s
}
