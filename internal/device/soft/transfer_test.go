package soft

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

// scatter cuts the first size bytes of m into up to four SGEs.
func scatter(rng *rand.Rand, m memory, size int) (sges []device.SGE) {
	for offset := 0; offset < size; {
		n := size - offset
		if len(sges) < 3 {
			n = 1 + rng.IntN(n)
		}
		sges, offset = append(sges, m.sge(offset, n)), offset+n
	}
	return sges
}

func TestEveryTransferMovesExactlyItsBytes(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		rng := rand.New(rand.NewPCG(1, 2))
		for _, size := range []int{
			0, 1, 2, 3, 4, copyLimit, copyLimit + 1, directMin + 3, stagedRead + 1,
			maxPayload - 1, maxPayload, maxPayload + 1, largeSize, 3*turnBytes + 5,
		} {
			source := a.random(size + 1)
			want := append(bytes.Clone(source.bytes[:size]), 0)
			inbox, target, sink := b.register(size+1, allAccess), b.register(size+1, allAccess), a.register(size+1, allAccess)

			b.recv(7, scatter(rng, inbox, size+1)...)
			a.do(device.SendWR{Opcode: device.OpSend}, scatter(rng, source, size)...)
			assert.Equal(t, device.Completion{ID: 7, QP: b.qp.Num(), Length: uint32(size)}, b.succeed())
			assert.True(t, bytes.Equal(want, inbox.bytes), "send of %d", size)

			b.recv(8)
			write := target.at(device.OpWriteImm, 0)
			write.Imm = 0x01020304
			a.do(write, scatter(rng, source, size)...)
			assert.Equal(t, device.Completion{
				ID: 8, QP: b.qp.Num(), Length: uint32(size), Imm: write.Imm, Kind: device.RecvWriteImm,
			}, b.succeed())
			assert.True(t, bytes.Equal(want, target.bytes), "write of %d", size)

			a.do(target.at(device.OpRead, 0), scatter(rng, sink, size)...)
			assert.True(t, bytes.Equal(want, sink.bytes), "read of %d", size)
		}
	})
}

func TestCompletionsKeepTheirOrderAndSkipTheUnsignalled(t *testing.T) {
	a, b := newPair(t, Config{})
	local, remote := a.random(100_000), b.random(200_000)
	sink := a.register(100_000, device.AccessLocalWrite)
	var want []device.WRID
	for id := range device.WRID(60) { // more reads than may be in flight
		wr, sge := remote.at(device.OpWrite, 0), local.all()
		if id%2 == 0 {
			wr, sge = remote.at(device.OpRead, 100_000), sink.all()
		}
		if wr.ID = id; id%3 == 0 {
			wr.Flags = 0
		} else {
			want = append(want, id)
		}
		a.post(wr, sge)
	}
	for _, id := range want {
		assert.Equal(t, id, a.succeed().ID)
	}
	assert.Empty(t, a.drain())
}

func TestBothSidesReadAndWriteAtOnce(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		const size = 8 << 20 // more than the sockets hold
		a, b := newPair(t, config)
		var sources, copies []memory
		for _, ends := range [][2]*end{{a, b}, {b, a}} {
			near, far := ends[0], ends[1]
			source, target, sink := near.random(size), far.register(size, allAccess), near.register(size, allAccess)
			near.post(target.at(device.OpWrite, 0), source.all())
			near.post(target.at(device.OpRead, 0), sink.all())
			sources, copies = append(sources, source), append(copies, sink)
		}
		for i, e := range []*end{a, b} {
			e.succeed()
			e.succeed()
			assert.True(t, bytes.Equal(sources[i].bytes, copies[i].bytes))
		}
	})
}

func TestFenceWaitsForTheRead(t *testing.T) {
	a, b := newPair(t, Config{})
	source, inbox, relay := b.random(1<<20), b.register(1<<20, allAccess), a.register(1<<20, allAccess)
	b.recv(1, inbox.all())
	a.post(source.at(device.OpRead, 0), relay.all())
	a.post(device.SendWR{Opcode: device.OpSend, Flags: device.SendFence}, relay.all())
	b.succeed()
	assert.True(t, bytes.Equal(source.bytes, inbox.bytes))
}

