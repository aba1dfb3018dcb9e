package engine

import (
	"context"
	"fmt"
	"net"
	"syscall"
	"time"
)

// No event tells of TCP's acknowledgements, so closing looks at growing intervals. A
// peer that is running confirms by a message, which usually comes first.
const firstLook, slowestLook = time.Millisecond, 50 * time.Millisecond

// handshakeWait is how long a connection that wrote nothing waits for its dialler to
// confirm it. All that is at stake is whether the dialler reads EOF or a reset.
const handshakeWait = 2 * time.Second

// Close delivers what was written, ends the connection and releases the engine. It
// returns why bytes may have been lost, if so. It takes the lock, and is called once.
func (c *Conn) Close(timeout time.Duration) error {
	defer c.Engine.Release()
	c.Lock()
	defer c.Unlock()
	if c.Err == nil {
		c.Protocol.Shut()
	}
	if !c.Established && c.Protocol.Confirmed() {
		timeout = min(timeout, handshakeWait)
	}
	delivered := c.linger(time.Now().Add(timeout))
	if !delivered {
		c.End(&Error{syscall.ETIMEDOUT, fmt.Errorf("the peer did not confirm the last bytes within %v", timeout)})
	}
	if delivered || c.Protocol.Confirmed() {
		c.End(net.ErrClosed)
		return nil
	}
	return c.Err
}

// linger reports whether everything was delivered before the deadline or the end.
func (c *Conn) linger(deadline time.Time) bool {
	var timer *time.Timer
	for pause := firstLook; c.Err == nil; {
		sent := c.Protocol.Sent()
		if sent && (c.Protocol.Confirmed() || c.acknowledged()) {
			return true
		}
		left := time.Until(deadline)
		if left <= 0 {
			break
		}
		if sent {
			left, pause = min(left, pause), min(2*pause, slowestLook)
		}
		if timer == nil {
			timer = time.AfterFunc(left, c.wakeCloser)
			defer timer.Stop()
		} else {
			timer.Reset(left)
		}
		c.Wait(context.Background(), &c.Writable)
	}
	return false
}

func (c *Conn) wakeCloser() {
	c.Lock()
	defer c.Unlock()
	c.Wake(&c.Writable)
}

// acknowledged reports whether the peer's machine has every completed request.
func (c *Conn) acknowledged() bool {
	bytes, err := c.Endpoint.Unacknowledged()
	return err == nil && bytes == 0
}

// SeesAcknowledgements reports whether the device can say what the peer's machine has.
func (c *Conn) SeesAcknowledgements() bool {
	_, err := c.Endpoint.Unacknowledged()
	return err == nil
}
