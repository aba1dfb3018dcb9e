package main

import (
	"context"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// The server's memory is this many slots, however many clients it has. A slot
// takes a question, carries its answer, and then goes back to the shared queue.
const slots, slotSize = 128, 256

// server belongs to the goroutine that calls serve, and so needs no lock.
type server struct {
	name      string
	events    *evd.EVD
	shared    *ep.SRQ
	memory    *ia.LMR
	point     *ia.ServicePoint
	successor *ia.ServicePoint

	clients  map[*ep.EP]bool
	draining bool
	drained  context.Context // ends when the last client has gone
	finish   context.CancelFunc
}

func newServer(adapter *ia.IA, name string, successor *ia.ServicePoint) (*server, error) {
	s := &server{name: name, successor: successor, clients: map[*ep.EP]bool{}}
	s.drained, s.finish = context.WithCancel(context.Background())
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	if s.memory, err = zone.Register(make([]byte, slots*slotSize), dat.LocalAccess); err != nil {
		return nil, err
	}
	if s.shared, err = ep.NewSRQ(zone, ep.SRQConfig{MaxRecvs: slots}); err != nil {
		return nil, err
	}
	for slot := range dat.Cookie(slots) {
		if err := s.release(slot); err != nil {
			return nil, err
		}
	}
	if s.events, err = evd.New(adapter, evd.Config{}); err != nil {
		return nil, err
	}
	// Each request comes with an endpoint like this. Its short queue bounds the
	// slots that a client can hold by not taking its answers.
	template := &ia.Template{Zone: zone, Config: ep.Config{EVD: s.events, SRQ: s.shared, MaxRequests: 4}}
	s.point, err = adapter.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{Template: template})
	return s, err
}

// drain has the server send its clients away, and waits until they have gone.
// Any goroutine may call it.
func (s *server) drain(ctx context.Context) error {
	if err := s.events.PostSoftware(0); err != nil {
		return err
	}
	select {
	case <-s.drained.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// serve runs until ctx ends or the server itself fails. No client can end it.
func (s *server) serve(ctx context.Context) error {
	for {
		event, err := s.events.Wait(ctx)
		if err != nil {
			return err
		}
		endpoint := ep.Of(event)
		switch {
		case event.Number == dat.ConnectionRequest:
			s.note(s.admit(event.CR, endpoint))
		case event.Number == dat.DTOCompletion && event.Op == dat.OpRecv && event.Err == nil:
			if s.answer(endpoint, event.Cookie, event.Length) != nil {
				s.note(endpoint.Disconnect(dat.Graceful))
				err = s.release(event.Cookie)
			}
		case event.Number == dat.DTOCompletion:
			err = s.release(event.Cookie) // its answer has gone, or its connection has
		case event.Number.Final():
			// It comes after every completion, so closing loses no slot.
			s.note(event.Err)
			delete(s.clients, endpoint)
			err = endpoint.Close()
		case event.Number == dat.SoftwareEvent:
			s.draining = true
			for client := range s.clients {
				s.note(client.Disconnect(dat.Graceful))
			}
		default:
			err = event.Err // set if the device has gone
		}
		if err != nil {
			return err
		}
		if s.draining && len(s.clients) == 0 {
			s.finish()
		}
	}
}

func (s *server) admit(request dat.CR, endpoint *ep.EP) error {
	switch {
	case s.draining && s.successor == nil:
		return request.Reject([]byte("shutting down"))
	case s.draining:
		return request.Redirect(dat.Redirect{Addr: s.successor.Addr().Addr(), Qualifier: s.successor.Qualifier()})
	}
	if err := endpoint.Accept(request, ep.AcceptOptions{}); err != nil {
		s.note(request.Reject([]byte("cannot accept")))
		return err
	}
	s.clients[endpoint] = true
	return nil
}

func (s *server) answer(client *ep.EP, slot dat.Cookie, length int) error {
	segment := s.slot(slot)
	answer := fmt.Sprintf("%s server heard %s", s.name, segment.Bytes()[:length])
	segment.Length = copy(segment.Bytes(), answer)
	return client.PostSend(slot, dat.CompletionDefault, segment)
}

func (s *server) slot(slot dat.Cookie) dat.Segment {
	return s.memory.Segment(int(slot)*slotSize, slotSize)
}

func (s *server) release(slot dat.Cookie) error { return s.shared.PostRecv(slot, s.slot(slot)) }

// note logs a failure that concerns only one client.
func (s *server) note(err error) {
	if err != nil {
		log.Printf("%s server: %v", s.name, err)
	}
}
