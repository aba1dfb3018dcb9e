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
			p, e := rawPair(t, Config{NoCRC: true})
			e.recv(1)
			frame := p.frame(test.header, test.payload)
			frame[test.change.at] = test.change.to
			p.write(frame)
			p.expectTerminate(test.code)
			require.ErrorIs(t, e.expectBroken(), syscall.EPROTO)
			for _, completion := range e.drain() {
				assert.NotEqual(t, device.StatusSuccess, completion.Status)
			}
		})
	}
}

func TestBytesWithABadCRCNeverLand(t *testing.T) {
	p, e := rawPair(t, Config{})
	target := e.register(60_000, allAccess)
	frame := p.frame(wire.Header{Opcode: wire.OpWrite, STag: uint32(target.RKey()), Offset: target.Addr()},
		bytes.Repeat([]byte{1}, 60_000))
	frame[50_000]++
	p.write(frame)
	p.expectTerminate(wire.BadCRC)
	require.ErrorContains(t, e.expectBroken(), "bad CRC")
	assert.NotContains(t, string(target.bytes), "\x01")
}

func TestBadReadResponses(t *testing.T) {
	for code, h := range map[wire.Code]wire.Header{
		wire.TaggedInvalidSTag: {STag: 2, Length: 8},
		wire.TaggedOutOfBounds: {STag: 1, Length: 9},
		wire.Malformed:         {STag: 1, Length: 7},
	} {
		p, e := rawPair(t, Config{})
		sink := e.register(16, allAccess)
		e.post(device.SendWR{Opcode: device.OpRead}, sink.sge(0, 8))
		h.Opcode, h.Last = wire.OpReadResponse, true
		p.write(p.frame(h, bytes.Repeat([]byte{1}, h.Length)))
		p.expectTerminate(code)
		e.complete(device.StatusBadResponse)
		assert.Equal(t, make([]byte, 16), sink.bytes)
	}
}

func TestMoreReadsThanAgreed(t *testing.T) {
	p, e := rawPair(t, Config{})
	source := e.register(64<<20, allAccess)
	request := wire.ReadRequest{SourceSTag: uint32(source.RKey()), SourceOffset: source.Addr(), Length: 64 << 20}
	for msn := range uint32(terms.ReadsIn + 1) {
		p.write(p.frame(wire.Header{Opcode: wire.OpReadRequest, MSN: msn + 1, Last: true}, request.Append(nil)))
	}
	require.ErrorContains(t, e.expectBroken(), "too many reads")
	p.expectTerminate(wire.NoBuffer)
}

func TestFramesMayArriveAByteAtATime(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		p, e := rawPair(t, config)
		inbox := e.register(7, allAccess)
		e.recv(1, inbox.all())
		stream := slices.Concat(
			p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, []byte("one")),
			p.frame(wire.Header{Opcode: wire.OpReadRequest, MSN: 1, Last: true}, wire.ReadRequest{}.Append(nil)),
			p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1, Offset: 3, Last: true}, []byte(" two")))
		for i := range stream {
			p.write(stream[i : i+1])
			e.until(func(c *conn) bool { return c.rx.bytes == uint64(i+1) })
		}
		e.succeed()
		assert.Equal(t, "one two", string(inbox.bytes))
	})
}

func TestEndOfInput(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		for _, missing := range []int{0, 1, 10, 30} {
			p, e := rawPair(t, config)
			e.recv(1, e.random(100).all())
			frame := p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, make([]byte, 12))
			p.write(frame[:len(frame)-missing])
			require.NoError(t, p.Close())
			if missing > 0 {
				require.ErrorContains(t, e.expectBroken(), "middle of a frame")
				continue
			}
			e.expect(device.Disconnected) // in the middle of a message only
			e.complete(device.StatusFlushed)
		}
	})
}

func TestResetIsAFault(t *testing.T) {
	p, e := rawPair(t, Config{})
	require.NoError(t, p.SetLinger(0))
	require.NoError(t, p.Close())
	require.ErrorIs(t, e.expectBroken(), syscall.ECONNRESET)
}

func TestPeerThatStopsIsGivenUp(t *testing.T) {
	for name, wait := range map[string]func(*rawPeer, *end){
		"reading":   func(_ *rawPeer, e *end) { e.send(e.register(64<<20, 0).all()) },
		"answering": func(_ *rawPeer, e *end) { e.post(device.SendWR{Opcode: device.OpRead}) },
		"mid-frame": func(p *rawPeer, _ *end) { p.write([]byte{0xff, 0xff}) },
		"mid-message": func(p *rawPeer, e *end) {
			e.recv(1)
			p.write(p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1}, nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, e := rawPair(t, Config{PeerTimeout: brief})
			wait(p, e)
			require.ErrorIs(t, e.expectBroken(), syscall.ETIMEDOUT)
			e.until(func(c *conn) bool { return c.sock == nil })
		})
	}
}

func TestUnansweredDisconnectEnds(t *testing.T) {
	p, e := rawPair(t, Config{PeerTimeout: brief})
	require.NoError(t, e.id.Disconnect())
	p.expectEnd()
	e.expect(device.Disconnected)
}

func TestIdleConnectionRunsNoTimerAndHoldsNoBuffer(t *testing.T) {
	a, b := newPair(t, Config{PeerTimeout: 80 * brief})
	a.do(b.random(1<<20).at(device.OpRead, 0), a.random(1<<20).all())
	for _, e := range []*end{a, b} {
		e.until(func(c *conn) bool {
			return !c.clock.watching && c.clock.due == 0 && c.rx.store == nil && c.tx.store == nil
		})
	}
}

// The checks are made by hand, with the peer's progress scripted between them.
func TestSlowReaderIsNotGivenUp(t *testing.T) {
	for name, check := range map[string]func(*conn){
		"open": (*conn).checkPeer,
		"closing": func(c *conn) {
			c.clock.deadline = 1
			c.deadlinePassed()
		},
	} {
		sock := &scriptedSocket{step: 1000}
		e, c := scriptedEnd(t, sock, false)
		e.send(e.random(100_000).all())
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
