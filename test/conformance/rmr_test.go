package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

func newRMR(t *testing.T, h *rig.Host, scope dat.RMRScope) *ia.RMR {
	t.Helper()
	if scope == dat.ScopeEP {
		h.Need(h.Attr.ScopeEP, "ScopeEP")
	} else {
		h.Need(h.Attr.ScopePZ, "ScopePZ")
	}
	rmr, err := h.Zone.NewRMR(ia.RMRConfig{Scope: scope})
	require.NoError(t, err)
	return rmr
}

// window is an RMR on a region that only it opens to the peer, and a connection.
type window struct {
	t           *testing.T
	rmr         *ia.RMR
	region      *ia.LMR
	owner, peer *rig.End
}

const windowSize = 64

func newWindow(t *testing.T, h *rig.Host, scope dat.RMRScope) window {
	w := window{t: t, rmr: newRMR(t, h, scope), region: h.Register(4*windowSize, dat.LocalAccess)}
	w.owner, w.peer = h.Pair()
	return w
}

func eachScope(t *testing.T, test func(*testing.T, *rig.Host, window)) {
	for _, scope := range []dat.RMRScope{dat.ScopeEP, dat.ScopePZ} {
		t.Run(scope.String(), func(t *testing.T) {
			rig.Each(t, func(t *testing.T, h *rig.Host) { test(t, h, newWindow(t, h, scope)) })
		})
	}
}

func (w window) part(n int) dat.Segment { return w.region.Segment(n*windowSize, windowSize) }

func (w window) bind(segment dat.Segment, privileges dat.Privileges) dat.Remote {
	w.t.Helper()
	remote, err := w.owner.PostBind(9, dat.CompletionDefault, w.rmr, segment, privileges)
	require.NoError(w.t, err)
	assert.Same(w.t, w.rmr, w.owner.Done(dat.OpBind, 9).Source)
	return remote
}

func (w window) write(remote dat.Remote) dat.Request {
	return rig.Transfer(dat.OpWrite, 1, remote, w.peer.Host.Data(windowSize).All())
}

// admits checks that remote lets the peer write to segment, and clears that again.
func (w window) admits(remote dat.Remote, segment dat.Segment) {
	w.t.Helper()
	w.peer.Do(w.write(remote))
	w.peer.Tell(w.owner)
	same(w.t, rig.Noise(windowSize), segment.Bytes(), "the window")
	clear(segment.Bytes())
	untouched(w.t, w.region.Bytes(), "the rest of the region")
}

// denies checks that a write to remote ends the connection.
func (w window) denies(remote dat.Remote) {
	w.t.Helper()
	offend(w.t, w.peer, w.owner, w.write(remote), dat.StatusRemoteAccess)
	untouched(w.t, w.region.Bytes(), "the region")
}

func TestRMROpensPartOfARegion(t *testing.T) {
	eachScope(t, func(t *testing.T, h *rig.Host, w window) {
		unbound := ia.RMRParam{RMRConfig: ia.RMRConfig{Scope: w.rmr.Scope()}, Zone: h.Zone}
		assert.Equal(t, unbound, rig.Get(t, w.rmr.Query))

		bound := unbound
		bound.Segment, bound.Privileges = w.part(1), dat.RemoteRead|dat.RemoteWrite
		bound.Remote = w.bind(bound.Segment, bound.Privileges)
		assert.Equal(t, bound, rig.Get(t, w.rmr.Query))
		w.admits(bound.Remote, w.part(1))

		copy(w.part(1).Bytes(), "through the window")
		w.owner.Tell(w.peer)
		sink := h.Peer().Zeros(windowSize)
		w.peer.Do(rig.Transfer(dat.OpRead, 1, bound.Remote, sink.All()))
		same(t, w.part(1).Bytes(), sink.Bytes(), "a read")
		refused(t, dat.ErrInvalidState, w.region.Close())
	})
}

func TestRebindKillsTheOldKey(t *testing.T) {
	eachScope(t, func(t *testing.T, _ *rig.Host, w window) {
		old := w.bind(w.part(0), dat.RemoteWrite)
		moved := w.bind(w.part(2), dat.RemoteWrite)
		assert.NotEqual(t, old.Key, moved.Key)
		w.admits(moved, w.part(2))
		w.denies(old)
	})
}

func TestUnbindShutsTheWindow(t *testing.T) {
	eachScope(t, func(t *testing.T, _ *rig.Host, w window) {
		assert.Zero(t, w.bind(dat.Segment{}, 0), "it need not be bound")
		remote := w.bind(w.part(0), dat.RemoteWrite)
		w.bind(dat.Segment{}, 0)
		assert.Zero(t, rig.Get(t, w.rmr.Query).Remote)
		w.denies(remote)
		require.NoError(t, w.region.Close())
	})
}

func TestClosingAnRMRShutsTheWindow(t *testing.T) {
	eachScope(t, func(t *testing.T, _ *rig.Host, w window) {
		remote := w.bind(w.part(0), dat.RemoteWrite)
		require.NoError(t, w.rmr.Close())
		refused(t, dat.ErrInvalidHandle, rig.Err(w.owner.PostBind(1, 0, w.rmr, w.part(0), dat.RemoteWrite)))
		w.denies(remote)
		require.NoError(t, w.region.Close())
	})
}

