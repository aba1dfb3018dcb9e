package rc

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

const ok = device.StatusSuccess

var send = device.SendWR{Opcode: device.OpSend}

func everything(*wire.Header) bool { return true }

func TestLossesAreMendedWithoutTheTimer(t *testing.T) {
	for name, c := range map[string]struct {
		op   device.Opcode
		lose func(a, b *end)
	}{
		"a request":        {device.OpWrite, func(a, _ *end) { a.loseFirst(1, wire.WriteMiddle) }},
		"a request twice":  {device.OpWrite, func(a, _ *end) { a.loseFirst(2, wire.WriteFirst) }},
		"a response":       {device.OpRead, func(_, b *end) { b.loseFirst(1, wire.ReadResponseMiddle) }},
		"a response twice": {device.OpRead, func(_, b *end) { b.loseFirst(2, wire.ReadResponseFirst) }},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testConfig(), func(t *testing.T, a, b *end) {
				local, remote := a.noise(20*testMTU, 1), b.noise(20*testMTU, 2)
				c.lose(a, b)
				a.post(remote.at(c.op, 0), local.all())
				run(minTimeout / 2)
				a.completes(ok)
				assert.Equal(t, local.bytes, remote.bytes)
				assert.Less(t, a.requester.window.size, initialWindow)
				assert.Positive(t, a.Counts().Retransmissions.Value)
			})
		})
	}
}

func TestProgressIsAcknowledgedAheadOfANAK(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, _, b *end) {
		first := testConfig().RecvPSN
		b.lose(everything)
		b.recv(0, b.noise(10*testMTU, 1).all())
		b.inject(wire.Header{Opcode: wire.SendFirst, PSN: first}, make([]byte, testMTU))
		// Packet 1 is lost twice, and then packet 2.
		for _, n := range []int{2, 3, 2, 1, 3} {
			b.inject(wire.Header{Opcode: wire.SendMiddle, PSN: first.Add(n)}, make([]byte, testMTU))
		}
		answer := func(syndrome wire.Syndrome, n int) wire.Header {
			return wire.Header{Syndrome: syndrome, PSN: first.Add(n)}
		}
		var answers []wire.Header
		for _, h := range b.sent {
			answers = append(answers, answer(h.Syndrome, h.PSN.Sub(first)))
		}
		assert.Equal(t, []wire.Header{
			answer(wire.ACK, 0), answer(wire.NAKSequence, 1), answer(wire.NAKSequence, 1), answer(wire.ACK, 1), answer(wire.NAKSequence, 2),
		}, answers)
	})
}

func TestASilentPeerGetsAllItsTime(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, _ *end) {
		a.lose(everything)
		a.post(send, nil)
		a.post(send, nil)
		run(7*time.Second - 1)
		a.completes()
		run(1)
		a.completes(device.StatusRetryExceeded, device.StatusFlushed)
		require.ErrorIs(t, a.failures()[0], syscall.ETIMEDOUT)
		assert.Zero(t, a.Delivered())
	})
}

// A path that drops only long packets lets the later ones report the loss, again and again.
func TestAPacketThatIsAlwaysLostEndsTheConnection(t *testing.T) {
	for op, lost := range map[device.Opcode]wire.Opcode{device.OpWrite: wire.WriteFirst, device.OpRead: wire.ReadResponseFirst} {
		simulate(t, testConfig(), func(t *testing.T, a, b *end) {
			for _, e := range []*end{a, b} {
				e.lose(func(h *wire.Header) bool { return h.Opcode == lost })
			}
			a.post(b.noise(4*testMTU, 1).at(op, 0), a.noise(4*testMTU, 2).all())
			run(time.Second)
			require.Less(t, a.Counts().Retransmissions.Value, uint64(100), "its tries slow down")
			a.completes()
			run(7 * time.Second)
			a.completes(device.StatusRetryExceeded)
		})
	}
}

func TestReceiverNotReady(t *testing.T) {
	config := testConfig()
	simulate(t, config, func(t *testing.T, a, b *end) {
		a.post(send, a.noise(10*testMTU, 1).all())
		run(time.Minute)
		a.completes()
		assert.Less(t, a.count(wire.SendFirst), int(time.Minute/maxRNRPause)+50, "its tries slow down")
		assert.Equal(t, 8, a.count(wire.SendMiddle), "and are of one packet")
		b.recv(0, b.noise(10*testMTU, 2).all())
		run(2 * maxRNRPause)
		a.completes(ok)
	})
	config.RNRRetries, config.RNRTimer = 3, 26
	simulate(t, config, func(t *testing.T, a, b *end) {
		a.post(send, nil)
		run(3 * device.RNRDelay(26))
		a.completes()
		run(time.Millisecond)
		a.completes(device.StatusRNRRetryExceeded)
		assert.Equal(t, 4, a.count(wire.SendOnly))
		assert.Empty(t, b.failures())
	})
}

func TestCongestionSlowsTheSender(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, b *end) {
		a.lose(everything)
		a.post(send, a.noise(100*testMTU, 1).all())
		for range 3 {
			for range 2 {
				b.BeginInput()
				b.Congested()
				b.EndInput()
			}
			run(2 * cnpInterval)
		}
		assert.Equal(t, 3, b.count(wire.CNP))
		assert.Equal(t, initialWindow/2, a.requester.window.size, "once for the packets that were on their way")
	})
}

