package conformance

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestReadOnlyMappingCanBeOfferedForReads(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size = 1 << 16
		mapped, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		require.NoError(t, err)
		copy(mapped, rig.Noise(size))
		require.NoError(t, syscall.Mprotect(mapped, syscall.PROT_READ))
		offered, err := h.Zone.Register(mapped, dat.LocalRead|dat.RemoteRead)
		require.NoError(t, err)

		owner, reader := h.Pair()
		read := func(remote dat.Remote) []byte {
			target := reader.Host.Register(remote.Length, dat.ReadTarget)
			reader.Do(rig.Transfer(dat.OpRead, 1, remote, target.All()))
			return target.Bytes()
		}
		same(t, mapped, read(offered.Remote()), "what was read")

		if h.Attr.ScopeEP && h.Kernel() {
			rmr, other := newRMR(t, h, dat.ScopeEP), h.Data(64)
			remote, err := owner.PostBind(2, 0, rmr, other.All(), dat.RemoteRead)
			require.NoError(t, err)
			owner.Done(dat.OpBind, 2)
			refused(t, dat.ErrPrivilegesViolation, rig.Err(owner.PostBind(3, 0, rmr, offered.All(), dat.RemoteRead)))
			same(t, other.Bytes(), read(remote), "the window after a refused bind")
		}
		require.NoError(t, offered.Close())
		require.NoError(t, syscall.Munmap(mapped))
	})
}
