package link

import (
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// Start posts requests in one batch. Only the last gives a completion, which
// stands for all. It sets their flags and cookies.
func (c *Conn) Start(requests ...dat.Request) error {
	last := len(requests) - 1
	for i := range last {
		requests[i].Flags = dat.CompletionSuppress
	}
	requests[last].Flags, requests[last].Cookie = dat.CompletionDefault, dat.Cookie(len(requests))
	if _, err := c.Post(requests); err != nil {
		return c.explain(err)
	}
	c.outstanding += len(requests)
	return nil
}

// Settle waits until no more than allowed requests are outstanding.
func (c *Conn) Settle(allowed int) error {
	return c.await("a request to complete", func() bool { return c.outstanding <= allowed })
}

// Do posts request, and waits for its completion.
func (c *Conn) Do(request dat.Request) error {
	if err := c.Start(request); err != nil {
		return err
	}
	return c.Settle(0)
}

// Bind binds window to segment, and waits for the completion.
func (c *Conn) Bind(window dat.RMR, segment dat.Segment, access dat.Privileges) (dat.Remote, error) {
	remote, err := c.PostBind(1, dat.CompletionDefault, window, segment, access)
	if err != nil {
		return dat.Remote{}, c.explain(err)
	}
	c.outstanding++
	return remote, c.Settle(0)
}

// Offer posts a receive for a message that must fill segments exactly.
func (c *Conn) Offer(segments ...dat.Segment) error {
	length := 0
	for i := range segments {
		length += segments[i].Length
	}
	if err := c.PostRecv(dat.Cookie(length), segments...); err != nil {
		return c.explain(err)
	}
	return nil
}

// AwaitMessage waits for the next receive to complete.
func (c *Conn) AwaitMessage() error {
	if err := c.await("a message", func() bool { return c.arrived > 0 }); err != nil {
		return err
	}
	c.arrived--
	return nil
}

// Stage returns a request of kind op for a copy of data.
func (c *Conn) Stage(op dat.Op, data []byte) (dat.Request, error) {
	buffer, err := c.Group.bufferFor(op, len(data))
	if err != nil {
		return dat.Request{}, err
	}
	copy(buffer.Bytes(), data)
	return dat.Request{Op: op, Segments: []dat.Segment{buffer}}, nil
}

// Send starts to send a copy of message. Like Expect it takes memory until the
// session ends, so it is for the few messages around a test.
func (c *Conn) Send(message []byte) error {
	request, err := c.Stage(dat.OpSend, message)
	if err != nil {
		return err
	}
	return c.Start(request)
}

// Expect posts receives for messages of the given sizes, which Receive returns.
func (c *Conn) Expect(sizes ...int) error {
	for _, size := range sizes {
		buffer, err := c.Group.Buffer(size)
		if err != nil {
			return err
		}
		if err := c.Offer(buffer); err != nil {
			return err
		}
		c.expected = append(c.expected, buffer)
	}
	return nil
}

// Receive waits for the next message, whose receive must be one of Expect's.
func (c *Conn) Receive() ([]byte, error) {
	if err := c.AwaitMessage(); err != nil {
		return nil, err
	}
	message := c.expected[0].Bytes()
	c.expected = c.expected[1:]
	return message, nil
}

// NewControl returns an endpoint for a control connection, in a group of its own.
// It expects the two messages that each side may send.
func (s *Session) NewControl() (*Conn, error) {
	group, err := s.NewGroup()
	if err != nil {
		return nil, err
	}
	conn, err := group.NewConn(ep.Config{MaxRecvs: 2, MaxRequests: 2})
	if err != nil {
		return nil, err
	}
	return conn, conn.Expect(wire.MessageSize, wire.MessageSize)
}
