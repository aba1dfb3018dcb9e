package soft

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
)

// awaitOne takes one completion without allocating, as the harness's next does not.
func awaitOne(q, peer device.CQ, got []device.Completion, spin bool) {
	for armed := false; ; armed = !armed {
		switch n, _ := q.Poll(got[:1]); {
		case n == 1:
			return
		case spin:
			q.Progress()
			peer.Progress() // AllocsPerRun leaves no processor for its keeper
		case armed:
			q.Park()
		default:
			_ = q.Arm(false)
		}
	}
}

func TestTransfersDoNotAllocate(t *testing.T) {
	if emul.RaceDetector {
		t.Skip("the race detector makes sync.Pool drop buffers")
	}
	onEveryTransport(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		local, remote, got := a.Random(1<<20), b.Random(1<<20), make([]device.Completion, 1)
		other := a.Random(1 << 20) // a second key defeats the key caches
		for _, size := range []int{64, 1 << 20} {
			wrs := []device.SendWR{
				remote.At(device.OpWrite, 0), remote.At(device.OpRead, 0), remote.At(device.OpFetchAdd, 0),
				{Opcode: device.OpSend, Flags: signalled | device.SendFence},
			}
			sges := []device.SGE{local.SGE(0, size), other.SGE(0, size), other.SGE(0, 8), local.SGE(0, size)}
			recvs, inbox := []device.RecvWR{{NumSGE: 1}}, []device.SGE{remote.All()}
			for _, spin := range []bool{false, true} {
				assert.Zero(t, testing.AllocsPerRun(50, func() {
					_, _ = b.QP.PostRecv(recvs, inbox)
					for i := range wrs {
						wrs[i].NumSGE = 1
						_, _ = a.QP.PostSend(wrs[i:i+1], sges[i:])
					}
					for range wrs {
						awaitOne(a.CQ, b.CQ, got, spin)
					}
					awaitOne(b.CQ, a.CQ, got, spin)
				}), "size %d, spinning %v", size, spin)
				assert.Equal(t, device.StatusSuccess, got[0].Status)
			}
		}
	})
}

func TestIdleConnectionsAreSmall(t *testing.T) {
	const pairs, limit = 200, 8 << 10
	inUse := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	addr, nearCQ, farCQ := far.Listen(), near.NewCQ(), far.NewCQ()
	var before int
	for i := range pairs + 1 {
		a, b := devicetest.Link(near.NewEnd(device.QPConfig{RecvCQ: nearCQ}), far.NewEnd(device.QPConfig{RecvCQ: farCQ}), addr)
		b.Recv(1)
		a.Send()
		b.Succeed()
		if i == 0 {
			before = inUse()
		}
	}
	each := (inUse() - before) / (2 * pairs)
	t.Logf("%d bytes of heap for each end", each)
	assert.Less(t, each, limit)
}
