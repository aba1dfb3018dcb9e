package soft

import (
	"bytes"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
)

func TestContract(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		devicetest.Run(t, func(t *testing.T) device.Device { return openDevice(t, config) })
	})
}

func TestTransfersAroundEveryThreshold(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		devicetest.CheckTransfers(a, b, 0, 1, 2, 3, 4, minPayload+1, copyLimit, copyLimit+1, directMin+3, stagedRead+1,
			maxPayload-1, maxPayload, maxPayload+1, largeSize, 3*turnBytes+5)
	})
}

func TestBothSidesReadAndWriteAtOnce(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		const size = 8 << 20 // more than the sockets hold
		a, b := newPair(t, config)
		var sources, copies []memory
		for _, ends := range [][2]*end{{a, b}, {b, a}} {
			near, far := ends[0], ends[1]
			source, target, sink := near.Random(size), far.Register(size, allAccess), near.Register(size, allAccess)
			near.Post(target.At(device.OpWrite, 0), source.All())
			near.Post(target.At(device.OpRead, 0), sink.All())
			sources, copies = append(sources, source), append(copies, sink)
		}
		for i, e := range []*end{a, b} {
			e.Succeed()
			e.Succeed()
			assert.True(t, bytes.Equal(sources[i].Bytes, copies[i].Bytes))
		}
	})
}

func TestOnlyASolicitedMessageEndsASolicitedWait(t *testing.T) {
	a, b := newPair(t, Settings{})
	for _, op := range []device.Opcode{device.OpSend, device.OpWriteImm} {
		b.Recv(1)
		b.Recv(2)
		require.NoError(t, b.CQ.Arm(true))
		a.Post(device.SendWR{Opcode: op})
		a.Sync()
		// If the first message had woken the queue, Park would not wait for the second.
		time.AfterFunc(brief/4, func() { a.Post(device.SendWR{Opcode: op, Flags: device.SendSolicited}) })
		b.CQ.Park()
		assert.Len(t, b.Drain(), 2)
	}
}

func TestMessageWaitsForItsReceive(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		config.ReceiveWait = patience
		a, b := newPair(t, config)
		source, inbox := a.Random(100_000), b.Register(100_000, allAccess)
		for range 3 {
			a.Send(source.All())
		}
		for range 3 {
			until(b, starved)
			clear(inbox.Bytes)
			b.Recv(1, inbox.All())
			b.Succeed()
			assert.True(t, bytes.Equal(source.Bytes, inbox.Bytes))
		}
	})
}

func TestMessageThatFindsNoReceiveEndsTheConnection(t *testing.T) {
	a, b := newPair(t, Settings{ReceiveWait: brief})
	a.Post(device.SendWR{ID: 5, Opcode: device.OpSend}, a.Register(64<<20, 0).All())
	require.ErrorIs(t, b.ExpectBroken(), syscall.ENOBUFS)
	require.ErrorContains(t, a.ExpectBroken(), "no receive posted")
	assert.EqualValues(t, 5, a.Complete(device.StatusRNRRetryExceeded).ID)
}

func TestSharedReceiveQueue(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{ReceiveWait: patience})
	srq, err := far.PD.CreateSRQ(2, 1)
	require.NoError(t, err)
	shared, addr := device.QPConfig{SRQ: srq, RecvCQ: far.NewCQ()}, far.Listen()
	a1, b1 := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(shared), addr)
	a2, b2 := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(shared), addr)

	n, err := srq.PostRecv([]device.RecvWR{{ID: 1}, {ID: 2}, {ID: 3}}, nil)
	require.ErrorIs(t, err, syscall.ENOMEM)
	assert.Equal(t, 2, n)
	require.ErrorIs(t, srq.Resize(1), syscall.EINVAL)
	require.NoError(t, srq.Resize(3))
	_, err = srq.PostRecv([]device.RecvWR{{ID: 3}}, nil)
	require.NoError(t, err)

	require.NoError(t, srq.SetLimit(2))
	a1.Send()
	assert.EqualValues(t, 1, b1.Succeed().ID)
	assert.Empty(t, far.Events)
	a2.Send()
	assert.EqualValues(t, 2, b2.Succeed().ID)
	assert.Equal(t, srq, far.Expect(device.SRQLimit).SRQ)
	a1.Send()
	b1.Succeed()

	// Those that wait are served in the order that they came.
	a2.Send()
	until(b2, starved)
	a1.Send()
	until(b1, starved)
	_, err = srq.PostRecv([]device.RecvWR{{ID: 4}, {ID: 5}}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 4, b2.Succeed().ID)
	assert.EqualValues(t, 5, b1.Succeed().ID)
	assert.Empty(t, far.Events, "the limit is reported once")
}

