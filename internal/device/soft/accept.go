package soft

import (
	"cmp"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// This file is the passive side's handshake.

// admit keeps an inbound request until it is answered.
func (h *handshake) admit(tcp *net.TCPConn, shared transport, request wire.Handshake) error {
	c := h.conn
	c.Lock()
	defer c.Unlock()
	request.PrivateData = nil
	h.request = &request
	if request.Markers {
		_, _ = tcp.Write(h.rejection(nil))
		return errMarkers
	}
	_ = tcp.SetDeadline(time.Time{})
	return c.adopt(tcp, shared)
}

// expectNothing reads from a requester, which may not send before the answer.
func (h *handshake) expectNothing() {
	b := smallBuffers.Get().(*buffer)
	defer b.free()
	if n, err := h.conn.transport.read(b.bytes, nil); n > 0 || err != nil {
		h.conn.lose(errRequesterLeft)
	}
}

// reply starts an answer in the request's own dialect.
func (h *handshake) reply(privateData []byte) wire.Handshake {
	return wire.Handshake{
		Revision: h.request.Revision, Enhanced: h.request.Enhanced, PeerToPeer: h.request.PeerToPeer,
		CRC: !h.conn.shared && (h.request.CRC || !h.conn.dev.config.NoCRC), PrivateData: privateData,
	}
}

// rejection has terms that suit any requester, since some adapters negotiate before they
// look at the reject flag, and drop the private data if that fails. They know no send as
// the ready-to-receive message, and a read would need a depth.
func (h *handshake) rejection(privateData []byte) []byte {
	reply := h.reply(privateData)
	reply.Reject = true
	if reply.PeerToPeer {
		reply.RTR = wire.RTRWrite
	}
	return reply.Append(nil, wire.Reply)
}

func (h *handshake) reject(privateData []byte) error {
	h.conn.Lock()
	defer h.conn.Unlock()
	if h.request == nil {
		return errNoRequest
	}
	h.sendRejection(privateData)
	return nil
}

// sendRejection does not wait for the peer to close: it has sent nothing more,
// so closing resets nothing.
func (h *handshake) sendRejection(privateData []byte) {
	if c := h.conn; c.state == requested {
		c.writer.appendBytes(h.rejection(privateData))
		c.reader.ended, c.concluded = true, true
		c.startClosing(c.dev.config.PeerTimeout)
		c.transport.serveFrom(c.dev.pollers[0])
	}
	h.request = nil
}

func (h *handshake) accept(param device.ConnParam) error {
	c := h.conn
	c.Lock()
	defer c.Unlock()
	request := h.request
	if request == nil {
		return errNoRequest
	}
	reply := h.reply(param.PrivateData)
	h.request = nil
	if c.state == requested {
		c.startServing()
		h.expectNothing()
	}
	if c.state != requested {
		return errRequesterLeft
	}
	c.transport.setTOS(param.TOS)
	c.crc, c.readsIn, c.readsOut = reply.CRC, int(param.ReadsIn), int(param.ReadsOut)
	if request.Enhanced {
		c.readsOut = min(c.readsOut, int(request.IRD))
	}
	h.expectsFrame = true
	if request.PeerToPeer {
		h.rtr = cmp.Or(chooseRTR(request.RTR), wire.RTRWrite)
		if h.rtr == wire.RTRRead {
			c.readsIn = max(c.readsIn, 1)
		}
		c.state = confirming
		h.confirmTimer.Set(c.dev.config.HandshakeTimeout)
	} else {
		h.establish(nil)
		h.holding = true
		h.holdTimer.Set(device.FirstFrameWait)
	}
	reply.IRD, reply.ORD, reply.RTR = uint16(c.readsIn), uint16(c.readsOut), h.rtr
	c.writer.appendBytes(reply.Append(nil, wire.Reply))
	c.writer.transmit()
	return nil
}

func (h *handshake) notConfirmed() {
	c := h.conn
	c.lose(fmt.Errorf("the requester did not confirm within %v: %w", c.dev.config.HandshakeTimeout, syscall.ETIMEDOUT))
}

func (h *handshake) stopHolding() {
	h.stop()
	h.conn.writer.transmit()
}
