//go:build !linux || !cgo

package verbs

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSaysWhyThereIsNoAdapter(t *testing.T) {
	addr := netip.MustParseAddr("192.0.2.1")
	_, opening := Open(Config{Addr: addr})
	_, probing := Probe(addr)
	_, listing := Ports()
	for _, err := range []error{opening, probing, listing} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.Regexp(t, "CGO_ENABLED=1|need Linux", err.Error())
	}
}
