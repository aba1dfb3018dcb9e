package soft

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// This file is the active side's handshake.

// dial sends the request and awaits the reply, in a goroutine.
func (h *handshake) dial(param device.ConnParam, tos uint8) {
	c := h.conn
	request := wire.Handshake{
		Revision: 2, CRC: !c.dev.config.NoCRC,
		Enhanced: true, IRD: uint16(param.ReadsIn), ORD: uint16(param.ReadsOut),
		PeerToPeer: true, RTR: wire.RTRSend | wire.RTRWrite,
	}
	if param.ReadsOut > 0 {
		request.RTR |= wire.RTRRead
	}
	request.PrivateData = bytes.Clone(param.PrivateData)

	c.Lock()
	defer c.Unlock()
	c.readsIn, c.readsOut = int(param.ReadsIn), int(param.ReadsOut)
	ctx, cancel := context.WithCancel(c.dev.ctx)
	h.cancelDial = cancel
	if c.state != dialling {
		cancel()
	}
	c.dev.workers.Go(func() {
		defer cancel()
		h.exchange(ctx, &request, tos)
	})
}

func (h *handshake) exchange(ctx context.Context, request *wire.Handshake, tos uint8) {
	c := h.conn
	tcp, err := c.dev.connect(ctx, c.remote, tos)
	if err != nil {
		c.Lock()
		defer c.Unlock()
		h.dialFailed(device.Event{Kind: device.CallFailed, Err: err})
		return
	}
	request.Share = c.dev.mayShare(c.remote.Addr())
	_, _ = tcp.Write(request.Append(nil, wire.Request)) // A write that fails makes the read fail too.
	var shared transport
	var reply wire.Handshake
	err = unlessCancelled(ctx, tcp, func() (err error) {
		var input io.Reader = tcp
		if request.Share {
			shared, input, err = takeSharing(c, tcp)
		}
		if err == nil {
			reply, err = wire.ReadHandshake(input, wire.Reply)
		}
		return err
	})

	c.Lock()
	defer c.Unlock()
	failure := replyFailure(reply, err)
	if failure.Kind == 0 && c.state == dialling {
		err := c.adopt(tcp, shared)
		if err == nil {
			if c.shared {
				_ = tcp.Close()
			}
			h.agree(reply, request.RTR)
			return
		}
		failure = device.Event{Kind: device.CallFailed, Err: err}
	}
	discard(tcp, shared)
	h.dialFailed(failure)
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
	case errors.Is(err, syscall.EPROTO):
		return device.Event{Kind: device.ConnectError, Err: err}
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENOMEM):
		return device.Event{Kind: device.CallFailed, Err: err}
	case err != nil:
		return device.Event{Kind: device.Unreachable, Err: err}
	case reply.Reject:
		return device.Event{Kind: device.Rejected, Err: syscall.ECONNRESET, PrivateData: reply.PrivateData}
	case reply.Markers:
		return device.Event{Kind: device.ConnectError, Err: errMarkers}
	}
	return device.Event{}
}

// cancel ends a dial for this side's own disconnect.
func (h *handshake) cancel() {
	if h.cancelDial != nil {
		h.cancelDial()
	}
	h.dialFailed(device.Event{Kind: device.Disconnected})
}

func (h *handshake) dialFailed(event device.Event) {
	if c := h.conn; c.state == dialling {
		c.state = closed
		c.conclude(event)
	}
}

// agree takes the acceptor's terms.
func (h *handshake) agree(reply wire.Handshake, offered wire.RTR) {
	c := h.conn
	c.state, c.crc = confirming, !c.shared && (reply.CRC || !c.dev.config.NoCRC)
	c.startServing()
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
		h.rtr = chooseRTR(reply.RTR & offered)
		if h.rtr == 0 {
			c.refuse(wire.Terminate{Code: wire.NoMatchingRTR})
			return
		}
		c.qp.Sends.PostInternal(device.SendWR{Opcode: rtrOpcodes[h.rtr], RKey: device.EmptyKey})
	}
	h.establish(reply.PrivateData)
	if h.rtr == wire.RTRWrite {
		h.expectsFrame = true
		h.scheduleReminder()
	}
	c.writer.transmit()
}

var rtrOpcodes = [...]device.Opcode{wire.RTRSend: device.OpSend, wire.RTRWrite: device.OpWrite, wire.RTRRead: device.OpRead}

func (h *handshake) scheduleReminder() {
	if pause, ok := device.FirstFrameReminder(h.reminders); ok {
		h.reminderTimer.Set(pause)
	}
}

// remind repeats a write that served as the ready-to-receive message.
func (h *handshake) remind() {
	w := &h.conn.writer
	if !w.midMessage {
		w.appendFrame(wire.Header{Opcode: wire.OpWrite, STag: uint32(device.EmptyKey), Last: true}, nil)
	}
	h.reminders++
	h.scheduleReminder()
	w.transmit()
}

func (h *handshake) stopReminding() { h.reminderTimer.Stop() }
