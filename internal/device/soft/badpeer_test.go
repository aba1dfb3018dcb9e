package soft

import (
	"bytes"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

var firstSend = wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}

func TestBadFramesGetTheirTerminate(t *testing.T) {
	type change struct{ at, to byte }
	write := wire.Header{Opcode: wire.OpWrite, Last: true}
	control := func(op wire.Opcode) wire.Header { return wire.Header{Opcode: op, MSN: 1, Last: true} }
	for name, test := range map[string]struct {
		header  wire.Header
		payload []byte
		change  change
		code    wire.Code
	}{
		"shorter than a header":  {firstSend, nil, change{1, 17}, wire.Malformed},
		"DDP version":            {firstSend, nil, change{2, 0x42}, wire.UntaggedVersion},
		"tagged DDP version":     {write, nil, change{2, 0xc0}, wire.TaggedVersion},
		"RDMAP version":          {firstSend, nil, change{3, 0x83}, wire.RDMAPVersion},
		"unknown opcode":         {firstSend, nil, change{3, 0x4f}, wire.UnexpectedOpcode},
		"untagged write":         {firstSend, nil, change{3, 0x40}, wire.UnexpectedOpcode},
		"queue":                  {firstSend, nil, change{11, 7}, wire.InvalidQueue},
		"sequence":               {firstSend, nil, change{15, 2}, wire.InvalidMSN},
		"offset":                 {firstSend, nil, change{19, 4}, wire.InvalidOffset},
		"short read request":     {control(wire.OpReadRequest), make([]byte, 27), change{}, wire.Malformed},
		"long immediate":         {control(wire.OpImmediate), make([]byte, 9), change{}, wire.Malformed},
		"unknown atomic":         {control(wire.OpAtomicRequest), wire.AtomicRequest{Op: 1}.Append(nil), change{}, wire.UnexpectedOpcode},
		"unasked atomic answer":  {control(wire.OpAtomicResponse), make([]byte, 12), change{}, wire.UnexpectedOpcode},
		"unasked read response":  {wire.Header{Opcode: wire.OpReadResponse}, []byte("x"), change{}, wire.UnexpectedOpcode},
		"invalidation of no key": {control(wire.OpSendInvalidate), nil, change{}, wire.InvalidSTag},
	} {
		t.Run(name, func(t *testing.T) {
			p, e := rawPair(t, Settings{NoCRC: true})
			e.Recv(1)
			frame := p.frame(test.header, test.payload)
			frame[test.change.at] = test.change.to
			p.write(frame)
			p.expectTerminate(test.code)
			require.ErrorIs(t, e.ExpectBroken(), syscall.EPROTO)
			for _, completion := range e.Drain() {
				assert.NotEqual(t, device.StatusSuccess, completion.Status)
			}
		})
	}
}

func TestBytesWithABadCRCNeverLand(t *testing.T) {
	p, e := rawPair(t, Settings{})
	target := e.Register(60_000, allAccess)
	frame := p.frame(wire.Header{Opcode: wire.OpWrite, STag: uint32(target.RKey()), Offset: target.Addr()},
		bytes.Repeat([]byte{1}, 60_000))
	frame[50_000]++
	p.write(frame)
	p.expectTerminate(wire.BadCRC)
	require.ErrorContains(t, e.ExpectBroken(), "bad CRC")
	assert.NotContains(t, string(target.Bytes), "\x01")
}

func TestBadReadResponses(t *testing.T) {
	for code, h := range map[wire.Code]wire.Header{
		wire.TaggedInvalidSTag: {STag: 2, Length: 8},
		wire.TaggedOutOfBounds: {STag: 1, Length: 9},
		wire.Malformed:         {STag: 1, Length: 7},
	} {
		p, e := rawPair(t, Settings{})
		sink := e.Register(16, allAccess)
		e.Post(device.SendWR{Opcode: device.OpRead}, sink.SGE(0, 8))
		h.Opcode, h.Last = wire.OpReadResponse, true
		p.write(p.frame(h, bytes.Repeat([]byte{1}, h.Length)))
		p.expectTerminate(code)
		e.Complete(device.StatusBadResponse)
		assert.Equal(t, make([]byte, 16), sink.Bytes)
	}
}

func TestMoreReadsThanAgreed(t *testing.T) {
	p, e := rawPair(t, Settings{})
	source := e.Register(64<<20, allAccess)
	request := wire.ReadRequest{SourceSTag: uint32(source.RKey()), SourceOffset: source.Addr(), Length: 64 << 20}
	for msn := range uint32(terms.ReadsIn + 1) {
		p.write(p.frame(wire.Header{Opcode: wire.OpReadRequest, MSN: msn + 1, Last: true}, request.Append(nil)))
	}
	require.ErrorContains(t, e.ExpectBroken(), "too many reads")
	p.expectTerminate(wire.NoBuffer)
}