func TestWindowGrantsOnlyItsPrivileges(t *testing.T) {
	eachScope(t, func(_ *testing.T, _ *rig.Host, w window) {
		w.denies(w.bind(w.part(0), dat.RemoteRead))
	})
}

func TestWindowEndsWhereItWasBound(t *testing.T) {
	eachScope(t, func(_ *testing.T, h *rig.Host, w window) {
		remote := w.bind(w.part(1), dat.RemoteWrite)
		remote.Addr += windowSize
		if h.Adapter == testenv.RoCE { // whose driver enforces only the region's bounds
			remote.Addr += 2 * windowSize
		}
		w.denies(remote)
	})
}

func TestScopeSaysWhichConnectionsAWindowServes(t *testing.T) {
	eachScope(t, func(t *testing.T, h *rig.Host, w window) {
		remote := w.bind(w.part(0), dat.RemoteWrite)
		other := w
		other.owner, other.peer = h.Pair()
		if w.rmr.Scope() == dat.ScopeEP {
			other.denies(remote)
			w.admits(remote, w.part(0))
			require.NoError(t, w.owner.Close())
			assert.Zero(t, rig.Get(t, w.rmr.Query).Remote, "it ends with its connection")
			other.owner, other.peer = h.Pair()
		} else {
			require.NoError(t, w.owner.Close())
			other.admits(remote, w.part(0))
		}
		other.admits(other.bind(w.part(3), dat.RemoteWrite), w.part(3))
	})
}

func TestKeyMayBeSentRightAfterItsBind(t *testing.T) {
	eachScope(t, func(t *testing.T, h *rig.Host, w window) {
		message, inbox := h.Zeros(dat.RemoteSize), h.Peer().Zeros(dat.RemoteSize)
		for n := range 4 {
			w.peer.Recv(1, inbox.All())
			remote, err := w.owner.PostBind(2, dat.CompletionSuppress, w.rmr, w.part(n), dat.RemoteWrite)
			require.NoError(t, err)
			copy(message.Bytes(), remote.Encode())
			w.owner.Send(3, message.All())
			w.owner.Done(dat.OpSend, 3)
			w.peer.Done(dat.OpRecv, 1)
			remote, err = dat.ParseRemote(inbox.Bytes())
			require.NoError(t, err)
			w.admits(remote, w.part(n))
		}
	})
}

func TestSendWithInvalidate(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		w := newWindow(t, h, dat.ScopeEP)
		var remote dat.Remote
		for n := range 2 {
			remote = w.bind(w.part(n), dat.RemoteWrite)
			w.admits(remote, w.part(n))
			w.owner.Recv(1, h.Zeros(8).All())
			w.peer.Do(dat.Request{Op: dat.OpSend, Invalidate: remote.Key, Segments: []dat.Segment{h.Peer().Data(5).All()}})
			event := w.owner.Done(dat.OpRecvInvalidate, 1)
			assert.Equal(t, remote.Key, event.Invalidated)
			assert.Equal(t, 5, event.Length)
			assert.Zero(t, rig.Get(t, w.rmr.Query).Remote)
		}
		w.denies(remote)
		require.NoError(t, w.region.Close())
	})
}

func TestBadBindIsRefused(t *testing.T) {
	eachScope(t, func(t *testing.T, h *rig.Host, w window) {
		try := func(end *rig.End, rmr *ia.RMR, segment dat.Segment, privileges dat.Privileges) error {
			return rig.Err(end.PostBind(1, dat.CompletionDefault, rmr, segment, privileges))
		}
		refused(t, dat.ErrInvalidParameter, rig.Err(h.Zone.NewRMR(ia.RMRConfig{Scope: 9})))
		refused(t, dat.ErrInvalidState, try(h.NewEnd(ep.Config{}), w.rmr, w.part(0), dat.RemoteWrite), "unconnected")
		refused(t, dat.ErrInvalidParameter, try(w.owner, w.rmr, w.part(4), dat.RemoteWrite), "outside the region")
		refused(t, dat.ErrInvalidParameter, try(w.owner, w.rmr, w.part(0), 0x04))
		refused(t, dat.ErrPrivilegesViolation, try(w.owner, w.rmr, h.Register(8, dat.LocalRead).All(), dat.RemoteWrite))
		refused(t, dat.ErrProtectionViolation, try(w.peer, w.rmr, h.Peer().Zeros(8).All(), dat.RemoteWrite))
		narrow, _ := h.PairWith(ep.Config{RequestEVD: h.NewQueue(evd.Config{Streams: dat.StreamDTO}).EVD}, ep.Config{})
		refused(t, dat.ErrInvalidHandle, try(narrow, w.rmr, w.part(0), dat.RemoteWrite), "an EVD that takes no binds")

		w.admits(w.bind(w.part(0), dat.RemoteWrite), w.part(0))
	})
}
