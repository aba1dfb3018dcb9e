package ia_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

func TestCloseFlushesInSilence(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.events.Resize(2))
		for cookie := range dat.Cookie(8) {
			require.NoError(t, r.ep.PostRecv(cookie, r.memory))
		}
		connected(r)
		require.NoError(t, r.ep.Close())
		_, err := r.adapter.AsyncEVD().Dequeue()
		assert.ErrorIs(t, err, dat.ErrQueueEmpty, "flushes that nobody will see are no overflow")
	})
}

func TestModifyKeepsAReservedEndpointsRequest(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connected(r)
		require.NoError(t, r.ep.Disconnect(dat.Abrupt))
		require.NoError(t, r.ep.Reset())
		_, err := r.adapter.Listen(7, r.events, ia.ListenOptions{Reserved: r.ep})
		require.NoError(t, err)
		listener := r.id()
		listener.Request(peer, nil)
		spent := listener.Request(peer, nil)
		r.next(dat.Disconnected)
		assert.Empty(t, spent.Record().RejectData, "a spent service point has no full backlog to report")

		require.NoError(t, r.ep.Modify(r.zone, ep.Config{EVD: r.adapter.AsyncEVD()}))
		assert.Same(t, r.ep, ep.Of(r.next(dat.ConnectionRequest)))
	})
}

func TestHandlesThatNoConstructorMade(t *testing.T) {
	require.ErrorIs(t, new(ep.EP).Close(), dat.ErrInvalidHandle)
	require.ErrorIs(t, new(evd.EVD).Close(), dat.ErrInvalidHandle)
	_, err := ia.Open("soft:127.0.0.1", ia.Config{Provider: new(ia.IA)})
	require.ErrorIs(t, err, dat.ErrInvalidParameter)
}
