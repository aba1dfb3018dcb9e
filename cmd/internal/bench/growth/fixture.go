package growth

import (
	"context"
	"errors"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// fixture is an adapter that connects to itself.
type fixture struct {
	ctx             context.Context
	adapter         *ia.IA
	zone            *ia.PZ
	active, passive *evd.EVD
	point           *ia.ServicePoint
}

func newFixture(ctx context.Context) (*fixture, error) {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{AsyncLength: evd.MaxLength})
	if err != nil {
		return nil, err
	}
	f := &fixture{ctx: ctx, adapter: adapter}
	f.zone, err = adapter.NewPZ()
	if err == nil {
		f.active, err = evd.New(adapter, evd.Config{Length: evd.MaxLength})
	}
	if err == nil {
		f.passive, err = evd.New(adapter, evd.Config{Length: evd.MaxLength})
	}
	if err == nil {
		f.point, err = adapter.Listen(dat.AnyQualifier, f.passive, ia.ListenOptions{})
	}
	if err != nil {
		return nil, errors.Join(err, adapter.Close())
	}
	return f, nil
}

func (f *fixture) next(events *evd.EVD) (dat.Event, error) {
	event, err := events.Wait(f.ctx)
	return event, errors.Join(err, event.Err)
}

func (f *fixture) dial(client *ep.EP) error {
	return client.Connect(f.adapter.Addr(), f.point.Qualifier(), ep.ConnectOptions{})
}

// connect needs both EVDs empty. The client has the given settings.
func (f *fixture) connect(config ep.Config) (client, server *ep.EP, err error) {
	config.EVD = f.active
	if client, err = ep.New(f.zone, config); err != nil {
		return nil, nil, err
	}
	if server, err = ep.New(f.zone, ep.Config{EVD: f.passive}); err != nil {
		return nil, nil, err
	}
	if err := f.dial(client); err != nil {
		return nil, nil, err
	}
	request, err := f.next(f.passive)
	if err == nil {
		err = server.Accept(request.CR, ep.AcceptOptions{})
	}
	if err == nil {
		_, err = f.next(f.active)
	}
	if err == nil {
		_, err = f.next(f.passive)
	}
	return client, server, err
}

// awaitQueued polls, because a wait would take the events.
func (f *fixture) awaitQueued(events *evd.EVD, n int) error {
	for f.ctx.Err() == nil {
		param, err := events.Query()
		if err != nil || param.Queued >= n {
			return err
		}
		time.Sleep(100 * time.Microsecond)
	}
	return f.ctx.Err()
}
