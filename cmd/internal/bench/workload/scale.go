package workload

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// serveMany echoes on any number of connections, with one EVD and one SRQ. A mark
// says that they are all idle, and is answered once their cost has been measured.
// The server ends with the first connection that does.
func (s Spec) serveMany(ctx context.Context, ready func(uint16)) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	events, err := h.newSource(ctx, s)
	if err != nil {
		return nil, err
	}
	shared, err := ep.NewSRQ(h.zone, ep.SRQConfig{MaxRecvs: serverRecvs})
	if err != nil {
		return nil, err
	}
	if _, err := shared.PostRecvs(h.receives(serverRecvs)); err != nil {
		return nil, err
	}
	template := &ia.Template{Zone: h.zone, Config: ep.Config{EVD: events.EVD, SRQ: shared, MaxRequests: 64}}
	point, err := h.adapter.Listen(dat.AnyQualifier, events.EVD, ia.ListenOptions{Template: template})
	if err != nil {
		return nil, err
	}
	debug.FreeOSMemory()
	empty, err := readUsage()
	if err != nil {
		return nil, err
	}
	ready(point.Qualifier().Port())

	idle := make(chan Sample, 1)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	events.ctx = ctx
	for {
		batch, err := events.next()
		if err != nil {
			return nil, errors.Join(err, context.Cause(ctx))
		}
		for i := range batch {
			event := &batch[i]
			endpoint := ep.Of(*event)
			switch {
			case event.Number == dat.ConnectionRequest:
				err = endpoint.Accept(event.CR, ep.AcceptOptions{})
			case event.Number.Final() && len(idle) > 0:
				return <-idle, nil
			case event.Number.Final():
				err = check(event, dat.DTOCompletion)
			case event.Op != dat.OpRecv || event.Err != nil:
			case event.Length == markSize:
				// Meanwhile this goroutine waits, as an idle server's would.
				go func() {
					sample, err := s.measureIdle(empty)
					if err == nil {
						idle <- sample
						err = client{host: h, endpoint: endpoint}.send(markSize)
					}
					if err != nil {
						fail(err)
					}
				}()
			default:
				err = errors.Join(client{host: h, endpoint: endpoint}.send(s.Size), shared.PostRecv(0, h.in.All()))
			}
			if err != nil {
				return nil, err
			}
		}
	}
}

// usage is what the process has taken from the system.
type usage struct {
	resident, pageTables, threads int
	cpu                           time.Duration
}

func (u usage) memory() int { return u.resident + u.pageTables }

func (s Spec) measureIdle(empty usage) (Sample, error) {
	busy, err1 := readUsage()
	time.Sleep(s.Settle)
	debug.FreeOSMemory()
	time.Sleep(s.Duration / 4) // for the collector's workers to go to sleep
	before, err2 := readUsage()
	time.Sleep(2 * s.Duration)
	after, err3 := readUsage()
	return Sample{
		Uncollected: float64(busy.memory()-empty.memory()) / float64(s.Connections),
		Resident:    float64(after.memory()-empty.memory()) / float64(s.Connections),
		IdleCPU:     float64(after.cpu-before.cpu) / float64(2*s.Duration),
		Threads:     float64(after.threads - runtime.GOMAXPROCS(0)),
	}, errors.Join(err1, err2, err3)
}

func (s Spec) driveMany(ctx context.Context, port uint16) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	events, err := h.newSource(ctx, s)
	if err != nil {
		return nil, err
	}
	clients := make([]client, s.Connections)
	for i := range s.Connections + s.Depth {
		if i >= s.Depth {
			if _, err := events.expect(dat.Established); err != nil {
				return nil, err
			}
		}
		if i < s.Connections {
			if clients[i], err = h.connect(events, port); err != nil {
				return nil, err
			}
		}
	}
	sample, err := s.timed(s.takeTurns(clients), nil)
	if err != nil {
		return nil, err
	}
	return sample, clients[0].roundTrip(markSize)
}

// takeTurns has each connection make a round trip, at least once.
func (s Spec) takeTurns(clients []client) phase {
	h, events := clients[0].host, clients[0].events
	idle := make(chan *ep.EP, len(clients))
	for _, c := range clients {
		idle <- c.endpoint
	}
	return func(deadline time.Time) (int, error) {
		sent, answered := 0, 0
		for more := true; more || answered < sent; more = sent < len(clients) || time.Now().Before(deadline) {
			for ; more && sent-answered < min(s.Depth, len(clients)); sent++ {
				if err := (client{host: h, endpoint: <-idle}).send(s.Size); err != nil {
					return 0, err
				}
			}
			batch, err := events.next()
			if err != nil {
				return 0, err
			}
			for i := range batch {
				if err := check(&batch[i], dat.DTOCompletion); err != nil {
					return 0, err
				}
				endpoint := ep.Of(batch[i])
				if err := endpoint.PostRecv(0, h.in.All()); err != nil {
					return 0, err
				}
				idle <- endpoint
			}
			answered += len(batch)
		}
		return answered, nil
	}
}

// driveParallel gives each goroutine both ends of a connection, on one adapter.
// None waits for another, so only a shared lock can keep them from scaling.
func (s Spec) driveParallel(ctx context.Context) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	loops := make([]phase, s.Connections)
	for i := range loops {
		if loops[i], err = s.loop(ctx, h); err != nil {
			return nil, err
		}
	}
	return s.timed(func(deadline time.Time) (total int, err error) {
		var running sync.WaitGroup
		var mu sync.Mutex
		for _, loop := range loops {
			running.Go(func() {
				operations, failure := loop(deadline)
				mu.Lock()
				defer mu.Unlock()
				total, err = total+operations, errors.Join(err, failure)
			})
		}
		running.Wait()
		return total, err
	}, nil)
}

// loop connects two endpoints that share an EVD, and passes a message to and fro.
func (s Spec) loop(ctx context.Context, shared host) (phase, error) {
	h, err := shared.withBuffers(s.Size)
	if err != nil {
		return nil, err
	}
	events, err := h.newSource(ctx, s)
	if err != nil {
		return nil, err
	}
	passive := client{host: h, events: events}
	if passive.endpoint, err = h.endpoint(events); err != nil {
		return nil, err
	}
	point, err := h.adapter.Listen(dat.AnyQualifier, events.EVD, ia.ListenOptions{})
	if err != nil {
		return nil, err
	}
	active, err := h.connect(events, point.Qualifier().Port())
	if err != nil {
		return nil, err
	}
	request, err := events.expect(dat.ConnectionRequest)
	if err != nil {
		return nil, err
	}
	if err := passive.endpoint.Accept(request.CR, ep.AcceptOptions{}); err != nil {
		return nil, err
	}
	for range 2 {
		if _, err := events.expect(dat.Established); err != nil {
			return nil, err
		}
	}
	return repeat(func() error {
		active, passive = passive, active
		if err := active.send(s.Size); err != nil {
			return err
		}
		return passive.receive()
	}), nil
}
