//go:build linux && cgo

package verbs

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLoopbackIsRefused(t *testing.T) {
	for _, addr := range []string{"127.0.0.1", "::1", "::ffff:127.0.0.1"} {
		_, err := Open(Config{Addr: netip.MustParseAddr(addr)})
		assert.ErrorContains(t, err, "is a loopback address: RDMA needs")
	}
}
