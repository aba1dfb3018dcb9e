//go:build linux && cgo

package verbs

import (
	"encoding/hex"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/verbs/instant"
)

// rerunOnInstant runs the test in a child that loads the instant library. It
// reports false in that child.
func rerunOnInstant(t *testing.T, flags ...string) bool {
	if inChild() {
		return false
	}
	needRealHeaders(t)
	folder := t.TempDir()
	require.NoError(t, instant.Build(t.Context(), folder, flags...))
	return rerunInChild(t, "LD_LIBRARY_PATH="+folder)
}

const childMarker = "VERBS_TEST_CHILD"

func inChild() bool { return os.Getenv(childMarker) != "" }

// rerunInChild runs the test in a process of its own, with these variables. It reports
// false in that child.
func rerunInChild(t *testing.T, variables ...string) bool {
	if inChild() {
		return false
	}
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", "-test.run="+pattern)
	child.Env = append(append(os.Environ(), childMarker+"=1"), variables...)
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
	return true
}

func TestRedirectSetsTheInfiniBandPath(t *testing.T) {
	if rerunOnInstant(t) {
		return
	}
	addr := netip.MustParseAddr(instant.Addr)
	dev, err := Open(Config{Addr: addr})
	require.NoError(t, err)
	require.Equal(t, device.InfiniBand, dev.Attr().Transport)
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(device.CQConfig{}))

	route := func(via device.Path) (device.ID, device.Event) {
		id := must(dev.CreateID())
		require.NoError(t, id.ResolveAddr(netip.AddrPortFrom(addr, 0x1234), time.Second))
		require.Equal(t, device.AddrResolved, must(dev.NextEvent()).Kind)
		require.NoError(t, id.ResolveRoute(via, 0, time.Second))
		event := must(dev.NextEvent())
		require.Same(t, id, event.ID)
		return id, event
	}
	// pathOf returns the struct ibv_path_data that the library was given.
	pathOf := func(via device.Path) string {
		id, event := route(via)
		require.Equal(t, device.RouteResolved, event.Kind, "%v", event.Err)
		qp := must(pd.CreateQP(device.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 1, RecvDepth: 1, SendSGE: 1, RecvSGE: 1}))
		require.NoError(t, id.Connect(qp, device.ConnParam{}))
		data := must(dev.NextEvent()).PrivateData
		require.NoError(t, id.Destroy())
		require.NoError(t, qp.Destroy())
		return hex.EncodeToString(data[8:66])
	}
	record := func(dgid, rest string) string {
		zeros := strings.Repeat("00", 15)
		return "0000000001061234" + zeros + dgid + zeros + "01" + strings.ReplaceAll(rest, " ", "")
	}

	assert.Equal(t, strings.Repeat("00", 58), pathOf(device.Path{QP: device.CMQueuePair}))
	// The rest is DLID, SLID, flow label, hop limit, class, reversible, P_Key, SL, MTU, rate, lifetime, preference.
	assert.Equal(t, record("07", "0007 0001 000000 09 00 81 ffff 0000 85 90 92 00"), pathOf(device.Path{GID: [16]byte{15: 7}}))
	assert.Equal(t, record("02", "0a0b 0001 0abcde 09 20 81 8001 0003 85 90 92 00"),
		pathOf(device.Path{LID: 0x0a0b, PKey: 0x8001, SL: 3, TrafficClass: 0x20, FlowLabel: 0xabcde}))

	id, event := route(device.Path{GID: [16]byte{0: 0xfe}})
	assert.Equal(t, device.RouteError, event.Kind)
	require.ErrorIs(t, event.Err, syscall.EHOSTUNREACH)
	require.NoError(t, id.Destroy())
}

// must is for set-up, whose failure is not the test's subject.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
