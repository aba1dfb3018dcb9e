// Redirect shows InfiniBand's own redirect, on the embedded RoCE device.
//
// A front service point rejects each request with reason 24, whose ClassPortInfo names
// another queue pair, Q_Key and P_Key. The client's connection manager asks again there,
// and its program sees only the one outcome.
//
//	go run ./examples/redirect
//
// To watch, run this first: tshark -i lo -f 'udp port 4791'
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// backPath is where the real service listens, in place of queue pair 1.
var backPath = dat.Path{QP: 77, QKey: 0x12345678, PKey: 0x8005}

func main() {
	log.SetFlags(0)
	name := flag.String("adapter", "roce:127.0.0.1", "the adapter to open")
	flag.Parse()
	if err := run(*name); err != nil {
		log.Fatal("redirect: ", err)
	}
}

func run(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	adapter, err := ia.Open(name, ia.Config{})
	if err != nil {
		return err
	}
	defer adapter.Close() // ends everything that is made from it

	client, err := newSide(adapter, []byte("hello through the back door"))
	if err != nil {
		return err
	}
	server, err := newSide(adapter, make([]byte, 64))
	if err != nil {
		return err
	}
	front, err := adapter.Listen(dat.AnyQualifier, server.events, ia.ListenOptions{})
	if err != nil {
		return err
	}
	// Another queue pair has qualifiers of its own, so the back can have the front's.
	if _, err := adapter.Listen(front.Qualifier(), server.events, ia.ListenOptions{Path: backPath}); err != nil {
		return err
	}
	if err := server.endpoint.PostRecv(0, server.buffer.All()); err != nil {
		return err
	}
	if err := client.endpoint.Connect(adapter.Addr(), front.Qualifier(), ep.ConnectOptions{}); err != nil {
		return err
	}
	served := make(chan error, 1)
	go func() { served <- server.serve(ctx, front) }()
	if err := client.greet(ctx); err != nil {
		return err
	}
	return <-served
}

// side is an endpoint, with one buffer and one EVD for everything.
type side struct {
	events   *evd.EVD
	endpoint *ep.EP
	buffer   *ia.LMR
}

func newSide(adapter *ia.IA, buffer []byte) (*side, error) {
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	s := &side{}
	if s.buffer, err = zone.Register(buffer, dat.LocalRead|dat.LocalWrite); err != nil {
		return nil, err
	}
	if s.events, err = evd.New(adapter, evd.Config{}); err != nil {
		return nil, err
	}
	s.endpoint, err = ep.New(zone, ep.Config{EVD: s.events})
	return s, err
}

// serve redirects at the front, accepts at the back, and prints the message.
func (s *side) serve(ctx context.Context, front *ia.ServicePoint) error {
	for {
		event, err := s.events.Wait(ctx)
		switch {
		case err != nil:
		case event.Number.Final() || event.Err != nil:
			return event.Err
		case event.Number == dat.ConnectionRequest && event.Source == front:
			fmt.Printf("front: redirecting to queue pair %d, Q_Key %#x, P_Key %#x\n", backPath.QP, backPath.QKey, backPath.PKey)
			err = event.CR.Redirect(dat.Redirect{Path: backPath})
		case event.Number == dat.ConnectionRequest:
			fmt.Println("back: accepting")
			err = s.endpoint.Accept(event.CR, ep.AcceptOptions{})
		case event.Op == dat.OpRecv:
			fmt.Printf("back: received %q\n", s.buffer.Bytes()[:event.Length])
		}
		if err != nil {
			return err
		}
	}
}

// greet sends the buffer once connected, and disconnects.
func (s *side) greet(ctx context.Context) error {
	for {
		event, err := s.events.Wait(ctx)
		switch {
		case err != nil:
		case event.Number.Final() || event.Err != nil:
			return event.Err
		case event.Number == dat.Established:
			err = s.endpoint.PostSend(0, 0, s.buffer.All())
		default:
			err = s.endpoint.Disconnect(dat.Graceful)
		}
		if err != nil {
			return err
		}
	}
}
