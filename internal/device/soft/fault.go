package soft

import (
	"fmt"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// This file has the ways in which a connection fails.

// fail reports a fault and stops the connection. The first cause is the one kept.
func (c *conn) fail(err error) {
	c.stop()
	if !c.concluded && c.state != requested {
		c.dev.config.Logger.Warn("connection failed", "peer", c.remote, "error", err)
		if c.wasOpen {
			c.dev.Raise(device.Event{Kind: device.QPError, QP: c.qp, Err: err})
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
	c.writer.appendFrame(wire.Header{Opcode: wire.OpTerminate, MSN: 1, Last: true}, message.Append(nil))
	c.fail(err)
}

// refuse ends the connection for something that the peer did.
func (c *conn) refuse(message wire.Terminate) {
	c.terminate(message, fmt.Errorf("this side ended the connection because the peer sent %v: %w",
		message.Code, syscall.EPROTO))
}

var violationCodes = [...]wire.Code{
	emul.InvalidKey:       wire.InvalidSTag,
	emul.ForeignKey:       wire.ForeignSTag,
	emul.AccessDenied:     wire.AccessDenied,
	emul.AddressWraps:     wire.OffsetWraps,
	emul.OutOfBounds:      wire.OutOfBounds,
	emul.Misaligned:       wire.Malformed,
	emul.CannotInvalidate: wire.CannotInvalidate,
	emul.PageFault:        wire.AccessDenied,
}

var errAccessFaulted = fmt.Errorf("this side ended the connection because the peer's access failed: %w", emul.ErrPageFault)

// refuseAccess is refuse for an access to memory, and chooses the message's code.
func (c *conn) refuseAccess(message wire.Terminate, violation emul.Violation) {
	message.Code = violationCodes[violation]
	if message.Frame.Opcode == wire.OpWrite {
		message.Code = message.Code.Tagged()
	}
	if violation == emul.PageFault {
		c.terminate(message, errAccessFaulted)
	} else {
		c.refuse(message)
	}
}

// failLocally ends the connection for a work request that cannot be carried out.
func (c *conn) failLocally(cause error) {
	c.terminate(wire.Terminate{Code: wire.LocalFailure}, requestFailed(cause))
}

func requestFailed(cause error) error {
	return fmt.Errorf("this side ended the connection because a work request failed: %w", cause)
}

// lose gives up on a transport that has failed or fallen silent.
func (c *conn) lose(cause error) {
	if c.state == closing && c.writer.delivered() == c.writer.bytes {
		c.conclude(device.Event{Kind: device.Disconnected})
	}
	if c.state == open && c.qp.Sends.Len() > 0 {
		c.qp.Sends.Fail(c.qp.Sends.Head(), device.StatusRetryExceeded)
	}
	c.fail(fmt.Errorf("this side lost the connection: %w", cause))
	c.state = closed
}

// terminated handles the peer's Terminate.
func (c *conn) terminated(message wire.Terminate) {
	if i, found := c.writer.requestOf(message.Frame); found && message.HasFrame {
		c.qp.Sends.Fail(i, remoteStatus(message.Code))
	}
	c.fail(fmt.Errorf("the peer ended the connection, reporting %v: %w", message.Code, syscall.ECONNABORTED))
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
