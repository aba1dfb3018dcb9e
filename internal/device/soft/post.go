package soft

import (
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
)

// This file has the calls that a queue pair makes on its connection; see [emul.Conn].

func (c *conn) PostSend(wrs []device.SendWR, sges []device.SGE) (int, error) {
	c.Lock()
	defer c.Unlock()
	if !c.wasOpen {
		return 0, emul.ErrNotConnected
	}
	n, bytes, err := c.qp.Sends.Post(wrs, sges)
	w := &c.writer
	if c.stopped {
		w.stop()
	} else if !w.blocked() && !w.burst.Postpone(c.qp, c, bytes+uint64(n)*frameOverhead) {
		w.transmit()
		w.burst.Sent()
	}
	return n, err
}

// Flush implements [emul.Flusher].
func (c *conn) Flush(byTimer bool) {
	c.Lock()
	defer c.Unlock()
	if w := &c.writer; w.burst.Due(byTimer) {
		w.transmit()
		w.burst.Sent()
	}
}

func (c *conn) PostBind(wr device.BindWR) (device.Key, error) {
	c.Lock()
	defer c.Unlock()
	if !c.wasOpen {
		return 0, emul.ErrNotConnected
	}
	key, err := c.qp.Sends.PostBind(wr)
	if c.stopped {
		c.writer.stop()
	} else {
		c.writer.transmit()
	}
	return key, err
}

func (c *conn) ReceivePosted() {
	c.Lock()
	defer c.Unlock()
	if c.reader.resume() && !c.writer.blocked() {
		c.writer.transmit()
	}
}

// Delivered counts the output that the peer's machine has, up to the end of this side's
// last request, and the responses that have come.
func (c *conn) Delivered() uint64 {
	c.Lock()
	defer c.Unlock()
	return min(c.writer.delivered(), c.writer.requestsEnd) + c.reader.responseBytes
}

// SharedMemory implements [device.SharingQP].
func (c *conn) SharedMemory() bool {
	c.Lock()
	defer c.Unlock()
	return c.shared
}

// Unacknowledged implements [device.AcknowledgedQP].
func (c *conn) Unacknowledged() (bytes int, known bool) {
	c.Lock()
	defer c.Unlock()
	if c.transport == nil {
		return 0, false
	}
	bytes, known = c.transport.undelivered()
	return len(c.writer.backlog) + bytes, known
}
