package soft

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// dial starts the active side's handshake.
func (c *conn) dial(ctx context.Context, param device.ConnParam, tos uint8) {
	request := wire.Handshake{
		Revision: 2, CRC: !c.dev.config.NoCRC, PrivateData: param.PrivateData,
		Enhanced: true, IRD: uint16(param.ReadsIn), ORD: uint16(param.ReadsOut),
		PeerToPeer: true, RTR: wire.RTRSend | wire.RTRWrite,
	}
	if param.ReadsOut > 0 {
		request.RTR |= wire.RTRRead
	}
	encoded := request.Append(nil, wire.Request)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.readsIn, c.readsOut = int(param.ReadsIn), int(param.ReadsOut)
	c.dev.workers.Go(func() {
		defer c.cancelDial()
		tcp, err := c.dev.connect(ctx, c.remote, tos)
		if err != nil {
			c.mu.Lock()
			defer c.unlock()
			c.dialFailed(device.Event{Kind: device.CallFailed, Err: err})
			return
		}
		// A write that fails makes the read fail too.
		_, _ = tcp.Write(encoded)
		reply, err := readHandshake(ctx, tcp, wire.Reply)

		c.mu.Lock()
		defer c.unlock()
		if failure := replyFailure(reply, err); failure.Kind != 0 || c.state != dialling {
			_ = tcp.Close()
			c.dialFailed(failure)
		} else if err := c.adopt(tcp); err != nil {
			_ = tcp.Close()
			c.dialFailed(device.Event{Kind: device.CallFailed, Err: err})
		} else {
			c.agree(reply, request.RTR)
		}
	})
}

func (d *adapter) connect(ctx context.Context, dst netip.AddrPort, tos uint8) (*net.TCPConn, error) {
	d.opening.Lock()
	opened := sync.OnceFunc(d.opening.Unlock)
	defer opened()
	dialer := net.Dialer{KeepAliveConfig: d.keepAlive(), Control: func(_, _ string, raw syscall.RawConn) error {
		opened()
		return raw.Control(func(fd uintptr) { prepareDial(fd, tos) })
	}}
	dialer.SetMultipathTCP(false)
	local := d.config.Addr
	if !local.IsUnspecified() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))
	}
	tcp, err := dialer.DialContext(ctx, "tcp", dst.String())
	if err = systemError(err); errors.Is(err, syscall.EINVAL) && local.IsLoopback() {
		return nil, fmt.Errorf("%v cannot be reached from the loopback address %v: %w", dst, local, syscall.ENETUNREACH)
	}
	if err != nil {
		return nil, err
	}
	return tcp.(*net.TCPConn), nil
}

// replyFailure is the event for an answer that is not an acceptance, if it is not.
func replyFailure(reply wire.Handshake, err error) device.Event {
	switch {
	case errors.Is(err, wire.ErrHandshake):
		return device.Event{
			Kind: device.ConnectError,
			Err:  fmt.Errorf("the peer does not speak iWARP; check the port: its answer is %w: %w", err, syscall.EPROTO),
		}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return device.Event{
			Kind: device.Rejected,
			Err:  fmt.Errorf("the peer closed the connection without an answer: %w", syscall.ECONNRESET),
		}
	case err != nil:
		return device.Event{Kind: device.Unreachable, Err: err}
	case reply.Reject:
		return device.Event{Kind: device.Rejected, Err: syscall.ECONNRESET, PrivateData: reply.PrivateData}
	case reply.Markers:
		return device.Event{Kind: device.ConnectError, Err: errMarkers}
	}
	return device.Event{}
}

func (c *conn) dialFailed(event device.Event) {
	if c.state == dialling {
		c.state = closed
		c.conclude(event)
	}
}

// agree takes the acceptor's terms.
func (c *conn) agree(reply wire.Handshake, offered wire.RTR) {
	c.state, c.crc = confirming, reply.CRC || !c.dev.config.NoCRC
	c.sock.serveFrom(c.qp.poller)
	if reply.Enhanced {
		c.readsOut = min(c.readsOut, int(reply.IRD))
		if reply.ORD != wire.DepthUnset {
			c.readsIn = max(c.readsIn, int(reply.ORD))
		}
	}
	if c.readsIn > maxReads {
		c.refuse(wire.Terminate{Code: wire.InsufficientIRD})
		return
	}
	if reply.PeerToPeer {
		if c.readsOut == 0 {
			offered &^= wire.RTRRead
		}
		if c.rtr = chooseRTR(reply.RTR & offered); c.rtr == 0 {
			c.refuse(wire.Terminate{Code: wire.NoMatchingRTR})
			return
		}
		*c.tx.queue.push(nil) = sendEntry{SendWR: device.SendWR{Opcode: rtrOpcodes[c.rtr], RKey: rtrKey}, internal: true}
	}
	c.establish(reply.PrivateData)
	if c.rtr == wire.RTRWrite {
		c.reminders = len(reminderWaits)
		c.setDeadline(reminderWaits[0])
	}
	c.transmit()
}

var rtrOpcodes = [...]device.Opcode{wire.RTRSend: device.OpSend, wire.RTRWrite: device.OpWrite, wire.RTRRead: device.OpRead}
