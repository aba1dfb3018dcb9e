package soft

import (
	"cmp"
	"net"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// admit keeps an inbound request until it is answered.
func (c *conn) admit(tcp *net.TCPConn, request wire.Handshake) error {
	c.mu.Lock()
	defer c.unlock()
	request.PrivateData = nil
	c.request = &request
	if request.Markers {
		_, _ = tcp.Write(c.rejection(nil))
		return errMarkers
	}
	_ = tcp.SetDeadline(time.Time{})
	return c.adopt(tcp)
}

// reply starts an answer in the request's own dialect.
func (c *conn) reply(privateData []byte) wire.Handshake {
	return wire.Handshake{
		Revision: c.request.Revision, Enhanced: c.request.Enhanced,
		CRC: c.request.CRC || !c.dev.config.NoCRC, PrivateData: privateData,
	}
}

func (c *conn) rejection(privateData []byte) []byte {
	reply := c.reply(privateData)
	reply.Reject = true
	return reply.Append(nil, wire.Reply)
}

func (c *conn) reject(privateData []byte) error {
	c.mu.Lock()
	defer c.unlock()
	if c.request == nil {
		return errNoRequest
	}
	c.sendRejection(privateData)
	return nil
}

// sendRejection does not wait for the peer to close: it has sent nothing more,
// so closing resets nothing.
func (c *conn) sendRejection(privateData []byte) {
	if c.state == requested {
		c.tx.backlog, c.rx.ended, c.concluded = c.rejection(privateData), true, true
		c.startClosing(c.dev.config.PeerTimeout)
		c.sock.serveFrom(c.dev.pollers[0])
	}
	c.request = nil
}

func (c *conn) accept(param device.ConnParam) error {
	c.mu.Lock()
	defer c.unlock()
	request := c.request
	if request == nil {
		return errNoRequest
	}
	reply := c.reply(param.PrivateData)
	c.request = nil
	if c.state == requested {
		c.sock.serveFrom(c.qp.poller)
		c.receive()
	}
	if c.state != requested {
		return errRequesterLeft
	}
	c.sock.setTOS(param.TOS)
	c.crc, c.readsIn, c.readsOut = reply.CRC, int(param.ReadsIn), int(param.ReadsOut)
	if request.Enhanced {
		c.readsOut = min(c.readsOut, int(request.IRD))
	}
	if request.PeerToPeer {
		c.rtr = cmp.Or(chooseRTR(request.RTR), wire.RTRWrite)
		if c.rtr == wire.RTRRead {
			c.readsIn = max(c.readsIn, 1)
		}
		c.state = confirming
		c.setDeadline(c.dev.config.HandshakeTimeout)
	} else {
		c.establish(nil)
		c.tx.held = true
		c.setDeadline(firstFrameWait)
	}
	reply.IRD, reply.ORD, reply.PeerToPeer, reply.RTR = uint16(c.readsIn), uint16(c.readsOut), request.PeerToPeer, c.rtr
	c.tx.backlog = reply.Append(nil, wire.Reply)
	c.transmit()
	return nil
}
