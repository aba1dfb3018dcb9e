//go:build linux && cgo

package verbs

import (
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUnreadBytesShowInTheTCPTable(t *testing.T) {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0"))
	defer listener.Close()
	client := must(new(net.Dialer).DialContext(t.Context(), "tcp4", listener.Addr().String()))
	defer client.Close()
	server := must(listener.Accept())
	defer server.Close()
	local, remote := server.LocalAddr().(*net.TCPAddr).AddrPort().Port(), server.RemoteAddr().(*net.TCPAddr).AddrPort().Port()
	const table = "/proc/net/tcp"
	readOne := func() {
		_, err := io.ReadFull(server, make([]byte, 1))
		require.NoError(t, err)
	}

	must(client.Write([]byte("ab")))
	readOne()
	assert.False(t, isReading(table, local, remote))
	readOne()
	assert.True(t, isReading(table, local, remote))
	assert.False(t, isReading(os.DevNull, local, remote), "an unlisted connection may have bytes waiting")
}