func TestSharedReceivesUseTheirQueuesZone(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	srq, err := far.PD.CreateSRQ(1, 1)
	require.NoError(t, err)
	_, err = srq.PostRecv([]device.RecvWR{{NumSGE: 1}}, []device.SGE{far.Random(8).All()})
	require.NoError(t, err)
	far.PD, _ = far.Dev.AllocPD()
	a, b := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{SRQ: srq}), far.Listen())
	a.Send(a.Random(8).All())
	b.Succeed()
}

func TestBadPostsAreRefused(t *testing.T) {
	a, _ := newPair(t, Settings{})
	m := a.Random(16)
	huge := device.SGE{Length: emul.MaxMessage}
	for name, post := range map[string]struct {
		op   device.Opcode
		sges []device.SGE
	}{
		"unknown operation": {op: 8},
		"short atomic":      {device.OpFetchAdd, []device.SGE{m.SGE(0, 4)}},
		"too many segments": {device.OpSend, make([]device.SGE, 5)},
		"too long":          {device.OpSend, []device.SGE{huge, huge}},
	} {
		n, err := a.QP.PostSend([]device.SendWR{{}, {Opcode: post.op, NumSGE: uint16(len(post.sges))}}, post.sges)
		require.ErrorIs(t, err, syscall.EINVAL, name)
		assert.Equal(t, 1, n, name)
	}
	a.Sync()
	_, err := a.NewEnd(device.QPConfig{}).QP.PostSend([]device.SendWR{{}}, nil)
	require.ErrorIs(t, err, syscall.ENOTCONN)
}

func TestBurstArrivesThoughItsProgramNeverReturns(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		wrs := []device.SendWR{{Opcode: device.OpSend}}
		for range 100 {
			b.Recv(1)
		}
		for range 100 {
			_, _ = a.QP.PostSend(wrs, nil)
		}
		for range 100 {
			b.Succeed()
		}
	})
}

// Whoever spun or waited last, reads must be served once nobody does.
func TestOneSidedOperationsOutliveAWaiter(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		a, b := newPair(t, config)
		for _, wait := range []func(){
			func() { b.Succeed() },
			func() {
				for deadline := time.Now().Add(patience); !b.CQ.Progress(); {
					require.True(t, time.Now().Before(deadline))
				}
				for range 200 {
					b.CQ.Progress()
				}
				b.Succeed()
			},
		} {
			for range 50 {
				b.Recv(1)
				a.Send()
				wait()
			}
			a.Sync()
		}
	})
}

// More queues than pollers, so that waiters follow, lead and spin side by side.
func TestManyWaitersShareThePollers(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		near, far := newHost(t, config), newHost(t, config)
		addr := far.Listen()
		var players []func()
		for i := range 2*emul.PollerCount() + 1 {
			a, b := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{}), addr)
			for _, e := range []*end{a, b} {
				players = append(players, func() {
					for range 100 {
						e.Recv(1)
						e.Send()
						for spins := 100 * (i % 2); spins > 0 && !e.CQ.Progress(); spins-- {
							continue
						}
						e.Succeed()
					}
				})
			}
		}
		var group sync.WaitGroup
		for _, play := range players {
			group.Go(play)
		}
		group.Wait()
	})
}

func TestQueuePairJoinsQueuesOfDifferentPollers(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		near, far := newHost(t, config), newHost(t, config)
		first, second := near.NewEnd(device.QPConfig{}), near.NewEnd(device.QPConfig{})
		a, b := devicetest.Link(near.NewEnd(device.QPConfig{RecvCQ: first.CQ, SendCQ: second.CQ}), far.NewEnd(device.QPConfig{}), far.Listen())
		for range 20 {
			a.CQ = first.CQ
			a.Recv(1)
			b.Send()
			a.Succeed()
			a.CQ = second.CQ
			a.Sync()
		}
	})
}

func TestWakeEndsTheNextPark(t *testing.T) {
	a, _ := newPair(t, Settings{})
	for _, q := range []device.CQ{a.CQ, a.NewCQ()} {
		for range 200 {
			q.Wake()
			q.Park()
			go q.Wake()
			q.Park()
		}
	}
	a.Sync()
}

// With one processor, only preemption lets the keeper run beside such a program.
func TestOneSidedOperationsProceedWhileTheProgramComputes(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		a, b := newPair(t, config)
		for range 3 {
			b.Recv(1)
			a.Send()
			b.Succeed()
			a.Post(device.SendWR{Opcode: device.OpRead, Flags: signalled})
			for deadline := time.Now().Add(patience); len(a.Drain()) == 0; {
				require.True(t, time.Now().Before(deadline))
			}
		}
	})
}