func TestFramesMayArriveAByteAtATime(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Settings) {
		p, e := rawPair(t, config)
		inbox := e.Register(7, allAccess)
		e.Recv(1, inbox.All())
		stream := slices.Concat(
			p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, []byte("one")),
			p.frame(wire.Header{Opcode: wire.OpReadRequest, MSN: 1, Last: true}, wire.ReadRequest{}.Append(nil)),
			p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1, Offset: 3, Last: true}, []byte(" two")))
		for i := range stream {
			p.write(stream[i : i+1])
			until(e, func(c *conn) bool { return c.reader.bytes == uint64(i+1) })
		}
		e.Succeed()
		assert.Equal(t, "one two", string(inbox.Bytes))
	})
}

func TestEndOfInput(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Settings) {
		for _, missing := range []int{0, 1, 10, 30} {
			p, e := rawPair(t, config)
			e.Recv(1, e.Random(100).All())
			frame := p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, make([]byte, 12))
			p.write(frame[:len(frame)-missing])
			require.NoError(t, p.Close())
			if missing > 0 {
				require.ErrorContains(t, e.ExpectBroken(), "middle of a frame")
				continue
			}
			e.Expect(device.Disconnected) // in the middle of a message only
			e.Complete(device.StatusFlushed)
		}
	})
}

func TestResetIsAFault(t *testing.T) {
	p, e := rawPair(t, Settings{})
	require.NoError(t, p.SetLinger(0))
	require.NoError(t, p.Close())
	require.ErrorIs(t, e.ExpectBroken(), syscall.ECONNRESET)
}

func TestPeerThatStopsIsGivenUp(t *testing.T) {
	for name, wait := range map[string]func(*rawPeer, *end){
		"reading":   func(_ *rawPeer, e *end) { e.Send(e.Register(64<<20, 0).All()) },
		"answering": func(_ *rawPeer, e *end) { e.Post(device.SendWR{Opcode: device.OpRead}) },
		"mid-frame": func(p *rawPeer, _ *end) { p.write([]byte{0xff, 0xff}) },
		"mid-message": func(p *rawPeer, e *end) {
			e.Recv(1)
			p.write(p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, e := rawPair(t, Settings{PeerTimeout: brief})
			wait(p, e)
			require.ErrorIs(t, e.ExpectBroken(), syscall.ETIMEDOUT)
			until(e, func(c *conn) bool { return c.transport == nil })
		})
	}
}

func TestUnansweredDisconnectEnds(t *testing.T) {
	p, e := rawPair(t, Settings{PeerTimeout: brief})
	require.NoError(t, e.ID.Disconnect())
	p.expectEnd()
	e.Expect(device.Disconnected)
}

func TestIdleConnectionRunsNoTimerAndHoldsNoBuffer(t *testing.T) {
	a, b := newPair(t, Settings{PeerTimeout: 80 * brief})
	a.Do(b.Random(1<<20).At(device.OpRead, 0), a.Random(1<<20).All())
	for _, e := range []*end{a, b} {
		until(e, func(c *conn) bool {
			return !c.watchdog.stallTimer.IsSet() && !c.handshake.confirmTimer.IsSet() && !c.reader.receiveTimer.IsSet() &&
				c.reader.input.store == nil && c.writer.store == nil
		})
	}
}

// The checks are made by hand, with the peer's progress scripted between them.
func TestSlowReaderIsNotGivenUp(t *testing.T) {
	for name, check := range map[string]func(*conn){
		"open":    func(c *conn) { fire(c, &c.watchdog.stallTimer, c.watchdog.checkStall) },
		"closing": func(c *conn) { fire(c, &c.watchdog.closingTimer, c.watchdog.checkClosing) },
	} {
		sock := &scriptedTransport{step: 1000}
		e, c := scriptedEnd(t, sock, false)
		e.Send(e.Random(100_000).All())
		sock.step, sock.unread = 0, 500
		if name == "closing" {
			require.NoError(t, c.disconnect())
		}
		for range 3 * checksPerTimeout {
			sock.unread--
			check(c)
			require.NotEqual(t, closed, c.state, name)
		}
		for range checksPerTimeout + 1 {
			check(c)
		}
		assert.Equal(t, closed, c.state, name)
	}
}
