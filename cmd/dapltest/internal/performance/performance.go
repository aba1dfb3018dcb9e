// Package performance runs either side of -T P.
package performance

import (
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

const (
	// maxPipeline is far past any gain, and fits every device's completion queue.
	maxPipeline = 16384
	// A batch has one completion, so these also bound the length of a wait.
	maxBatch      = 64
	maxBatchBytes = 16 << 20
)

// Footprint bounds the memory that either side takes for command.
func Footprint(command wire.Performance) int64 {
	return link.EndpointFootprint + link.Footprint(command.Length())
}

// Server is the side that only lends its memory.
type Server struct {
	conn   *link.Conn
	target dat.Remote
	probe  time.Duration
}

// PrepareServer makes the server's endpoint and buffer in session.
func PrepareServer(session *link.Session, command wire.Performance) (*Server, error) {
	conn, err := newConn(session, ep.Config{MaxRequests: 4, MaxReadsIn: session.Adapter.Attr.MaxReadsIn})
	if err != nil {
		return nil, err
	}
	_, target, err := conn.Group.Expose(command.Length(), command.Kind.Access())
	return &Server{conn, target, session.Adapter.Timeout}, err
}

// newConn returns an endpoint that is ready for the peer's only message.
func newConn(session *link.Session, config ep.Config) (*link.Conn, error) {
	group, err := session.NewGroup()
	if err != nil {
		return nil, err
	}
	config.MaxRecvs = 1
	conn, err := group.NewConn(config)
	if err != nil {
		return nil, err
	}
	return conn, conn.Expect(wire.SlotSize)
}

// Serve runs the server's side, once the session listens.
func (s *Server) Serve(client wire.Peer) error {
	// The server sees nothing of the run, however long, so a keepalive stands in
	// for the time limit. On iWARP a probe is an empty read, which the kernel's
	// software device fails while it is busy.
	var options ep.AcceptOptions
	if !s.conn.Group.Adapter().HasFragileEmptyReads() {
		options.Transport.Keepalive = s.probe
	}
	if err := s.conn.Answer(options); err != nil {
		return err
	}
	slot := make([]byte, wire.SlotSize)
	wire.SlotOf(s.target).Put(slot, client)
	if err := s.conn.Send(slot); err != nil {
		return err
	}
	restore := s.conn.Group.WaitWithoutLimit()
	_, err := s.conn.Receive()
	restore()
	if err != nil {
		return err
	}
	return s.conn.Group.Finish()
}

// Client is the side that measures.
type Client struct {
	wire.Performance
	conn     *link.Conn
	batch    []dat.Request
	progress *cli.Progress
}

// PrepareClient makes the client's endpoint and buffer in session. It shortens
// the pipeline to what the adapter allows.
func PrepareClient(session *link.Session, command wire.Performance) (*Client, error) {
	if err := session.Adapter.Allows(command.Transfer); err != nil {
		return nil, err
	}
	c, attr := &Client{Performance: command}, session.Adapter.Attr
	c.Pipeline = min(c.Pipeline, maxPipeline, attr.MaxRequests)
	config := ep.Config{MaxRequestSegments: c.Segments}
	if c.Kind == wire.Read {
		c.Pipeline = min(c.Pipeline, attr.MaxReadsOut)
		config.MaxReadsOut = c.Pipeline
	}
	config.MaxRequests = c.Pipeline
	var err error
	c.conn, err = newConn(session, config)
	if err != nil {
		return nil, err
	}
	segments, err := c.conn.Group.Scatter(c.Transfer)
	// While a quarter of the pipeline is being posted again, the rest keeps the device busy.
	for range max(1, min(c.Pipeline/4, maxBatch, maxBatchBytes/max(1, c.Length()))) {
		c.batch = append(c.batch, dat.Request{Op: c.Kind.Op(), Segments: segments})
	}
	return c, err
}

// Run runs the operations twice, counting them on progress: pipelined for the
// bandwidth, and then singly for the latency.
func (c *Client) Run(to link.Target, server wire.Peer, progress *cli.Progress) (Result, error) {
	c.progress = progress
	if _, err := c.conn.Dial(to, ep.ConnectOptions{}); err != nil {
		return Result{}, err
	}
	slot, err := c.conn.Receive()
	if err != nil {
		return Result{}, err
	}
	for i := range c.batch {
		c.batch[i].Remote = wire.SlotAt(slot, server).Remote(c.Length())
	}
	result := newResult(c.Performance)
	c.conn.Group.SetPolling(c.Poll)
	if err := c.measureBandwidth(&result); err != nil {
		return Result{}, err
	}
	if err := c.measureLatency(&result); err != nil {
		return Result{}, err
	}
	c.conn.Group.SetPolling(false)
	if err := c.conn.Send(make([]byte, wire.SlotSize)); err != nil {
		return Result{}, err
	}
	return result, c.conn.Group.Leave(server)
}

func (c *Client) measureBandwidth(result *Result) error {
	var posting time.Duration
	cpuBefore := readCPU()
	start := time.Now()
	for left := c.Iterations; left > 0; {
		n := min(left, len(c.batch))
		if err := c.conn.Settle(c.Pipeline - n); err != nil {
			return err
		}
		before := time.Since(start)
		if err := c.conn.Start(c.batch[:n]...); err != nil {
			return err
		}
		posting += time.Since(start) - before
		c.progress.Add(n)
		left -= n
	}
	if err := c.conn.Settle(0); err != nil {
		return err
	}
	result.setBandwidth(time.Since(start), posting)
	result.CPUPercent = readCPU().busySince(cpuBefore)
	return nil
}

func (c *Client) measureLatency(result *Result) error {
	var least, most, now time.Duration
	start := time.Now()
	for i := range c.Iterations {
		if err := c.conn.Do(c.batch[0]); err != nil {
			return err
		}
		took := time.Since(start) - now
		now += took
		if i == 0 {
			least = took
		}
		least, most = min(least, took), max(most, took)
		c.progress.Add(1)
	}
	result.Latency = Latency{micros(least), micros(now) / float64(c.Iterations), micros(most)}
	return nil
}
