package devicetest

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
)

var transferClauses = []clause{
	{"EveryTransferMovesExactlyItsBytes", func(_ *testing.T, near, far *Host) {
		a, b := Pair(near, far)
		CheckTransfers(a, b, 0, 1, 3, 64, 1025, 4096, 70_001, 300_000)
	}},
	{"CompletionsKeepTheirOrderAndSkipTheUnsignalled", completionsKeepTheirOrder},
	{"FenceWaitsForTheRead", fenceWaitsForTheRead},
	{"AtomicsAreAtomicAcrossConnections", atomicsAreAtomic},
}

// CheckTransfers has a send to b, write to it and read from it, with each size.
func CheckTransfers(a, b *End, sizes ...int) {
	t, attr := a.T, a.Dev.Attr()
	rng := rand.New(rand.NewPCG(1, 2))
	for _, size := range sizes {
		source := a.Random(size + 1)
		want := append(bytes.Clone(source.Bytes[:size]), 0)
		inbox, target, sink := b.Register(size+1, AllAccess), b.Register(size+1, AllAccess), a.Register(size+1, AllAccess)

		b.Recv(7, inbox.Scatter(rng, size+1, MaxSGE)...)
		a.Do(device.SendWR{Opcode: device.OpSend}, source.Scatter(rng, size, MaxSGE)...)
		assert.Equal(t, device.Completion{ID: 7, QP: b.QP.Num(), Length: uint32(size)}, b.Succeed())
		assert.True(t, bytes.Equal(want, inbox.Bytes), "send of %d", size)

		write := target.At(device.OpWrite, 0)
		if attr.Caps.Has(device.CapImmediate) {
			b.Recv(8)
			write.Opcode, write.Imm = device.OpWriteImm, 0x01020304
		}
		a.Do(write, source.Scatter(rng, size, MaxSGE)...)
		if write.Opcode == device.OpWriteImm {
			assert.Equal(t, device.Completion{
				ID: 8, QP: b.QP.Num(), Length: uint32(size), Imm: write.Imm, Kind: device.RecvWriteImm,
			}, b.Succeed())
		} else {
			a.Sync()
		}
		assert.True(t, bytes.Equal(want, target.Bytes), "write of %d", size)

		a.Do(target.At(device.OpRead, 0), sink.Scatter(rng, size, min(MaxSGE, attr.MaxReadSGE))...)
		assert.True(t, bytes.Equal(want, sink.Bytes), "read of %d", size)
	}
}

func completionsKeepTheirOrder(t *testing.T, near, far *Host) {
	const size = 100_000
	local, sink, remote := near.Random(size), near.Register(size, AllAccess), far.Random(2*size)
	a, _ := Pair(near, far)
	var want []device.WRID
	for id := range device.WRID(60) { // more reads than may be in flight
		wr, sge := remote.At(device.OpWrite, 0), local.All()
		if id%2 == 0 {
			wr, sge = remote.At(device.OpRead, size), sink.All()
		}
		wr.ID = id
		if id%3 == 0 {
			wr.Flags = 0
		} else {
			want = append(want, id)
		}
		a.Post(wr, sge)
	}
	for _, id := range want {
		assert.Equal(t, id, a.Succeed().ID)
	}
	assert.Empty(t, a.Drain())
}

func fenceWaitsForTheRead(t *testing.T, near, far *Host) {
	const size = 1 << 20
	source, inbox, relay := far.Random(size), far.Register(size, AllAccess), near.Register(size, AllAccess)
	a, b := Pair(near, far)
	b.Recv(1, inbox.All())
	a.Post(source.At(device.OpRead, 0), relay.All())
	a.Post(device.SendWR{ID: 1, Opcode: device.OpSend, Flags: device.SendFence | device.SendSignaled}, relay.All())
	a.Succeed()
	a.Succeed()
	b.Succeed()
	assert.True(t, bytes.Equal(source.Bytes, inbox.Bytes))
}

func atomicsAreAtomic(t *testing.T, near, far *Host) {
	near.Need(device.CapAtomics, "atomic operations")
	const connections, each = 3, 200
	counter := far.Register(8, AllAccess)
	var ends []*End
	var olds []Memory
	for range connections {
		olds = append(olds, near.Register(8*each, AllAccess))
		a, _ := Pair(near, far)
		ends = append(ends, a)
	}
	add := counter.At(device.OpFetchAdd, 0)
	add.CompareAdd = 1
	for i := range each {
		add.ID = device.WRID(i)
		for j, a := range ends {
			a.Post(add, olds[j].SGE(8*i, 8))
		}
	}
	seen := map[uint64]bool{}
	for j, a := range ends {
		for i := range each {
			a.Succeed()
			seen[binary.NativeEndian.Uint64(olds[j].Bytes[8*i:])] = true
		}
	}
	assert.Len(t, seen, connections*each)

	swap := counter.At(device.OpCompareSwap, 0)
	for _, step := range []struct{ compare, after uint64 }{{1, connections * each}, {connections * each, 99}} {
		swap.CompareAdd, swap.Swap = step.compare, 99
		ends[0].Do(swap, olds[0].SGE(0, 8))
		assert.EqualValues(t, connections*each, binary.NativeEndian.Uint64(olds[0].Bytes))
		assert.Equal(t, step.after, binary.NativeEndian.Uint64(counter.Bytes))
	}
}
