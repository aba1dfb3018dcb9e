package soft

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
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
