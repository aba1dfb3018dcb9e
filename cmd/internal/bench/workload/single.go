package workload

import (
	"context"
	"slices"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// serverRecvs is how many receives a server keeps posted.
const serverRecvs = 1024

func (h host) receives(count int) []dat.Receive {
	return slices.Repeat([]dat.Receive{{Segments: []dat.Segment{h.in.All()}}}, count)
}

// acceptOne listens, and accepts a connection with receives posted.
func (s Spec) acceptOne(ctx context.Context, h host, receives []dat.Receive, ready func(uint16)) (client, error) {
	events, err := h.newSource(ctx, s)
	if err != nil {
		return client{}, err
	}
	endpoint, err := ep.New(h.zone, ep.Config{EVD: events.EVD, MaxRecvs: serverRecvs})
	if err != nil {
		return client{}, err
	}
	if _, err := endpoint.PostRecvs(receives); err != nil {
		return client{}, err
	}
	point, err := h.adapter.Listen(dat.AnyQualifier, events.EVD, ia.ListenOptions{})
	if err != nil {
		return client{}, err
	}
	ready(point.Qualifier().Port())
	request, err := events.expect(dat.ConnectionRequest)
	if err != nil {
		return client{}, err
	}
	return client{h, events, endpoint}, endpoint.Accept(request.CR, ep.AcceptOptions{PrivateData: h.in.Remote().Encode()})
}

// serveOne serves one connection: it echoes marks, and the messages of PingPong.
func (s Spec) serveOne(ctx context.Context, ready func(uint16)) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	receives := h.receives(serverRecvs)
	c, err := s.acceptOne(ctx, h, receives, ready)
	if err != nil {
		return nil, err
	}
	events, endpoint := c.events, c.endpoint

	var betweenMarks float64
	for {
		batch, err := events.next()
		if err != nil {
			return nil, err
		}
		used := 0
		for i := range batch {
			event := &batch[i]
			if event.Number.Final() {
				return Sample{Allocations: betweenMarks}, check(event, dat.Disconnected)
			}
			if event.Op != dat.OpRecv || event.Err != nil {
				continue
			}
			used++
			if event.Length == markSize {
				betweenMarks = allocations() - betweenMarks
			} else if s.Kind != PingPong {
				continue
			}
			if err := endpoint.PostSend(0, dat.CompletionSuppress, h.out.Segment(0, event.Length)); err != nil {
				return nil, err
			}
		}
		if used == 0 {
			continue
		}
		if _, err := endpoint.PostRecvs(receives[:used]); err != nil && endpoint.State() == dat.StateConnected {
			return nil, err
		}
	}
}

// client is one end of a connection. The active end keeps one receive posted.
type client struct {
	host
	events   *source
	endpoint *ep.EP
}

// connect starts to connect a new endpoint.
func (h host) connect(events *source, port uint16) (client, error) {
	endpoint, err := h.endpoint(events)
	if err != nil {
		return client{}, err
	}
	server := loopback
	if h.adapter.Attributes().Transport == ia.RoCE {
		server = roceAddr(true)
	}
	return client{h, events, endpoint}, endpoint.Connect(server, dat.Qualifier(port), ep.ConnectOptions{})
}

// endpoint makes one with a receive posted.
func (h host) endpoint(events *source) (*ep.EP, error) {
	endpoint, err := ep.New(h.zone, ep.Config{EVD: events.EVD})
	if err != nil {
		return nil, err
	}
	return endpoint, endpoint.PostRecv(0, h.in.All())
}

func (s Spec) driveOne(ctx context.Context, port uint16) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	events, err := h.newSource(ctx, s)
	if err != nil {
		return nil, err
	}
	c, err := h.connect(events, port)
	if err != nil {
		return nil, err
	}
	established, err := events.expect(dat.Established)
	if err != nil {
		return nil, err
	}
	remote, err := dat.ParseRemote(established.PrivateData)
	if err != nil {
		return nil, err
	}
	sample, err := c.measure(s, remote)
	if err != nil {
		return nil, err
	}
	return sample, c.disconnect()
}

func (c client) measure(s Spec, remote dat.Remote) (Sample, error) {
	echo := func() error { return c.roundTrip(s.Size) }
	mark := func() error { return c.roundTrip(markSize) }
	switch {
	case s.Kind == Stream:
		return s.timed(c.stream(s, remote), mark)
	case s.Kind == Bursts:
		work, err := c.bursts(s)
		if err != nil {
			return nil, err
		}
		return s.timed(work, nil)
	case s.Singly:
		return s.timedSingly(echo)
	}
	return s.timed(repeat(echo), mark)
}

func (c client) send(size int) error {
	return c.endpoint.PostSend(0, dat.CompletionSuppress, c.out.Segment(0, size))
}

func (c client) receive() error {
	if _, err := c.events.expect(dat.DTOCompletion); err != nil {
		return err
	}
	return c.endpoint.PostRecv(0, c.in.All())
}

// roundTrip replaces its receive while the message travels, as the peers do.
func (c client) roundTrip(size int) error {
	if err := c.send(size); err != nil {
		return err
	}
	if err := c.endpoint.PostRecv(0, c.in.All()); err != nil {
		return err
	}
	_, err := c.events.expect(dat.DTOCompletion)
	return err
}

func (c client) disconnect() error {
	if err := c.endpoint.Disconnect(dat.Graceful); err != nil {
		return err
	}
	for {
		events, err := c.events.next()
		if err != nil {
			return err
		}
		if last := &events[len(events)-1]; last.Number.Final() {
			return check(last, dat.Disconnected)
		}
	}
}

// stream keeps Depth operations in flight. Each post asks for one completion.
func (c client) stream(s Spec, remote dat.Remote) phase {
	request := dat.Request{Op: s.Op, Flags: dat.CompletionSuppress, Remote: remote, Segments: []dat.Segment{c.out.All()}}
	requests := slices.Repeat([]dat.Request{request}, s.Batch)
	requests[s.Batch-1].Flags = dat.CompletionDefault

	return func(deadline time.Time) (int, error) {
		posted, completed := 0, 0
		for more := true; more || completed < posted; more = time.Now().Before(deadline) {
			for ; more && posted+s.Batch-completed <= s.Depth; posted += s.Batch {
				if _, err := c.endpoint.Post(requests); err != nil {
					return 0, err
				}
			}
			events, err := c.events.next()
			if err != nil {
				return 0, err
			}
			for i := range events {
				if err := check(&events[i], dat.DTOCompletion); err != nil {
					return 0, err
				}
			}
			completed += len(events) * s.Batch
		}
		// A completed send or write has only reached TCP. A read is answered after it.
		if err := c.endpoint.PostRead(0, dat.CompletionDefault, remote, c.in.Segment(0, 1)); err != nil {
			return 0, err
		}
		_, err := c.events.expect(dat.DTOCompletion)
		return completed, err
	}
}