func TestAnACKWaitsForTheReplyOnlyWhileRepliesCome(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, b *end) {
		if !a.qp.Poller().Postpone(a.Conn, true) {
			t.Skip("this build's poller postpones nothing")
		}
		ping := func() (acknowledged bool) {
			before := b.count(wire.Acknowledge)
			b.recv(0, nil)
			a.post(send, nil)
			run(2 * latency)
			return b.count(wire.Acknowledge) > before
		}
		assert.True(t, ping())
		a.recv(0, nil)
		b.post(send, nil)
		run(time.Millisecond)
		assert.False(t, ping())
		run(time.Millisecond)
		a.completes(ok, ok)
		assert.True(t, ping())
	})
}

func TestALongReadIsAnsweredInPartsAndInOrder(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, _, b *end) {
		const packets = 3*responsePackets + 1
		remote, psn := b.noise(packets*testMTU, 1), testConfig().RecvPSN
		b.BeginInput()
		b.Receive(&wire.Header{Opcode: wire.ReadRequest, PSN: psn, RKey: remote.RKey(), Addr: remote.Addr(), Length: packets * testMTU}, nil)
		b.Receive(&wire.Header{Opcode: wire.WriteOnly, PSN: psn.Add(packets), AckRequest: true}, nil)
		assert.Len(t, b.sent, responsePackets)
		b.EndInput()
		run(time.Millisecond)
		require.Len(t, b.sent, packets+1)
		for i, h := range b.sent {
			require.Equal(t, psn.Add(i), h.PSN)
		}
		assert.Equal(t, wire.Acknowledge, b.lastSent().Opcode)
	})
}

func TestALateCopyOfAReadEndsNothing(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, b *end) {
		remote := b.noise(8, 1)
		a.post(remote.at(device.OpRead, 0), a.noise(8, 2).all())
		request := a.lastSent()
		run(time.Millisecond)
		require.NoError(t, remote.Deregister())
		b.inject(request, nil)
		a.post(device.SendWR{Opcode: device.OpWrite}, nil)
		run(time.Millisecond)
		a.completes(ok, ok)
		assert.Empty(t, b.failures())
	})
}

func TestALocalFailureWaitsItsTurn(t *testing.T) {
	simulate(t, testConfig(), func(_ *testing.T, a, _ *end) {
		a.post(device.SendWR{Opcode: device.OpWrite}, nil)
		a.post(send, []device.SGE{{Addr: 1, Length: 1, LKey: 1}})
		run(time.Millisecond)
		a.completes(ok, device.StatusLocalProtection)
	})
}

func TestBadRequestsGetANAK(t *testing.T) {
	const size = 2 * testMTU
	for name, c := range map[string]struct {
		header  wire.Header
		payload int
		want    wire.Syndrome
	}{
		"a middle with no first":    {wire.Header{Opcode: wire.SendMiddle}, testMTU, wire.NAKInvalidRequest},
		"a short first":             {wire.Header{Opcode: wire.SendFirst}, testMTU - 4, wire.NAKInvalidRequest},
		"more than the MTU":         {wire.Header{Opcode: wire.SendOnly}, testMTU + 4, wire.NAKInvalidRequest},
		"more than the write's":     {wire.Header{Opcode: wire.WriteOnly, Length: 4}, 8, wire.NAKInvalidRequest},
		"less than the write's":     {wire.Header{Opcode: wire.WriteOnly, Length: 8}, 4, wire.NAKInvalidRequest},
		"a write that ends outside": {wire.Header{Opcode: wire.WriteFirst, Length: size + 1}, testMTU, wire.NAKRemoteAccess},
		"a read that ends outside":  {wire.Header{Opcode: wire.ReadRequest, Addr: 1, Length: size}, 0, wire.NAKRemoteAccess},
		"a misaligned atomic":       {wire.Header{Opcode: wire.FetchAdd, Addr: 4, SwapAdd: 1}, 0, wire.NAKInvalidRequest},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testConfig(), func(t *testing.T, _, b *end) {
				remote, h := b.noise(size, 1), c.header
				h.PSN, h.RKey, h.Addr = testConfig().RecvPSN, remote.RKey(), remote.Addr()+h.Addr
				b.recv(0, remote.all())
				b.inject(h, make([]byte, c.payload))
				assert.Equal(t, c.want, b.lastSent().Syndrome)
				require.Len(t, b.failures(), 1)
				assert.Equal(t, b.noise(size, 1).bytes, remote.bytes)
			})
		})
	}
}

func TestAnACKNeverNamesARead(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, b *end) {
		a.post(device.SendWR{Opcode: device.OpWrite}, nil)
		write := a.lastSent()
		a.post(device.SendWR{Opcode: device.OpRead}, nil)
		run(time.Millisecond)
		b.inject(write, nil)
		assert.Equal(t, wire.Acknowledge, b.lastSent().Opcode)
		assert.Equal(t, write.PSN, b.lastSent().PSN)
	})
}

func TestAnUnsignalledRequestAsksForItsACKLate(t *testing.T) {
	simulate(t, testConfig(), func(t *testing.T, a, b *end) {
		a.postUnsignalled(device.SendWR{Opcode: device.OpWrite}, nil)
		run(firstTimeout / 2)
		assert.Zero(t, b.count(wire.Acknowledge))
		run(firstTimeout)
		assert.EqualValues(t, 1, a.Delivered())
		assert.Zero(t, a.Counts().Retransmissions.Value)
		assert.GreaterOrEqual(t, a.requester.window.size, initialWindow)

		a.postUnsignalled(device.SendWR{Opcode: device.OpWrite}, nil)
		must(a.queue.PostBind(device.BindWR{Window: must(a.pd.AllocWindow(device.WindowType1)), Flags: device.SendSignaled}))
		run(3 * latency)
		a.completes(ok)
	})
}
