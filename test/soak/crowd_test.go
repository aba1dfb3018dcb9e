//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// The workload "crowd" makes many connections at once, on one EVD. Each sends a few
// messages and leaves at once, gracefully or not. The server has one goroutine, which
// sometimes stalls, and one shared receive queue that is far too short.
func init() { workloads["crowd"] = workload{serveCrowds, visitCrowd} }

const (
	maxCrowd         = 128
	maxGuestCrowd    = 12
	maxCrowdMessages = 4
	maxCrowdMessage  = 24 << 10
	shortSharedQueue = 16
	// ampleSharedQueue is for a device on which no message may wait.
	ampleSharedQueue = 1024
)

// member is the plan of one connection.
type member struct {
	messages []int // their sizes
	flags    dat.CloseFlags
}

func planMember(client hello) member {
	random := client.random(streamPlan)
	m := member{flags: dat.Graceful}
	if random.IntN(4) == 0 {
		m.flags = dat.Abrupt
	}
	for range 1 + random.IntN(maxCrowdMessages) {
		m.messages = append(m.messages, anySize(random, maxCrowdMessage))
	}
	return m
}

func visitCrowd(ctx context.Context, v visit) error {
	o := owner{host: v.host}
	defer o.close()
	random := v.random(streamPlan)
	count := 1 + random.IntN(maxCrowd>>random.IntN(4))
	if testenv.InGuest {
		count = 1 + count%maxGuestCrowd
	}
	events, err := o.newEVD()
	if err != nil {
		return err
	}
	const room = maxCrowdMessages * maxCrowdMessage
	memory, err := o.register(count*room, dat.LocalAccess)
	if err != nil {
		return err
	}
	buffers := map[*endpoint]dat.Segment{}
	for i := range count {
		e, err := v.newEndpoint(events, nil, hello{random.Uint64(), v.mortal})
		if err != nil {
			return err
		}
		o.owned = append(o.owned, e.EP)
		buffers[e] = memory.Segment(i*room, room)
		release, err := e.connect(v)
		defer release()
		if err != nil {
			return err
		}
	}

	var earlyEnd error
	for count > 0 {
		event, err := events.Wait(ctx)
		if err != nil {
			return fmt.Errorf("with %d connections left: %w", count, err)
		}
		e := endpointOf(event)
		if err := e.note(event); err != nil {
			return err
		}
		switch {
		case event.Number == dat.Established:
			if err := sendAndLeave(e, buffers[e]); err != nil {
				return err
			}
		case event.Number.Final():
			count--
			if earlyEnd == nil && (!e.established || planMember(e.hello).flags == dat.Graceful) {
				earlyEnd = e.checkCleanEnd()
			}
		}
	}
	return earlyEnd
}

func sendAndLeave(e *endpoint, room dat.Segment) error {
	m := planMember(e.hello)
	for n, size := range m.messages {
		buffer := dat.Segment{LMR: room.LMR, Offset: room.Offset + n*maxCrowdMessage, Length: size}
		e.fill(buffer.Bytes(), firstMessageStream+n)
		// Only some plans ask for a completion at all.
		if err := e.post(dat.Request{Op: dat.OpSend, Segments: []dat.Segment{buffer}}, size%2 == 0); err != nil {
			return err
		}
	}
	return e.Disconnect(m.flags)
}

type crowdServer struct {
	owner
	events *evd.EVD
	point  *ia.ServicePoint
	shared *ep.SRQ
	memory *ia.LMR
	depth  int
	// received counts the messages of each open connection.
	received map[*endpoint]int
}