func TestAtomicsAreAtomicAcrossConnections(t *testing.T) {
	const connections, each = 3, 200
	near, far := newHost(t, Config{}), newHost(t, Config{})
	addr, counter := far.listen(), far.register(8, allAccess)
	var ends []*end
	var olds []memory
	for range connections {
		a, _ := link(near.newEnd(device.QPConfig{}), far.newEnd(device.QPConfig{}), addr)
		ends, olds = append(ends, a), append(olds, a.register(8*each, allAccess))
	}
	add := counter.at(device.OpFetchAdd, 0)
	add.CompareAdd = 1
	for i := range each {
		for j, a := range ends {
			a.post(add, olds[j].sge(8*i, 8))
		}
	}
	seen := map[uint64]bool{}
	for j, a := range ends {
		for i := range each {
			a.succeed()
			seen[binary.NativeEndian.Uint64(olds[j].bytes[8*i:])] = true
		}
	}
	assert.Len(t, seen, connections*each)

	swap := counter.at(device.OpCompareSwap, 0)
	for _, step := range []struct{ compare, after uint64 }{{1, connections * each}, {connections * each, 99}} {
		swap.CompareAdd, swap.Swap = step.compare, 99
		ends[0].do(swap, olds[0].sge(0, 8))
		assert.EqualValues(t, connections*each, binary.NativeEndian.Uint64(olds[0].bytes))
		assert.Equal(t, step.after, binary.NativeEndian.Uint64(counter.bytes))
	}
}

func TestOnlyASolicitedMessageEndsASolicitedWait(t *testing.T) {
	a, b := newPair(t, Config{})
	woken := &b.cq.(*cq).waiter.woken
	for _, op := range []device.Opcode{device.OpSend, device.OpWriteImm} {
		b.recv(1)
		b.recv(2)
		require.NoError(t, b.cq.Arm(true))
		a.post(device.SendWR{Opcode: op})
		a.sync()
		assert.False(t, woken.Load())
		a.post(device.SendWR{Opcode: op, Flags: device.SendSolicited})
		b.cq.Park()
		assert.Len(t, b.drain(), 2)
	}
}

func TestMessageWaitsForItsReceive(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		config.ReceiveWait = patience
		a, b := newPair(t, config)
		source, inbox := a.random(100_000), b.register(100_000, allAccess)
		for range 3 {
			a.send(source.all())
		}
		for range 3 {
			b.until(starved)
			clear(inbox.bytes)
			b.recv(1, inbox.all())
			b.succeed()
			assert.True(t, bytes.Equal(source.bytes, inbox.bytes))
		}
	})
}

func TestMessageThatFindsNoReceiveEndsTheConnection(t *testing.T) {
	a, b := newPair(t, Config{ReceiveWait: brief})
	a.post(device.SendWR{ID: 5, Opcode: device.OpSend}, a.register(64<<20, 0).all())
	require.ErrorIs(t, b.expectBroken(), syscall.ENOBUFS)
	require.ErrorContains(t, a.expectBroken(), "no receive posted")
	assert.EqualValues(t, 5, a.complete(device.StatusRNRRetryExceeded).ID)
}

func TestSharedReceiveQueue(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{ReceiveWait: patience})
	srq, err := far.pd.CreateSRQ(2, 1)
	require.NoError(t, err)
	shared, addr := device.QPConfig{SRQ: srq, RecvCQ: newCQ(far.dev, device.CQConfig{})}, far.listen()
	a1, b1 := link(near.newEnd(device.QPConfig{}), far.newEnd(shared), addr)
	a2, b2 := link(near.newEnd(device.QPConfig{}), far.newEnd(shared), addr)

	n, err := srq.PostRecv([]device.RecvWR{{ID: 1}, {ID: 2}, {ID: 3}}, nil)
	require.ErrorIs(t, err, syscall.ENOMEM)
	assert.Equal(t, 2, n)
	require.ErrorIs(t, srq.Resize(1), syscall.EINVAL)
	require.NoError(t, srq.Resize(3))
	_, err = srq.PostRecv([]device.RecvWR{{ID: 3}}, nil)
	require.NoError(t, err)

	require.NoError(t, srq.SetLimit(2))
	a1.send()
	assert.EqualValues(t, 1, b1.succeed().ID)
	assert.Empty(t, far.events)
	a2.send()
	assert.EqualValues(t, 2, b2.succeed().ID)
	assert.Equal(t, srq, far.expect(device.SRQLimit).SRQ)
	a1.send()
	b1.succeed()

	// Those that wait are served in the order that they came.
	a2.send()
	b2.until(starved)
	a1.send()
	b1.until(starved)
	_, err = srq.PostRecv([]device.RecvWR{{ID: 4}, {ID: 5}}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 4, b2.succeed().ID)
	assert.EqualValues(t, 5, b1.succeed().ID)
	assert.Empty(t, far.events, "the limit is reported once")
}

