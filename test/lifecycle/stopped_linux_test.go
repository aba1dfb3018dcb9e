package lifecycle

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
	"github.com/udapl/udapl/test/internal/rig"
)

// A stopped process answers nothing that its kernel does not answer for it.

func freeze(t *testing.T, peer *testenv.Process) {
	peer.Signal(syscall.SIGSTOP)
	rig.Until(t, "every thread of the peer has stopped", func() bool {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", peer.PID()))
		require.NoError(t, err)
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path) // a thread that has ended is not listed next time
			return !bytes.Contains(stat, []byte(") T "))
		})
	})
}

func TestStoppedPeerDoesNotHoldUpADisconnect(t *testing.T) {
	rig.EachWith(t, withProvider(openibcma.Config{DisconnectTimeout: short}), func(t *testing.T, h *rig.Host) {
		peer, addr := startPeer(t, h)
		s := connectToPeer(t, h, addr, dat.TransportOptions{})
		s.Recv(2)
		freeze(t, peer)
		takes(t, 0, func() {
			require.NoError(t, s.Disconnect(dat.Graceful))
			s.Disconnected()
			s.work.Completed(dat.OpRecv, 2, dat.StatusFlushed)
			require.NoError(t, h.IA.Close(), "without waiting for timewait")
		})
	})
}

func TestStoppedListenerTimesOut(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		peer, addr := startPeer(t, h)
		freeze(t, peer)
		client := h.NewEnd(ep.Config{})
		takes(t, short, func() {
			dial(t, client, addr, ep.ConnectOptions{Timeout: short})
			failed(t, client, dat.TimedOut, openibcma.EventTimeout)
		})
	})
}

// The embedded device stops with its process, so it can show a dead peer on one host.
func TestStoppedSoftPeer(t *testing.T) {
	stopped := func(t *testing.T, config ia.Config) session {
		h := rig.Open(t, testenv.Soft, config)
		peer, addr := startPeer(t, h)
		s := connectToPeer(t, h, addr, dat.TransportOptions{})
		freeze(t, peer)
		s.Start(s.read)
		return s
	}
	t.Run("abrupt disconnect flushes", func(t *testing.T) {
		s := stopped(t, ia.Config{})
		require.NoError(t, s.Disconnect(dat.Graceful))
		assert.Equal(t, dat.StateDisconnectPending, s.State())
		assert.Equal(t, 1, rig.Get(t, s.Query).PendingRequests)
		require.NoError(t, s.Disconnect(dat.Abrupt))
		s.Disconnected()
		s.work.Completed(dat.OpRead, 1, dat.StatusFlushed)
	})
	t.Run("graceful disconnect gives up", func(t *testing.T) {
		s := stopped(t, withProvider(openibcma.Config{DrainTimeout: short}))
		takes(t, short, func() {
			require.NoError(t, s.Disconnect(dat.Graceful))
			failed(t, s.End, dat.Broken, openibcma.EventBroken)
		})
		s.work.Completed(dat.OpRead, 1, dat.StatusFlushed)
	})
}
