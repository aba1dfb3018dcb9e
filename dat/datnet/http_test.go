package datnet

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func TestHTTP(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		t.Run("plain", func(t *testing.T) { testHTTP(t, a, false, 1) })
		t.Run("TLS", func(t *testing.T) { testHTTP(t, a, true, 1) })
		t.Run("TLS and HTTP2", func(t *testing.T) { testHTTP(t, a, true, 2) })
	})
}

func testHTTP(t *testing.T, a testenv.Adapter, secure bool, major int) {
	// Not checked for leaks: net/http closes some connections after its own Close returns.
	adapter := openUnchecked(t, a)
	config := patient(Config{Window: 32 << 10})
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, err = w.Write(body)
		assert.NoError(t, err)
	})
	server := &httptest.Server{Listener: listen(t, adapter, config), Config: &http.Server{Handler: echo}, EnableHTTP2: major == 2}
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	defer server.Close()
	client := server.Client()
	client.Timeout = testenv.Patience
	transport := client.Transport.(*http.Transport)
	if secure {
		transport.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
	}
	transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return Dial(ctx, adapter, address, config)
	}

	for _, size := range []int{0, 1, 100_000} {
		want := noise(size)
		response, err := client.Post(server.URL, "application/octet-stream", bytes.NewReader(want))
		require.NoError(t, err)
		got, err := io.ReadAll(response.Body)
		response.Body.Close()
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "the bytes differ")
		assert.Equal(t, major, response.ProtoMajor)
		assert.Equal(t, secure, response.TLS != nil)
	}
}
