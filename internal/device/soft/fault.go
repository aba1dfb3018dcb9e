package soft

import (
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// fail reports a fault and stops the connection. The first cause is the one kept.
func (c *conn) fail(err error) {
	c.stop()
	if !c.concluded && c.state != requested {
		c.dev.config.Logger.Warn("connection failed", "peer", c.remote, "error", err)
		if c.wasOpen {
			c.dev.events.raise(device.Event{Kind: device.QPError, QP: c.qp, Err: err})
			c.conclude(device.Event{Kind: device.Disconnected})
		} else {
			c.conclude(device.Event{Kind: device.ConnectError, Err: err})
		}
	}
	c.startClosing(c.dev.config.PeerTimeout)
}

// terminate fails the connection and tells the peer why. Once this side is
// closing there is nobody to tell, and the end stays an orderly one.
func (c *conn) terminate(message wire.Terminate, err error) {
	if c.state >= closing {
		c.stop()
		return
	}
	header := wire.Header{Opcode: wire.OpTerminate, MSN: 1, Last: true}
	c.tx.backlog = wire.AppendFrame(c.tx.backlog, header, message.Append(nil), c.crc)
	c.fail(err)
}

// refuse ends the connection for something that the peer did.
func (c *conn) refuse(message wire.Terminate) {
	c.terminate(message, fmt.Errorf("this side ended the connection because the peer sent %v: %w",
		message.Code, syscall.EPROTO))
}

// refuseFrame is refuse for the frame being received.
func (c *conn) refuseFrame(code wire.Code) {
	c.refuse(wire.Terminate{Code: code, Frame: c.rx.frame, HasFrame: true})
}

// failLocally ends the connection for a work request that cannot be carried out.
func (c *conn) failLocally(cause error) {
	c.terminate(wire.Terminate{Code: wire.LocalFailure},
		fmt.Errorf("this side ended the connection because a work request failed: %w", cause))
}

var errLocalAccess = fmt.Errorf("its buffer is not registered memory of its zone with the rights needed: %w",
	syscall.EACCES)

// lose gives up on a socket that has failed or fallen silent.
func (c *conn) lose(cause error) {
	if c.state == closing && c.sock.undelivered() == 0 {
		c.conclude(device.Event{Kind: device.Disconnected})
	}
	if c.state == open && c.tx.queue.len() > 0 {
		c.blame(c.tx.queue.head, device.StatusRetryExceeded)
	}
	c.fail(fmt.Errorf("this side lost the connection: %w", cause))
	c.state = closed
}

// terminated handles the peer's Terminate.
func (c *conn) terminated(message wire.Terminate) {
	if i, found := c.culprit(message); found {
		c.blame(i, remoteStatus(message.Code))
	}
	c.fail(fmt.Errorf("the peer ended the connection, reporting %v: %w", message.Code, syscall.ECONNABORTED))
}

// culprit finds the outstanding request that a Terminate complains of.
func (c *conn) culprit(message wire.Terminate) (uint64, bool) {
	if !message.HasFrame {
		return 0, false
	}
	frame := message.Frame
	for i := c.tx.queue.head; i <= c.tx.next && i < c.tx.queue.tail; i++ {
		e := c.tx.queue.at(i)
		var match bool
		switch {
		case frame.Opcode == wire.OpWrite:
			match = (e.Opcode == device.OpWrite || e.Opcode == device.OpWriteImm) &&
				uint32(e.RKey) == frame.STag && frame.Offset-e.RemoteAddr < uint64(e.length)
		case frame.Opcode.Tagged():
		case frame.Opcode.Queue() == wire.QueueRequest:
			match = e.awaitsResponse() && e.msn == frame.MSN
		case frame.Opcode.Queue() == wire.QueueSend:
			match = !e.awaitsResponse() && e.msn == frame.MSN
		}
		if match {
			return i, true
		}
	}
	return 0, false
}

func remoteStatus(code wire.Code) device.Status {
	switch {
	case code.Protection():
		return device.StatusRemoteAccess
	case code == wire.NoBuffer:
		return device.StatusRNRRetryExceeded
	case code == wire.TooLong, code == wire.Malformed, code == wire.UnexpectedOpcode:
		return device.StatusRemoteInvalid
	}
	return device.StatusRemoteOperation
}

// blame completes send queue entry i with status. Those before it are flushed,
// or its completion would pass them off as successes.
func (c *conn) blame(i uint64, status device.Status) {
	for queue := &c.tx.queue; queue.head <= i; queue.head++ {
		e := queue.at(queue.head)
		completion := device.Completion{ID: e.ID, QP: c.qp.num, Status: device.StatusFlushed}
		if queue.head == i {
			completion.Status = status
		}
		if e.discardBinding(); !e.internal {
			c.qp.sendCQ.push(true, completion)
		}
	}
}
