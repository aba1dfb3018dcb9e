package soft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// firstFrameWait is how long an acceptor holds its frames back for a peer
	// that sends no ready-to-receive message. MPA would have it wait for the
	// peer's first frame for ever, which hangs a program whose acceptor speaks
	// first; siw fails if frames follow the reply too closely.
	firstFrameWait = 500 * time.Millisecond
	// rtrKey is any key but zero, which some adapters refuse even with no bytes.
	rtrKey = 1
)

// reminderWaits are the pauses before an initiator repeats a write that served as
// its ready-to-receive message, while it has heard nothing. siw replies before it
// is ready to read, and overlooks what arrives meanwhile until more does.
var reminderWaits = [...]time.Duration{200 * time.Millisecond, 2 * time.Second}

var (
	errMarkers       = fmt.Errorf("the peer demands MPA markers; turn them off there: %w", errors.ErrUnsupported)
	errRequesterLeft = fmt.Errorf("the requester went away before the answer: %w", syscall.ECONNRESET)
)

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// keepAlive has the system find a vanished peer, so that idling needs no timer.
func (d *adapter) keepAlive() net.KeepAliveConfig {
	const probes, longest = 3, 9 * time.Hour // Linux refuses longer intervals
	half := min(d.config.PeerTimeout/2, longest)
	return net.KeepAliveConfig{
		Enable: true, Idle: max(half, time.Second), Interval: max(half/probes, time.Second), Count: probes,
	}
}

// readHandshake reads one handshake frame, or closes tcp if ctx ends first.
func readHandshake(ctx context.Context, tcp *net.TCPConn, kind wire.Kind) (wire.Handshake, error) {
	stop := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	frame, err := wire.ReadHandshake(tcp, kind)
	if !stop() {
		return frame, ctx.Err()
	}
	return frame, systemError(err)
}

// adopt hands tcp over to the frame engine.
func (c *conn) adopt(tcp *net.TCPConn) error {
	if err := c.dev.track(c); err != nil {
		return err
	}
	c.local = addrPort(tcp.LocalAddr())
	sock, err := newSocket(c, tcp)
	if err != nil {
		c.dev.untrack(c)
		return err
	}
	c.sock = sock
	return nil
}

// dial starts the active side's handshake.
func (c *conn) dial(param device.ConnParam, tos uint8) {
	request := wire.Handshake{
		Revision: 2, CRC: !c.dev.config.NoCRC, PrivateData: param.PrivateData,
		Enhanced: true, IRD: uint16(param.ReadsIn), ORD: uint16(param.ReadsOut),
		PeerToPeer: true, RTR: wire.RTRSend | wire.RTRWrite,
	}
	if param.ReadsOut > 0 {
		request.RTR |= wire.RTRRead
	}
	encoded := request.Append(nil, wire.Request)
	ctx, cancel := context.WithCancel(c.dev.ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelDial, c.readsIn, c.readsOut = cancel, int(param.ReadsIn), int(param.ReadsOut)
	c.dev.workers.Go(func() {
		defer cancel()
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

// firstFrameLate acts for a new connection that has heard nothing from the peer.
func (c *conn) firstFrameLate() {
	if c.tx.held = false; c.reminders > 0 {
		if !c.tx.midMessage {
			reminder := wire.Header{Opcode: wire.OpWrite, STag: rtrKey, Last: true}
			c.tx.backlog = wire.AppendFrame(c.tx.backlog, reminder, nil, c.crc)
		}
		if c.reminders--; c.reminders > 0 {
			c.setDeadline(reminderWaits[len(reminderWaits)-c.reminders])
		}
	}
	c.transmit()
}

func (c *conn) establish(privateData []byte) {
	c.state, c.wasOpen = open, true
	c.clearDeadline()
	c.dev.events.raise(device.Event{
		Kind: device.Established, ID: c.id, PrivateData: privateData,
		ReadsIn: uint8(c.readsIn), ReadsOut: uint8(c.readsOut),
	})
}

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

// chooseRTR prefers a send, which needs no answer and which siw never picks, so
// that two of these devices need no reminders.
func chooseRTR(offered wire.RTR) wire.RTR {
	for _, rtr := range [...]wire.RTR{wire.RTRSend, wire.RTRWrite, wire.RTRRead} {
		if offered&rtr != 0 {
			return rtr
		}
	}
	return 0
}

// confirm checks that the first frame is the agreed ready-to-receive message. A
// write or a read of no bytes then needs no special care; a send takes no receive.
func (c *conn) confirm(h *wire.Header) {
	switch {
	case c.rtr == wire.RTRWrite && h.Opcode == wire.OpWrite && h.Length == 0:
	case c.rtr == wire.RTRRead && h.Opcode == wire.OpReadRequest:
	case c.rtr == wire.RTRSend && h.Opcode == wire.OpSend && h.Length == 0 && h.Last:
		c.rx.inbox = inbox{taken: true, internal: true}
	default:
		c.refuse(wire.Terminate{Code: wire.NoMatchingRTR})
		return
	}
	c.establish(nil)
}
