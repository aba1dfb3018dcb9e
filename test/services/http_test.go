//go:build linux

package services

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/rpc"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

// serveHTTP uses TLS with the given major version of HTTP, or none for 0.
func serveHTTP(listener net.Listener, secureVersion int) {
	mux := http.NewServeMux()
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			_, _ = w.Write(body) // the client checks it
		}
	})
	mux.HandleFunc("/wait", func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("waiting")
		<-r.Context().Done()
		fmt.Println("the client has gone")
	})
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}, EnableHTTP2: secureVersion == 2}
	if secureVersion > 0 {
		server.StartTLS()
	} else {
		server.Start()
	}
	select {}
}

type httpClient struct {
	http.Client
	base string
}

func eachHTTP(t *testing.T, a testenv.Adapter, test func(*testing.T, server, *httpClient)) {
	for role, scheme := range map[string]string{"http": "http", "https": "https", "h2": "https"} {
		t.Run(role, func(t *testing.T) {
			s := startServer(t, a, role)
			transport := &http.Transport{
				DialContext: s.dialer.DialContext, ForceAttemptHTTP2: role == "h2",
				TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // httptest's certificate
			}
			test(t, s, &httpClient{http.Client{Transport: transport}, scheme + "://" + s.address})
		})
	}
}

func (c *httpClient) post(ctx context.Context, path string, body []byte) error {
	response, err := c.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, c.base+path, bytes.NewReader(body))))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err == nil && !bytes.Equal(body, got) {
		return fmt.Errorf("the echo of %d bytes differs", len(body))
	}
	return err
}

func TestHTTPRequestsAtOnce(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		eachHTTP(t, a, func(t *testing.T, _ server, client *httpClient) {
			ctx := within(t, testenv.Patience)
			var calling sync.WaitGroup
			for _, size := range []int{0, 1, 1000, 5000, 70_000, 2 << 20} {
				calling.Go(func() {
					for range 3 {
						assert.NoError(t, client.post(ctx, "/echo", noise(size)))
					}
				})
			}
			calling.Wait()
		})
	})
}

func TestHTTPHandlerSeesItsClientGo(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		eachHTTP(t, a, func(t *testing.T, s server, client *httpClient) {
			ctx, cancel := context.WithCancel(t.Context())
			outcome := make(chan error)
			go func() { outcome <- client.post(ctx, "/wait", nil) }()
			s.Await("waiting")
			cancel()
			require.ErrorIs(t, <-outcome, context.Canceled)
			s.Await("the client has gone")
		})
	})
}

func TestHTTPLimitsHoldAgainstAFrozenServer(t *testing.T) {
	eachFreezable(t, func(t *testing.T, a testenv.Adapter) {
		eachHTTP(t, a, func(t *testing.T, s server, client *httpClient) {
			for _, size := range []int{0, 3000, 1 << 20} {
				require.NoError(t, client.post(within(t, testenv.Patience), "/echo", nil))
				s.freeze()
				promptly(t, fmt.Sprint("a request of ", size, " bytes"), func() {
					require.ErrorIs(t, client.post(within(t, limit), "/echo", noise(size)), context.DeadlineExceeded)
				})
				s.thaw()
			}
		})
	})
}

// Echo is a net/rpc service.
type Echo struct{}

func (Echo) Bytes(request []byte, reply *[]byte) error {
	*reply = request
	return nil
}

func serveRPC(listener net.Listener) {
	must(0, rpc.Register(Echo{}))
	rpc.Accept(listener)
}

func TestNetRPC(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		s := startServer(t, a, "rpc")
		client := rpc.NewClient(must(s.dialer.DialContext(within(t, testenv.Patience), "tcp", s.address)))
		defer client.Close()
		var reply []byte
		require.NoError(t, client.Call("Echo.Bytes", noise(300_000), &reply))
		assert.True(t, bytes.Equal(noise(300_000), reply), "the bytes differ")
		s.Signal(os.Kill)
		s.Wait()
		require.Error(t, client.Call("Echo.Bytes", noise(1), &reply))
	})
}
