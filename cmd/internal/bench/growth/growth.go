// Package growth times operations among a given number of objects, on the embedded
// adapter and loopback, to show whether their cost grows with that number.
package growth

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// An Operation is done once for each of many objects.
type Operation struct {
	Name, Title string
	// Few is the lesser number of objects to try, and Objects says what they are.
	Few     int
	Objects string
	// prepare makes n objects, and returns the operation on the ith.
	prepare func(f *fixture, n int) (func(i int) error, error)
}

// Operations are those that might have to search the user's objects.
var Operations = []Operation{
	{"query", "Query of an endpoint on a shared EVD", 200, "endpoints", amongMessages(func(e *ep.EP) error {
		_, err := e.Query()
		return err
	})},
	{"watermarks", "SetWatermarks of such an endpoint", 200, "endpoints", amongMessages(func(e *ep.EP) error {
		return e.SetWatermarks(2*messagesEach, 0)
	})},
	{"close", "Close of such an endpoint", 200, "endpoints", amongMessages((*ep.EP).Close)},
	{"accept", "A connection's set-up", 200, "connections", connections},
	{"bind", "A bind's completion", 3000, "windows", binds},
	{"cno", "An EVD's turn at a CNO", 3000, "EVDs", turns},
	{"evd-close", "Close of an EVD that has overflowed", 300, "EVDs", overflows},
}

// Time returns how long the operation takes for all of n objects.
func (o Operation) Time(ctx context.Context, n int) (time.Duration, error) {
	f, err := newFixture(ctx)
	if err != nil {
		return 0, err
	}
	defer f.adapter.Close()
	operation, err := o.prepare(f, n)
	if err != nil {
		return 0, err
	}
	runtime.GC()
	start := time.Now()
	for i := range n {
		if err := operation(i); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}

// messagesEach is how many messages each endpoint leaves in the shared EVD.
const messagesEach = 32

func amongMessages(operation func(*ep.EP) error) func(*fixture, int) (func(int) error, error) {
	return func(f *fixture, n int) (func(int) error, error) {
		clients, servers := make([]*ep.EP, n), make([]*ep.EP, n)
		for i := range n {
			var err error
			if clients[i], servers[i], err = f.connect(ep.Config{}); err != nil {
				return nil, err
			}
		}
		for i := range n * messagesEach {
			err := errors.Join(servers[i%n].PostRecv(0), clients[i%n].PostSend(0, dat.CompletionSuppress))
			if err != nil {
				return nil, err
			}
		}
		return func(i int) error { return operation(servers[i]) }, f.awaitQueued(f.passive, n*messagesEach)
	}
}

func connections(f *fixture, _ int) (func(int) error, error) {
	return func(int) error {
		_, _, err := f.connect(ep.Config{})
		return err
	}, nil
}

func binds(f *fixture, n int) (func(int) error, error) {
	client, _, err := f.connect(ep.Config{MaxRequests: 2 * n})
	if err != nil {
		return nil, err
	}
	region, err := f.zone.Register(make([]byte, 64), dat.LocalRead)
	if err != nil {
		return nil, err
	}
	for range n {
		window, err := f.zone.NewRMR(ia.RMRConfig{})
		if err == nil {
			_, err = client.PostBind(0, dat.CompletionDefault, window, region.All(), dat.RemoteRead)
		}
		if err != nil {
			return nil, err
		}
	}
	return func(int) error {
		_, err := f.next(f.active)
		return err
	}, nil
}

func turns(f *fixture, n int) (func(int) error, error) {
	cno, err := evd.NewCNO(f.adapter, evd.CNOConfig{})
	if err != nil {
		return nil, err
	}
	for range n {
		events, err := evd.New(f.adapter, evd.Config{CNO: cno})
		if err == nil {
			err = events.PostSoftware(0)
		}
		if err != nil {
			return nil, err
		}
	}
	return func(int) error {
		events, err := cno.Triggered()
		if err == nil {
			_, err = events.Dequeue()
		}
		return err
	}, nil
}

// overflows leaves an event about each EVD in the asynchronous one, for Close to remove.
func overflows(f *fixture, n int) (func(int) error, error) {
	all := make([]*evd.EVD, n)
	for i := range all {
		var err error
		if all[i], err = evd.New(f.adapter, evd.Config{Length: 1}); err != nil {
			return nil, err
		}
		endpoint, err := ep.New(f.zone, ep.Config{RecvEVD: all[i], RequestEVD: f.active, ConnectionEVD: f.active})
		if err != nil {
			return nil, err
		}
		// Cancelling the attempt flushes both receives.
		err = errors.Join(endpoint.PostRecv(0), endpoint.PostRecv(0), f.dial(endpoint), endpoint.Disconnect(dat.Abrupt),
			f.awaitQueued(all[i], 2), endpoint.Close())
		if err != nil {
			return nil, err
		}
	}
	return func(i int) error { return all[i].Close() }, errors.Join(f.point.Close(), f.awaitQueued(f.adapter.AsyncEVD(), n))
}
