package soft

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
)

// mapFile registers a mapped file of size bytes.
func mapFile(h *host, size int) (memory, *os.File) {
	file, err := os.Create(h.T.TempDir() + "/mapped")
	require.NoError(h.T, err)
	h.Own(file.Close)
	require.NoError(h.T, file.Truncate(int64(size)))
	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(h.T, err)
	h.Own(func() error { return unix.Munmap(mapped) })
	return h.RegisterBytes(mapped, allAccess), file
}

// In each use, a's last page is bad. Small payloads are copied, and large ones are summed
// in place or go straight through system calls.
func TestPageFaultCostsOneConnection(t *testing.T) {
	const size = 1 << 20
	page := os.Getpagesize()
	spoilers := map[string]func(memory, *os.File) error{
		"read-only":    func(m memory, _ *os.File) error { return unix.Mprotect(m.Bytes[size-page:], unix.PROT_READ) },
		"inaccessible": func(m memory, _ *os.File) error { return unix.Mprotect(m.Bytes[size-page:], unix.PROT_NONE) },
		"truncated":    func(_ memory, f *os.File) error { return f.Truncate(int64(size - page)) },
	}
	type scene struct {
		a, b      *end
		bad, good memory
		n         int
	}
	local := func(op device.Opcode) func(scene) {
		return func(s scene) {
			s.b.Recv(1, s.good.All())
			s.a.Post(s.good.At(op, 0), s.bad.SGE(size-s.n, s.n))
		}
	}
	remote := func(op device.Opcode) func(scene) {
		return func(s scene) { s.b.Post(s.bad.At(op, size-s.n), s.good.SGE(0, s.n)) }
	}
	small, both := []int{8}, []int{8, size}
	uses := map[string]struct {
		stores, ownRequest bool
		sizes              []int
		use                func(scene)
	}{
		"send":          {false, true, both, local(device.OpSend)},
		"write":         {false, true, both, local(device.OpWrite)},
		"read":          {true, true, both, local(device.OpRead)},
		"atomic":        {true, true, small, local(device.OpFetchAdd)},
		"peer's write":  {true, false, both, remote(device.OpWrite)},
		"peer's read":   {false, false, both, remote(device.OpRead)},
		"peer's atomic": {true, false, small, remote(device.OpFetchAdd)},
		"receive": {true, true, both, func(s scene) {
			s.a.Recv(1, s.bad.SGE(size-s.n, s.n))
			s.b.Send(s.good.SGE(0, s.n))
		}},
	}
	onEveryTransport(t, func(t *testing.T, config Config) {
		near, far := newHost(t, config), newHost(t, config)
		bystander, _ := devicetest.Pair(near, far)
		good := far.Random(size)
		for how, spoil := range spoilers {
			bad, file := mapFile(near, size)
			require.NoError(t, spoil(bad, file))
			for name, use := range uses {
				if how == "read-only" && !use.stores {
					continue
				}
				for _, n := range use.sizes {
					t.Logf("%s of %d bytes, %s", name, n, how)
					a, b := devicetest.Pair(near, far)
					use.use(scene{a, b, bad, good, n})
					require.ErrorIs(t, a.ExpectBroken(), emul.ErrPageFault)
					require.Error(t, b.ExpectBroken())
					if use.ownRequest {
						a.Complete(device.StatusLocalProtection)
					}
				}
			}
			require.NoError(t, bad.Close(), "it returns only if no fault left the region held")
		}
		bystander.Sync()
	})
}

// A touch after Deregister would end the connection with a page fault instead.
func TestUnmappedAfterDeregister(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		for _, op := range []device.Opcode{device.OpWrite, device.OpRead} {
			a, b := newPair(t, config)
			local := a.Random(1 << 20)
			target, _ := mapFile(b.Host, 1<<20)
			for range 50 {
				a.Post(target.At(op, 0), local.All())
			}
			a.Completion()
			require.NoError(t, target.Close())
			require.NoError(t, unix.Mprotect(target.Bytes, unix.PROT_NONE))
			a.Post(target.At(op, 0), local.All())
			require.ErrorContains(t, b.ExpectBroken(), "revoked")
		}
	})
}
