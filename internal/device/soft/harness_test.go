package soft

import (
	"cmp"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
)

type (
	host   = devicetest.Host
	end    = devicetest.End
	memory = devicetest.Memory
)

const (
	patience = devicetest.Patience
	// brief is a time limit that a test means to run into.
	brief = 100 * time.Millisecond

	allAccess = devicetest.AllAccess
	signalled = device.SendSignaled
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	terms    = devicetest.Terms()
)

// setup is a device's settings, alone or with more. The address is loopback by default.
type setup interface{ Settings | Config }

func openDevice[S setup](t testing.TB, s S) device.Device {
	t.Helper()
	config, isConfig := any(s).(Config)
	if !isConfig {
		config.Settings = any(s).(Settings)
	}
	config.Addr = cmp.Or(config.Addr, loopback)
	dev, err := Open(config)
	require.NoError(t, err)
	return dev
}

func newHost[S setup](t testing.TB, s S) *host {
	t.Helper()
	return devicetest.NewHost(t, openDevice(t, s))
}

func newPair[S setup](t testing.TB, s S) (active, passive *end) {
	t.Helper()
	return devicetest.Pair(newHost(t, s), newHost(t, s))
}

// onEveryTransport runs a test over TCP, with and without CRCs, and over shared memory.
func onEveryTransport(t *testing.T, test func(*testing.T, Config)) {
	withAndWithoutCRC(t, func(t *testing.T, settings Settings) { test(t, Config{Settings: settings}) })
	if canShare {
		t.Run("shm", func(t *testing.T) { test(t, Config{SharedMemory: true}) })
	}
}

// withAndWithoutCRC runs a test both ways, since input takes different paths.
func withAndWithoutCRC(t *testing.T, test func(*testing.T, Settings)) {
	t.Run("CRC", func(t *testing.T) { test(t, Settings{}) })
	t.Run("no CRC", func(t *testing.T) { test(t, Settings{NoCRC: true}) })
}

func connOf(e *end) *conn { return e.ID.(*cmID).conn }

// until waits for something inside a connection, of which no event tells.
func until(e *end, condition func(*conn) bool) {
	e.T.Helper()
	c := connOf(e)
	require.Eventually(e.T, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return condition(c)
	}, patience, time.Millisecond)
}

// expire brings a running time limit forward, where a brief one could end too early
// on a busy machine.
func expire(e *end, timer *emul.Timer) {
	e.T.Helper()
	c := connOf(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	require.True(e.T, timer.IsSet())
	timer.Set(0)
}

// fire does what a timer would, now, if it is set.
func fire(c *conn, timer *emul.Timer, expire func()) {
	c.Lock()
	defer c.Unlock()
	if timer.IsSet() {
		timer.Stop()
		expire()
	}
}

func starved(c *conn) bool { return c.reader.waiting }
