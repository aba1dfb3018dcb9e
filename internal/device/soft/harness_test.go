package soft

import (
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

func openAt(t testing.TB, addr netip.Addr, settings Settings) device.Device {
	t.Helper()
	dev, err := Open(Config{Addr: addr, Settings: settings})
	require.NoError(t, err)
	return dev
}

func newHostAt(t testing.TB, addr netip.Addr, settings Settings) *host {
	t.Helper()
	return devicetest.NewHost(t, openAt(t, addr, settings))
}

func newHost(t testing.TB, settings Settings) *host {
	t.Helper()
	return newHostAt(t, loopback, settings)
}

func newPair(t testing.TB, settings Settings) (active, passive *end) {
	t.Helper()
	return devicetest.Pair(newHost(t, settings), newHost(t, settings))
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
