package main

import (
	"context"
	"crypto/sha256"
	"os"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

type sender struct {
	events   *evd.EVD
	endpoint *ep.EP
	point    *ia.ServicePoint
	offer    []byte // where the file is, then its checksum
}

// newSender holds the whole file in memory, which on a real adapter must fit
// the locked-memory limit.
func newSender(adapter *ia.IA, path string) (*sender, error) {
	contents, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	var remote dat.Remote
	if len(contents) > 0 {
		region, err := zone.Register(contents, dat.RemoteRead)
		if err != nil {
			return nil, err
		}
		remote = region.Remote()
	}
	sum := sha256.Sum256(contents)
	s := &sender{offer: append(remote.Encode(), sum[:]...)}
	if s.events, err = evd.New(adapter, evd.Config{}); err != nil {
		return nil, err
	}
	if s.endpoint, err = ep.New(zone, ep.Config{EVD: s.events}); err != nil {
		return nil, err
	}
	// A reserved service point takes one request, and refuses any other.
	s.point, err = adapter.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{Reserved: s.endpoint})
	return s, err
}

// serve returns when the receiver has gone. Its reads raise no event here.
func (s *sender) serve(ctx context.Context) error {
	for {
		event, err := s.events.Wait(ctx)
		switch {
		case err != nil:
			return err
		case event.Number == dat.ConnectionRequest:
			if err := s.endpoint.Accept(event.CR, ep.AcceptOptions{PrivateData: s.offer}); err != nil {
				return err
			}
		case event.Number.Final() || event.Err != nil:
			return event.Err
		}
	}
}
