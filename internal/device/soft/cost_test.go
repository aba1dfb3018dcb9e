package soft

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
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
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop buffers")
	}
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		local, remote, got := a.random(1<<20), b.random(1<<20), make([]device.Completion, 1)
		other := a.random(1 << 20) // a second key defeats the key caches
		for _, size := range []int{64, 1 << 20} {
			wrs := []device.SendWR{
				remote.at(device.OpWrite, 0), remote.at(device.OpRead, 0), remote.at(device.OpFetchAdd, 0),
				{Opcode: device.OpSend, Flags: signalled | device.SendFence},
			}
			sges := []device.SGE{local.sge(0, size), other.sge(0, size), other.sge(0, 8), local.sge(0, size)}
			recvs, inbox := []device.RecvWR{{NumSGE: 1}}, []device.SGE{remote.all()}
			for _, spin := range []bool{false, true} {
				assert.Zero(t, testing.AllocsPerRun(50, func() {
					_, _ = b.qp.PostRecv(recvs, inbox)
					for i := range wrs {
						wrs[i].NumSGE = 1
						_, _ = a.qp.PostSend(wrs[i:i+1], sges[i:])
					}
					for range wrs {
						awaitOne(a.cq, b.cq, got, spin)
					}
					awaitOne(b.cq, a.cq, got, spin)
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
	near, far := newHost(t, Config{}), newHost(t, Config{})
	addr, nearCQ, farCQ := far.listen(), newCQ(near.dev, device.CQConfig{}), newCQ(far.dev, device.CQConfig{})
	var before int
	for i := range pairs + 1 {
		a, b := link(near.newEnd(device.QPConfig{RecvCQ: nearCQ}), far.newEnd(device.QPConfig{RecvCQ: farCQ}), addr)
		b.recv(1)
		a.send()
		b.succeed()
		if i == 0 {
			before = inUse()
		}
	}
	each := (inUse() - before) / (2 * pairs)
	t.Logf("%d bytes of heap for each end", each)
	assert.Less(t, each, limit)
}
