package conformance

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestWaitsForAReceiveAreCountedOrAbsent(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		ofAdapter := func() dat.Count { return rig.Get(t, server.Host.IA.Query).Counters.ReceiveWaits }
		if !ofAdapter().Present {
			require.True(t, h.Kernel(), "an embedded device counts them")
			assert.Zero(t, rig.Get(t, server.Query).Counters.ReceiveWaits)
			return
		}
		before := ofAdapter().Value
		client.Send(1, h.Data(8).All())
		rig.Until(t, "the message waits", func() bool { return ofAdapter().Value > before })
		server.Recv(2, server.Host.Zeros(8).All())
		server.Done(dat.OpRecv, 2)

		require.NoError(t, server.Disconnect(dat.Abrupt))
		if waits := rig.Get(t, server.Query).Counters.ReceiveWaits; !h.Kernel() {
			assert.True(t, waits.Present)
			assert.Positive(t, waits.Value, "the count outlives the queue pair")
		}
	})
}

func TestQueriesAndDumpsMayRaceWithClose(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		newObjects(t, h)
		started, ended := make(chan struct{}), make(chan error)
		go func() {
			err := h.IA.Dump(io.Discard)
			close(started)
			for err == nil {
				err = h.IA.Dump(io.Discard)
			}
			ended <- err
		}()
		rig.Await(t, started)
		require.NoError(t, h.IA.Close())
		refused(t, dat.ErrInvalidHandle, rig.Await(t, ended))
	})
}
