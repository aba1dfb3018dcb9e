package soft

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

func peerToPeer(rtr wire.RTR) wire.Handshake {
	return wire.Handshake{Revision: 2, Enhanced: true, IRD: 4, ORD: 4, PeerToPeer: true, RTR: rtr}
}

func TestRequesterWithNoReadyToReceiveMessage(t *testing.T) {
	for name, request := range map[string]wire.Handshake{
		"revision 1": {Revision: 1},
		"revision 2": {Revision: 2, Enhanced: true, IRD: 1, ORD: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, e, reply := rawRequester(t, request)
			assert.Equal(t, request.Revision, reply.Revision)
			assert.Equal(t, request.Enhanced, reply.Enhanced)
			e.expect(device.Established)
			e.send()
			if request.Enhanced { // the other case has the acceptor speak first
				p.write(p.frame(wire.Header{Opcode: wire.OpWrite, Last: true}, nil))
			}
			h, _ := p.readFrame()
			assert.Equal(t, wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}, h)
		})
	}
}

func TestAcceptorTakesEachReadyToReceiveMessage(t *testing.T) {
	for rtr, h := range map[wire.RTR]wire.Header{
		wire.RTRWrite: {Opcode: wire.OpWrite, Last: true},
		wire.RTRRead:  {Opcode: wire.OpReadRequest, MSN: 1, Last: true},
		wire.RTRSend:  {Opcode: wire.OpSend, MSN: 1, Last: true},
	} {
		p, e, reply := rawRequester(t, peerToPeer(rtr))
		assert.Equal(t, rtr, reply.RTR)
		assert.Empty(t, e.events)
		e.recv(1, e.random(2).all())
		next := wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}
		var payload []byte
		switch rtr {
		case wire.RTRRead:
			payload = wire.ReadRequest{}.Append(nil)
		case wire.RTRSend:
			next.MSN++
		}
		p.write(append(p.frame(h, payload), p.frame(next, []byte("hi"))...))
		e.expect(device.Established)
		assert.EqualValues(t, 2, e.succeed().Length)
		_ = p.Close()
	}
}

func TestRequesterThatDoesNotConfirm(t *testing.T) {
	p, e, _ := rawRequester(t, peerToPeer(wire.RTRWrite))
	p.write(p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}, nil))
	require.ErrorIs(t, e.expect(device.ConnectError).Err, syscall.EPROTO)
	p.expectTerminate(wire.NoMatchingRTR)

	p, e, _ = rawRequester(t, peerToPeer(wire.RTRWrite))
	e.expireDeadline()
	require.ErrorIs(t, e.expect(device.ConnectError).Err, syscall.ETIMEDOUT)
	p.expectEnd()
}

func TestInitiatorSendsTheChosenReadyToReceiveMessage(t *testing.T) {
	p, e := rawAcceptor(t, Config{})
	reply := peerToPeer(wire.RTRRead)
	p.write(reply.Append(nil, wire.Reply))
	e.expect(device.Established)
	e.post(device.SendWR{ID: 6, Opcode: device.OpSend, Flags: signalled})
	h, payload := p.readFrame()
	require.Equal(t, wire.OpReadRequest, h.Opcode)
	p.write(p.frame(wire.Header{Opcode: wire.OpReadResponse, STag: wire.ParseReadRequest(payload).SinkSTag, Last: true}, nil))
	assert.EqualValues(t, 6, e.succeed().ID)
}

func TestInitiatorRemindsASilentAcceptor(t *testing.T) {
	p, e := rawAcceptor(t, Config{})
	reply := peerToPeer(wire.RTRWrite)
	p.write(reply.Append(nil, wire.Reply))
	for range 2 {
		h, _ := p.readFrame()
		assert.Equal(t, wire.Header{Opcode: wire.OpWrite, STag: rtrKey, Last: true}, h)
	}
	p.write(p.frame(wire.Header{Opcode: wire.OpWrite, Last: true}, nil))
	e.until(func(c *conn) bool { return c.rx.bytes > 0 && c.clock.due == 0 })
	_ = p.Close()
}

func TestBadReplies(t *testing.T) {
	encode := func(h wire.Handshake) []byte { return h.Append(nil, wire.Reply) }
	for name, test := range map[string]struct {
		reply []byte
		kind  device.EventKind
		err   error
		code  wire.Code
	}{
		"none":       {nil, device.Rejected, syscall.ECONNRESET, wire.OK},
		"cut short":  {[]byte("MPA ID"), device.Rejected, syscall.ECONNRESET, wire.OK},
		"HTTP":       {[]byte("HTTP/1.1 400"), device.ConnectError, syscall.EPROTO, wire.OK},
		"revision 3": {encode(wire.Handshake{Revision: 3}), device.ConnectError, syscall.EPROTO, wire.OK},
		"markers":    {encode(wire.Handshake{Revision: 1, Markers: true}), device.ConnectError, errors.ErrUnsupported, wire.OK},
		"no RTR":     {encode(peerToPeer(0)), device.ConnectError, syscall.EPROTO, wire.NoMatchingRTR},
		"too many reads": {
			encode(wire.Handshake{Revision: 2, Enhanced: true, ORD: maxReads + 1}),
			device.ConnectError, syscall.EPROTO, wire.InsufficientIRD,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, e := rawAcceptor(t, Config{})
			p.write(test.reply)
			require.NoError(t, p.CloseWrite())
			event := e.expect(test.kind)
			require.ErrorIs(t, event.Err, test.err)
			assert.Empty(t, event.PrivateData)
			if test.code != wire.OK {
				p.expectTerminate(test.code)
			}
		})
	}
}

func TestBadRequestsCostOnlyTheirConnection(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{HandshakeTimeout: 2 * patience})
	addr := far.listen()
	for _, request := range []string{"GET /\r\n", "MPA ID Rep Frame", "MPA ID Req Frame\x00\x03\x00\x00", "MPA ID Req Frame\x00\x01\x02\x01"} {
		p := dialRaw(t, addr)
		p.write([]byte(request))
		p.expectEnd()
	}
	p := dialRaw(t, addr)
	p.write((&wire.Handshake{Revision: 1, Markers: true}).Append(nil, wire.Request))
	assert.Equal(t, wire.Handshake{Revision: 1, CRC: true, Reject: true}, p.handshake(wire.Reply))
	p.expectEnd()

	a, _ := link(near.newEnd(device.QPConfig{}), far.newEnd(device.QPConfig{}), addr)
	a.sync()
}

func TestSilentConnectionIsDropped(t *testing.T) {
	dialRaw(t, newHost(t, Config{HandshakeTimeout: brief}).listen()).expectEnd()
}

func TestSilentConnectionsMakeWay(t *testing.T) {
	near, far := newHost(t, Config{}), newHost(t, Config{MaxHandshakes: 2})
	addr := far.listen()
	oldest, second := dialRaw(t, addr), dialRaw(t, addr)
	link(near.newEnd(device.QPConfig{}), far.newEnd(device.QPConfig{}), addr)
	oldest.expectEnd()
	second.write((&wire.Handshake{Revision: 1}).Append(nil, wire.Request))
	far.expect(device.ConnectRequest)
}
