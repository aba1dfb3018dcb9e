package soft

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

func sendFrames(from, count int) (stream []byte) {
	for i := range count {
		stream = wire.AppendFrame(stream, wire.Header{Opcode: wire.OpSend, MSN: uint32(from + i), Last: true}, nil, false)
	}
	return stream
}

// busySRQ has connections that each have more messages waiting than any refill has receives.
func busySRQ(t *testing.T, connections int) (srq device.SRQ, ends []*end) {
	h := scriptedHost(t)
	srq = h.NewSRQ(64)
	shared := device.QPConfig{SRQ: srq, RecvCQ: h.NewCQ()}
	for range connections {
		e := h.NewEnd(shared)
		scriptedOpen(e, &scriptedTransport{input: sendFrames(1, 100), step: largeSize, staysOpen: true}, false).Serve(emul.Readable)
		ends = append(ends, e)
	}
	return srq, ends
}

func refill(t *testing.T, srq device.SRQ, n int) {
	_, err := srq.PostRecv(make([]device.RecvWR, n), nil)
	require.NoError(t, err)
}

func TestConnectionsTakeTurnsAtARefill(t *testing.T) {
	srq, ends := busySRQ(t, 5)
	ends[2].Abort()
	ends = slices.Delete(ends, 2, 3)
	turn := 0
	for _, n := range []int{3, 1, 10, 64} {
		refill(t, srq, n)
		completions := ends[0].Drain()
		require.Len(t, completions, n)
		for _, completion := range completions {
			require.Equal(t, ends[turn%len(ends)].QP.Num(), completion.QP, "turn %d", turn)
			turn++
		}
	}
}

func TestReceiveWaitLastsWhileTheTurnComesNearer(t *testing.T) {
	srq, ends := busySRQ(t, 3)
	last := connOf(ends[2])
	for range 2 {
		refill(t, srq, 1)
		fire(last, &last.reader.receiveTimer, last.reader.noReceiveCame)
		require.Equal(t, open, last.state)
	}
	fire(last, &last.reader.receiveTimer, last.reader.noReceiveCame)
	require.Equal(t, closing, last.state)
}

func TestReceiveWaitsAreCounted(t *testing.T) {
	srq, ends := busySRQ(t, 2)
	refill(t, srq, 1)
	assert.Equal(t, device.Counted(2), device.CountsOf(ends[0].QP).ReceiveWaits)
	assert.Equal(t, device.Counted(1), device.CountsOf(ends[1].QP).ReceiveWaits)
	ends[0].Abort()
	assert.Equal(t, device.Counts{ReceiveWaits: device.Counted(3)}, device.CountsOf(ends[0].Dev))
}

func TestDeliveredMovesOnlyWithThisSidesRequests(t *testing.T) {
	sock := &scriptedTransport{step: 1000, staysOpen: true}
	e, c := scriptedEnd(t, sock, false)
	m, qp := e.Random(10_000), e.QP.(device.MeteredQP)
	last := qp.Delivered()
	moved := func() bool {
		before := last
		last = qp.Delivered()
		return last != before
	}
	e.Send(m.All())
	assert.True(t, moved())
	sock.step = largeSize
	c.Serve(emul.Writable)
	sock.unread = 5000
	assert.True(t, moved())
	sock.unread = 0
	assert.True(t, moved(), "the peer's machine took more")
	assert.False(t, moved())

	request := wire.ReadRequest{SourceSTag: uint32(m.RKey()), SourceOffset: m.Addr(), Length: 100}
	sock.input = wire.AppendFrame(nil, wire.Header{Opcode: wire.OpReadRequest, MSN: 1, Last: true}, request.Append(nil), false)
	sent := len(sock.output)
	c.Serve(emul.Readable)
	require.Greater(t, len(sock.output), sent)
	assert.False(t, moved(), "that was the peer's request")

	e.Post(device.SendWR{Opcode: device.OpRead}, m.All())
	c.Flush(false)
	assert.True(t, moved())
	sock.input = wire.AppendFrame(nil, wire.Header{Opcode: wire.OpReadResponse, STag: 1}, make([]byte, 10), false)
	c.Serve(emul.Readable)
	assert.True(t, moved(), "part of the answer came")
}

func TestTolerantConnectionEndsWhenThePeersMachineIsSilent(t *testing.T) {
	sock := &scriptedTransport{step: 1000, staysOpen: true}
	e, c := scriptedEnd(t, sock, false)
	c.watchdog.tolerant = true
	e.Send(e.Random(100).All())
	sock.unread = 100
	for range 3 * checksPerTimeout {
		fire(c, &c.watchdog.stallTimer, c.watchdog.checkStall)
	}
	require.Equal(t, open, c.state)
	sock.silentFor = c.dev.config.PeerTimeout
	fire(c, &c.watchdog.stallTimer, c.watchdog.checkStall)
	require.Equal(t, closed, c.state)
}
