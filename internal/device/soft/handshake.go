package soft

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

var (
	errMarkers       = fmt.Errorf("the peer demands MPA markers; turn them off there: %w", errors.ErrUnsupported)
	errRequesterLeft = fmt.Errorf("the requester went away before the answer: %w", syscall.ECONNRESET)
)

// handshake is MPA's part of a connection, from the request to the peer's first frame.
// dial.go has the active side, and accept.go the passive one. Both keep the rule of first
// frames, which is at [device.FirstFrameWait].
type handshake struct {
	conn         *conn
	rtr          wire.RTR // the agreed ready-to-receive message, if any
	expectsFrame bool     // the reader must show it the next frame

	// The active side.
	cancelDial    context.CancelFunc
	reminders     int // sent so far
	reminderTimer emul.Timer

	// The passive side.
	request      *wire.Handshake // until it is answered
	confirmTimer emul.Timer      // bounds the wait for the ready-to-receive message
	holding      bool            // the writer's frames back, for a peer that sends no such message
	holdTimer    emul.Timer
}

func (h *handshake) init(c *conn) {
	h.conn = c
	if c.state == dialling {
		h.reminderTimer = emul.NewTimer(c, h.remind)
	} else {
		h.confirmTimer = emul.NewTimer(c, h.notConfirmed)
		h.holdTimer = emul.NewTimer(c, h.stopHolding)
	}
}

// stop ends the handshake's part.
func (h *handshake) stop() {
	h.expectsFrame, h.holding = false, false
	h.reminderTimer.Stop()
	h.confirmTimer.Stop()
	h.holdTimer.Stop()
}

func (h *handshake) establish(privateData []byte) {
	c := h.conn
	c.state, c.wasOpen = open, true
	c.dev.Raise(device.Event{
		Kind: device.Established, ID: c.id, PrivateData: privateData,
		ReadsIn: uint8(c.readsIn), ReadsOut: uint8(c.readsOut),
	})
}

// chooseRTR prefers a send, which needs no answer and which peers that need reminders
// never pick.
func chooseRTR(offered wire.RTR) wire.RTR {
	for _, rtr := range [...]wire.RTR{wire.RTRSend, wire.RTRWrite, wire.RTRRead} {
		if offered&rtr != 0 {
			return rtr
		}
	}
	return 0
}

// firstFrame checks that the peer's first frame is any agreed ready-to-receive message,
// and reports whether that is a send. A write or a read of no bytes needs no special care.
func (h *handshake) firstFrame(frame *wire.Header) (isRTRSend bool) {
	h.stop()
	if h.conn.state != confirming {
		return false
	}
	switch {
	case h.rtr == wire.RTRWrite && frame.Opcode == wire.OpWrite && frame.Length == 0:
	case h.rtr == wire.RTRRead && frame.Opcode == wire.OpReadRequest:
	case h.rtr == wire.RTRSend && frame.Opcode == wire.OpSend && frame.Length == 0 && frame.Last:
	default:
		h.conn.refuse(wire.Terminate{Code: wire.NoMatchingRTR})
		return false
	}
	h.establish(nil)
	return h.rtr == wire.RTRSend
}
