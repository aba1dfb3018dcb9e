package soft

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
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
			e.Expect(device.Established)
			e.Send()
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
		assert.Empty(t, e.Events)
		e.Recv(1, e.Random(2).All())
		next := wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}
		var payload []byte
		switch rtr {
		case wire.RTRRead:
			payload = wire.ReadRequest{}.Append(nil)
		case wire.RTRSend:
			next.MSN++
		}
		p.write(append(p.frame(h, payload), p.frame(next, []byte("hi"))...))
		e.Expect(device.Established)
		assert.EqualValues(t, 2, e.Succeed().Length)
		_ = p.Close()
	}
}

func TestRequesterThatDoesNotConfirm(t *testing.T) {
	p, e, _ := rawRequester(t, peerToPeer(wire.RTRWrite))
	p.write(p.frame(wire.Header{Opcode: wire.OpSend, MSN: 1, Last: true}, nil))
	require.ErrorIs(t, e.Expect(device.ConnectError).Err, syscall.EPROTO)
	p.expectTerminate(wire.NoMatchingRTR)

	p, e, _ = rawRequester(t, peerToPeer(wire.RTRWrite))
	expire(e, &connOf(e).handshake.confirmTimer)
	require.ErrorIs(t, e.Expect(device.ConnectError).Err, syscall.ETIMEDOUT)
	p.expectEnd()
}

func TestInitiatorSendsTheChosenReadyToReceiveMessage(t *testing.T) {
	p, e := rawAcceptor(t, Settings{})
	reply := peerToPeer(wire.RTRRead)
	p.write(reply.Append(nil, wire.Reply))
	e.Expect(device.Established)
	e.Post(device.SendWR{ID: 6, Opcode: device.OpSend, Flags: signalled})
	h, payload := p.readFrame()
	require.Equal(t, wire.OpReadRequest, h.Opcode)
	p.write(p.frame(wire.Header{Opcode: wire.OpReadResponse, STag: wire.ParseReadRequest(payload).SinkSTag, Last: true}, nil))
	assert.EqualValues(t, 6, e.Succeed().ID)
}

func TestInitiatorRemindsASilentAcceptor(t *testing.T) {
	p, e := rawAcceptor(t, Settings{})
	reply := peerToPeer(wire.RTRWrite)
	p.write(reply.Append(nil, wire.Reply))
	for range 2 {
		h, _ := p.readFrame()
		assert.Equal(t, wire.Header{Opcode: wire.OpWrite, STag: uint32(device.EmptyKey), Last: true}, h)
	}
	p.write(p.frame(wire.Header{Opcode: wire.OpWrite, Last: true}, nil))
	until(e, func(c *conn) bool { return c.reader.bytes > 0 && !c.handshake.reminderTimer.IsSet() })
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
			p, e := rawAcceptor(t, Settings{})
			p.write(test.reply)
			require.NoError(t, p.CloseWrite())
			event := e.Expect(test.kind)
			require.ErrorIs(t, event.Err, test.err)
			assert.Empty(t, event.PrivateData)
			if test.code != wire.OK {
				p.expectTerminate(test.code)
			}
		})
	}
}

func TestBadRequestsCostOnlyTheirConnection(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{HandshakeTimeout: 2 * patience})
	addr := far.Listen()
	for _, request := range []string{"GET /\r\n", "MPA ID Rep Frame", "MPA ID Req Frame\x00\x03\x00\x00", "MPA ID Req Frame\x00\x01\x02\x01"} {
		p := dialRaw(t, addr)
		p.write([]byte(request))
		p.expectEnd()
	}
	p := dialRaw(t, addr)
	p.write((&wire.Handshake{Revision: 1, Markers: true}).Append(nil, wire.Request))
	assert.Equal(t, wire.Handshake{Revision: 1, CRC: true, Reject: true}, p.handshake(wire.Reply))
	p.expectEnd()

	a, _ := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{}), addr)
	a.Sync()
}

func TestSilentConnectionIsDropped(t *testing.T) {
	dialRaw(t, newHost(t, Settings{HandshakeTimeout: brief}).Listen()).expectEnd()
}

func TestSilentConnectionsMakeWay(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{MaxHandshakes: 2})
	addr := far.Listen()
	oldest, second := dialRaw(t, addr), dialRaw(t, addr)
	devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{}), addr)
	oldest.expectEnd()
	second.write((&wire.Handshake{Revision: 1}).Append(nil, wire.Request))
	far.Expect(device.ConnectRequest)
}

// irdma negotiates before it looks at the reject flag. It gives up without the peer-to-peer
// flag, without a write or a read to send, or on a read with no depth.
func TestRejectionHasTermsThatAnyRequesterTakes(t *testing.T) {
	h := newHost(t, Settings{})
	for _, rtr := range []wire.RTR{wire.RTRRead, wire.RTRWrite, wire.RTRSend | wire.RTRWrite} {
		p, request := dialRaw(t, h.Listen()), peerToPeer(rtr)
		p.write(request.Append(nil, wire.Request))
		require.NoError(t, h.Expect(device.ConnectRequest).ID.Reject([]byte("no")))
		assert.Equal(t, wire.Handshake{
			Revision: 2, Enhanced: true, CRC: true, Reject: true, PeerToPeer: true, RTR: wire.RTRWrite, PrivateData: []byte("no"),
		}, p.handshake(wire.Reply))
	}
}

func TestRefusalByAnotherMachineNamesThePortMapper(t *testing.T) {
	local := netip.MustParseAddr("192.0.2.1")
	for dst, named := range map[string]bool{"192.0.2.2:7": true, "192.0.2.1:7": false, "127.0.0.1:7": false} {
		err := explainDial(syscall.ECONNREFUSED, local, netip.MustParseAddrPort(dst))
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.Equal(t, named, strings.Contains(err.Error(), "iwpmd"), dst)
	}
}