func serveCrowds(h *host) (port uint16, stop func() error, err error) {
	s := &crowdServer{owner: owner{host: h}, depth: shortSharedQueue, received: map[*endpoint]int{}}
	if !h.waitsForReceives() {
		s.depth = ampleSharedQueue
	}
	if err := s.listen(); err != nil {
		return 0, nil, err
	}
	done := make(chan error, 1)
	ctx, giveUp := context.WithCancel(context.Background())
	go func() {
		err := s.serve(ctx)
		if err != nil {
			h.fail(fmt.Errorf("crowd server: %w", err))
		}
		done <- err
	}()
	return s.point.Qualifier().Port(), func() error {
		defer s.close()
		defer time.AfterFunc(testenv.Patience, giveUp).Stop()
		if err := s.events.PostSoftware(0); err != nil {
			return err
		}
		return <-done
	}, nil
}

func (s *crowdServer) listen() (err error) {
	if s.events, err = s.newEVD(); err != nil {
		return err
	}
	if s.memory, err = s.register(s.depth*maxCrowdMessage, dat.LocalAccess); err != nil {
		return err
	}
	if s.shared, err = ep.NewSRQ(s.host.zone, ep.SRQConfig{MaxRecvs: s.depth}); err != nil {
		return err
	}
	s.owned = append(s.owned, s.shared)
	for i := range dat.Cookie(s.depth) {
		if err := s.shared.PostRecv(i, s.buffer(i)); err != nil {
			return err
		}
	}
	s.point, err = s.host.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{Backlog: 4 * visitorsEach() * maxCrowd})
	return err
}

func (s *crowdServer) buffer(i dat.Cookie) dat.Segment {
	return s.memory.Segment(int(i)*maxCrowdMessage, maxCrowdMessage)
}

// serve returns once a software event has come and every connection has ended.
func (s *crowdServer) serve(ctx context.Context) error {
	timing := rand.New(rand.NewPCG(0, 0))
	listening := true
	for listening || len(s.received) > 0 {
		event, err := s.events.Wait(ctx)
		if err != nil {
			return fmt.Errorf("with %d connections open: %w", len(s.received), err)
		}
		if timing.IntN(64) == 0 {
			dawdle(timing)
		}
		switch event.Number {
		case dat.SoftwareEvent:
			listening = false
			err = s.point.Close()
		case dat.ConnectionRequest:
			err = s.accept(event)
		default:
			err = s.handle(event)
		}
		if err != nil {
			return err
		}
	}
	param, err := s.shared.Query()
	if err == nil && param.PendingRecvs != s.depth {
		return fmt.Errorf("the shared queue has %d of its %d receives", param.PendingRecvs, s.depth)
	}
	return err
}

func (s *crowdServer) accept(event dat.Event) error {
	client, err := parseHello(event.PrivateData)
	if err != nil {
		return err
	}
	e, err := s.host.newEndpoint(s.events, s.shared, client)
	if err != nil {
		return err
	}
	s.received[e] = 0
	return e.Accept(event.CR, acceptOptions(s.host, client))
}

func (s *crowdServer) handle(event dat.Event) error {
	// A receive comes back with no endpoint if that was closed while it held it.
	if event.EP != nil {
		if err := s.handleOn(endpointOf(event), event); err != nil {
			return err
		}
	}
	if event.Number == dat.DTOCompletion {
		return s.shared.PostRecv(event.Cookie, s.buffer(event.Cookie))
	}
	return nil
}

func (s *crowdServer) handleOn(e *endpoint, event dat.Event) error {
	if err := e.note(event); err != nil {
		return err
	}
	m, n := planMember(e.hello), s.received[e]
	switch {
	case len(e.arrivals) > 0 && n == len(m.messages):
		return errors.New("more messages came than were sent")
	case len(e.arrivals) > 0:
		s.received[e]++
		return e.takeMessage(s.buffer(event.Cookie).Bytes(), m.messages[n], firstMessageStream+n)
	case !e.ended():
		return nil
	case m.flags == dat.Graceful && n < len(m.messages):
		s.host.judge("crowd", e.hello, fmt.Errorf("after %d of %d messages: %w", n, len(m.messages), e.endedEarly()))
	case m.flags == dat.Graceful:
		s.host.judge("crowd", e.hello, e.checkCleanEnd())
	}
	delete(s.received, e)
	return e.Close()
}
