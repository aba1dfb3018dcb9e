package verbs

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInterfaceAddr(t *testing.T) {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	loopback := interfaces[0]
	if loopback.Flags&net.FlagLoopback == 0 {
		t.Skip("the first interface is not the loopback one")
	}
	addr, err := InterfaceAddr(loopback.Name)
	require.NoError(t, err)
	assert.True(t, addr.Is4(), "IPv4 is preferred to %v", addr)

	for _, name := range []string{"", "absent9", loopback.Name + ":absent", "a\nb"} {
		_, err := InterfaceAddr(name)
		require.ErrorIs(t, err, ErrNoInterface, "%q", name)
		assert.NotContains(t, err.Error(), "\n")
	}
}
