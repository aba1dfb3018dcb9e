package devicetest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var objectClauses = []clause{
	{"AttributesAreUsable", attributesAreUsable},
	{"QueuePairsHaveOwnNumbersAndTakeReceivesAtOnce", queuePairsStartReady},
	{"WakeEndsTheNextPark", wakeEndsTheNextPark},
	{"PortIsBusyUntilItsListenerIsDestroyed", portIsBusy},
}

func attributesAreUsable(t *testing.T, h, _ *Host) {
	attr := h.Dev.Attr()
	assert.NotEmpty(t, attr.Name)
	assert.Contains(t, []device.Transport{device.InfiniBand, device.RoCE, device.IWARP}, attr.Transport)
	for name, limit := range map[string]int{
		"MaxQP": attr.MaxQP, "MaxQPDepth": attr.MaxQPDepth, "MaxSGE": attr.MaxSGE, "MaxReadSGE": attr.MaxReadSGE,
		"MaxCQ": attr.MaxCQ, "MaxPD": attr.MaxPD, "MaxMR": attr.MaxMR,
		"MaxConnectData": attr.MaxConnectData, "MaxAcceptData": attr.MaxAcceptData, "MaxRejectData": attr.MaxRejectData,
	} {
		assert.Positive(t, limit, name)
	}
	assert.Positive(t, attr.MaxMessage)
	assert.Positive(t, attr.MaxMRSize)
}

func queuePairsStartReady(t *testing.T, h, _ *Host) {
	inbox := h.Random(8)
	first, second := h.NewEnd(device.QPConfig{}), h.NewEnd(device.QPConfig{})
	assert.NotEqual(t, first.QP.Num(), second.QP.Num())
	for id := range device.WRID(Depth) {
		first.Recv(id, inbox.All())
	}
	assert.Empty(t, first.Drain())
}

// Each Park would last for ever if its Wake were lost.
func wakeEndsTheNextPark(t *testing.T, h, _ *Host) {
	for _, cq := range []device.CQ{h.NewCQ(), h.NewEnd(device.QPConfig{}).CQ} {
		park := func() {
			require.NoError(t, cq.Arm(false))
			n, err := cq.Poll(make([]device.Completion, 1))
			require.NoError(t, err)
			require.Zero(t, n)
			cq.Park()
		}
		for range 100 {
			cq.Wake()
			park()
			woken := make(chan struct{})
			go func() {
				cq.Wake()
				close(woken)
			}()
			park()
			<-woken
		}
	}
}

func portIsBusy(t *testing.T, h, _ *Host) {
	id := h.NewID()
	require.NoError(t, id.Listen(0, 1))
	port := id.LocalAddr().Port()
	require.NotZero(t, port)
	require.ErrorIs(t, h.NewID().Listen(port, 1), syscall.EADDRINUSE)
	require.NoError(t, h.Destroy(id))
	require.NoError(t, h.NewID().Listen(port, 1))
}

func closeEndsNextEvent(t *testing.T, dev device.Device) {
	result := make(chan error)
	go func() {
		_, err := dev.NextEvent()
		result <- err
	}()
	require.NoError(t, dev.Close())
	require.ErrorIs(t, <-result, device.ErrClosed)
}