func TestSharedReceivesUseTheirQueuesZone(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{})
	srq, err := far.pd.CreateSRQ(1, 1)
	require.NoError(t, err)
	_, err = srq.PostRecv([]device.RecvWR{{NumSGE: 1}}, []device.SGE{far.random(8).all()})
	require.NoError(t, err)
	far.pd, _ = far.dev.AllocPD()
	a, b := link(near.newEnd(device.QPConfig{}), far.newEnd(device.QPConfig{SRQ: srq}), far.listen())
	a.send(a.random(8).all())
	b.succeed()
}

func TestBadPostsAreRefused(t *testing.T) {
	a, _ := newPair(t, Config{})
	m := a.random(16)
	huge := device.SGE{Length: maxMessage}
	for name, post := range map[string]struct {
		op   device.Opcode
		sges []device.SGE
	}{
		"unknown operation": {op: opBind},
		"short atomic":      {device.OpFetchAdd, []device.SGE{m.sge(0, 4)}},
		"too many segments": {device.OpSend, make([]device.SGE, 5)},
		"too long":          {device.OpSend, []device.SGE{huge, huge}},
	} {
		n, err := a.qp.PostSend([]device.SendWR{{}, {Opcode: post.op, NumSGE: uint16(len(post.sges))}}, post.sges)
		require.ErrorIs(t, err, syscall.EINVAL, name)
		assert.Equal(t, 1, n, name)
	}
	a.sync()
	_, err := a.newEnd(device.QPConfig{}).qp.PostSend([]device.SendWR{{}}, nil)
	require.ErrorIs(t, err, syscall.ENOTCONN)
}

func TestBurstArrivesThoughItsProgramNeverReturns(t *testing.T) {
	a, b := newPair(t, Config{})
	wrs := []device.SendWR{{Opcode: device.OpSend}}
	for range 100 {
		b.recv(1)
	}
	for range 100 {
		_, _ = a.qp.PostSend(wrs, nil)
	}
	for range 100 {
		b.succeed()
	}
}

// Whoever spun or waited last, reads must be served once nobody does.
func TestOneSidedOperationsOutliveAWaiter(t *testing.T) {
	a, b := newPair(t, Config{})
	for _, wait := range []func(){
		func() { b.succeed() },
		func() {
			for deadline := time.Now().Add(patience); !b.cq.Progress(); {
				require.True(t, time.Now().Before(deadline))
			}
			for range 200 {
				b.cq.Progress()
			}
			b.succeed()
		},
	} {
		for range 50 {
			b.recv(1)
			a.send()
			wait()
		}
		a.sync()
	}
}

// More queues than pollers, so that waiters follow, lead and spin side by side.
func TestManyWaitersShareThePollers(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{})
	addr := far.listen()
	var players []func()
	for i := range 2*len(near.dev.pollers) + 1 {
		a, b := link(near.newEnd(device.QPConfig{}), far.newEnd(device.QPConfig{}), addr)
		for _, e := range []*end{a, b} {
			players = append(players, func() {
				for range 100 {
					e.recv(1)
					e.send()
					for spins := 100 * (i % 2); spins > 0 && !e.cq.Progress(); spins-- {
						continue
					}
					e.succeed()
				}
			})
		}
	}
	var group sync.WaitGroup
	for _, play := range players {
		group.Go(play)
	}
	group.Wait()
}

func TestQueuePairJoinsQueuesOfDifferentPollers(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{})
	first, second := near.newEnd(device.QPConfig{}), near.newEnd(device.QPConfig{})
	a, b := link(near.newEnd(device.QPConfig{RecvCQ: first.cq, SendCQ: second.cq}), far.newEnd(device.QPConfig{}), far.listen())
	for range 20 {
		a.cq = first.cq
		a.recv(1)
		b.send()
		a.succeed()
		a.cq = second.cq
		a.sync()
	}
}

func TestWakeEndsTheNextPark(t *testing.T) {
	a, _ := newPair(t, Config{})
	for _, q := range []device.CQ{a.cq, newCQ(a.dev, device.CQConfig{})} {
		for range 200 {
			q.Wake()
			q.Park()
			go q.Wake()
			q.Park()
		}
	}
	a.sync()
}

// With one processor, only preemption lets the keeper run beside such a program.
func TestOneSidedOperationsProceedWhileTheProgramComputes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	a, b := newPair(t, Config{})
	for range 3 {
		b.recv(1)
		a.send()
		b.succeed()
		a.post(device.SendWR{Opcode: device.OpRead, Flags: signalled})
		for deadline := time.Now().Add(patience); len(a.drain()) == 0; {
			require.True(t, time.Now().Before(deadline))
		}
	}
}
