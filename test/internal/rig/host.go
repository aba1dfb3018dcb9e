// Package rig sets up adapters and connections for the behaviour tests, on the
// public API alone. Whatever goes wrong in it fails the test, so only the test's own
// goroutine may call it.
package rig

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// Host is an open adapter with a zone. It is closed when the test ends.
type Host struct {
	testenv.Adapter
	IA   *ia.IA
	Zone *ia.PZ
	Attr ia.Attributes
	// Async is the adapter's asynchronous EVD.
	Async Queue

	t      *testing.T
	config ia.Config
	peer   *Host
}

// Each runs test on every adapter.
func Each(t *testing.T, test func(*testing.T, *Host)) { EachWith(t, ia.Config{}, test) }

// EachWith is Each with settings.
func EachWith(t *testing.T, config ia.Config, test func(*testing.T, *Host)) {
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) { test(t, Open(t, adapter, config)) })
}

// Open opens an adapter.
func Open(t *testing.T, adapter testenv.Adapter, config ia.Config) *Host {
	t.Helper()
	opened, err := ia.Open(adapter.Name, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := opened.Close(); !errors.Is(err, dat.ErrInvalidHandle) {
			require.NoError(t, err)
		}
	})
	return &Host{
		Adapter: adapter, IA: opened, Zone: Get(t, opened.NewPZ), Attr: opened.Attributes(),
		Async: Queue{opened.AsyncEVD(), t}, t: t, config: config,
	}
}

// Peer returns a second opening of the adapter, which shares nothing with h but the wire.
func (h *Host) Peer() *Host {
	if h.peer == nil {
		h.peer = Open(h.t, h.Adapter, h.config)
	}
	return h.peer
}

// Need skips the test unless the adapter has a capability, named as in [ia.Attributes].
func (h *Host) Need(has bool, attribute string) {
	h.t.Helper()
	if !has {
		require.True(h.t, h.Kernel(), "soft must have every capability, but lacks %s", attribute)
		h.t.Skipf("the device lacks %s", attribute)
	}
}

// NewQueue makes an EVD.
func (h *Host) NewQueue(config evd.Config) Queue {
	h.t.Helper()
	events, err := evd.New(h.IA, config)
	require.NoError(h.t, err)
	return Queue{events, h.t}
}

// Register registers size zero bytes.
func (h *Host) Register(size int, privileges dat.Privileges) *ia.LMR {
	h.t.Helper()
	region, err := h.Zone.Register(make([]byte, size), privileges)
	require.NoError(h.t, err)
	return region
}

// Zeros registers size zero bytes with all of DAT's privileges.
func (h *Host) Zeros(size int) *ia.LMR {
	h.t.Helper()
	return h.Register(size, dat.AllPrivileges)
}

// Data is Zeros, but filled with [Noise].
func (h *Host) Data(size int) *ia.LMR {
	h.t.Helper()
	region := h.Zeros(size)
	copy(region.Bytes(), Noise(size))
	return region
}

// Noise returns bytes that depend only on size, and none of which is zero.
func Noise(size int) []byte {
	data := make([]byte, size)
	source := rand.NewPCG(1, uint64(size))
	for i := range data {
		data[i] = byte(source.Uint64()%255) + 1
	}
	return data
}

// Listener is a service point with an EVD of its own.
type Listener struct {
	*ia.ServicePoint
	Queue
}

// Listen listens on a free qualifier.
func (h *Host) Listen(options ia.ListenOptions) Listener {
	h.t.Helper()
	requests := h.NewQueue(evd.Config{})
	point, err := h.IA.Listen(dat.AnyQualifier, requests.EVD, options)
	require.NoError(h.t, err)
	return Listener{point, requests}
}

// Request waits for the next connection request.
func (l Listener) Request() dat.CR {
	l.t.Helper()
	return l.Expect(dat.ConnectionRequest).CR
}

// Deaf is a qualifier on which nothing listens. It is below the range from which free
// ones are taken, and IANA has given it to nothing.
const Deaf dat.Qualifier = 4

// Pair connects an endpoint of h to one of its [Host.Peer], with default settings.
func (h *Host) Pair() (client, server *End) {
	h.t.Helper()
	return h.PairWith(ep.Config{}, ep.Config{})
}

// PairWith is Pair with settings.
func (h *Host) PairWith(clientConfig, serverConfig ep.Config) (client, server *End) {
	h.t.Helper()
	client, server = h.NewEnd(clientConfig), h.Peer().NewEnd(serverConfig)
	Join(client, server)
	return client, server
}

// Get returns the result of a call that must succeed, such as a Query.
func Get[T any](t testing.TB, call func() (T, error)) T {
	t.Helper()
	value, err := call()
	require.NoError(t, err)
	return value
}

// Err returns only the error of a call.
func Err[T any](_ T, err error) error { return err }

// Until polls for a state that no event reports.
func Until(t testing.TB, what string, reached func() bool) {
	t.Helper()
	deadline := time.Now().Add(testenv.Patience)
	for pause := 100 * time.Microsecond; !reached(); pause = min(2*pause, 100*time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
		time.Sleep(pause)
	}
}

// Await receives from a channel that must yield.
func Await[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(testenv.Patience):
		t.Fatalf("nothing came in %v", testenv.Patience)
	}
	return value
}

// Context returns a context for waits that must end by themselves.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}
