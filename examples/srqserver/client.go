package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

const attempts, firstPause = 5, 20 * time.Millisecond

type client struct {
	name     string
	server   netip.AddrPort
	events   *evd.EVD
	endpoint *ep.EP
	memory   *ia.LMR // a slot for the answer, then one for the question
}

func newClient(adapter *ia.IA, name string, server netip.AddrPort) (*client, error) {
	c := &client{name: name, server: server}
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	if c.memory, err = zone.Register(make([]byte, 2*slotSize), dat.LocalAccess); err != nil {
		return nil, err
	}
	if c.events, err = evd.New(adapter, evd.Config{}); err != nil {
		return nil, err
	}
	c.endpoint, err = ep.New(zone, ep.Config{EVD: c.events})
	return c, err
}

// ask connects if it must. It asks again on each new connection, so the server
// may hear a question twice.
func (c *client) ask(ctx context.Context, question string) (answer string, err error) {
	if c.endpoint.State() == dat.StateUnconnected {
		err = c.connect()
	} else {
		err = c.post(question)
	}
	for failures, completions := 0, 0; err == nil && completions < 2; {
		var event dat.Event
		switch event, err = c.events.Wait(ctx); {
		case err != nil:
		case event.Number == dat.Established:
			err = c.post(question) // a redirect has been followed by now
		case event.Number.Final():
			failures, completions = failures+1, 0
			if err = c.prepareRetry(ctx, event, failures); err == nil {
				err = c.connect()
			}
		case event.Err == nil:
			// A failed completion needs nothing: the final event follows it.
			completions++
			if event.Op == dat.OpRecv {
				answer = string(c.memory.Bytes()[:event.Length])
			}
		}
	}
	return answer, err
}

func (c *client) connect() error {
	return c.endpoint.Connect(c.server.Addr(), dat.Qualifier(c.server.Port()), ep.ConnectOptions{Timeout: 30 * time.Second})
}

func (c *client) post(question string) error {
	length := copy(c.memory.Bytes()[slotSize:], question)
	err := c.endpoint.PostRecv(0, c.memory.Segment(0, slotSize))
	if err == nil {
		err = c.endpoint.PostSend(0, dat.CompletionDefault, c.memory.Segment(slotSize, length))
	}
	if errors.Is(err, dat.ErrDisconnected) {
		return nil // its final event will say why
	}
	return err
}

// prepareRetry readies the endpoint for another attempt, and fails if there should be none.
func (c *client) prepareRetry(ctx context.Context, final dat.Event, failures int) error {
	if err := c.endpoint.Reset(); err != nil {
		return err
	}
	pause, why := firstPause<<failures, ""
	switch final.Number {
	case dat.PeerRejected:
		// The server's application meant it, and would say the same again.
		return fmt.Errorf("the server refused: %q", bytes.TrimRight(final.PrivateData, "\x00"))
	case dat.Disconnected:
		pause, why = 0, "the server disconnected"
	case dat.NonPeerRejected:
		why = "nothing listens there, or it is too busy"
	case dat.TimedOut:
		pause, why = 0, "no answer came"
	case dat.Unreachable:
		why = "there is no way to the server"
	default:
		why = "the connection broke"
	}
	if failures == attempts {
		return errors.Join(fmt.Errorf("giving up after %d attempts: %s", attempts, why), final.Err)
	}
	log.Printf("%s: %s (%v); reconnecting", c.name, why, final.Number)
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
