// Goloop is the Go side of package postcost's measure:
//
//	goloop BATCH LAPS BATCHES
//
// In each lap it posts BATCH signalled RDMA writes of 64 bytes on the adapter
// "instant" and dequeues their completions, BATCHES times. It prints a line for
// each lap: nanoseconds, then allocations. GOLOOP_PROFILE names a file for a CPU
// profile.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

const size = 64

var errWrongCompletion = errors.New("a completion failed, or came out of order")

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var batch, laps, batches int
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &batch, &laps, &batches); err != nil {
		return fmt.Errorf("usage: goloop BATCH LAPS BATCHES: %w", err)
	}
	adapter, err := ia.Open("instant", ia.Config{})
	if err != nil {
		return err
	}
	defer adapter.Close()
	l, err := connect(adapter, batch)
	if err != nil {
		return err
	}
	if name := os.Getenv("GOLOOP_PROFILE"); name != "" {
		file, err := os.Create(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	lap := l.batched
	if batch == 1 {
		lap = l.single
	}
	var before, after runtime.MemStats
	for range laps {
		runtime.ReadMemStats(&before)
		start := time.Now()
		if err := lap(batches); err != nil {
			return err
		}
		elapsed := time.Since(start)
		runtime.ReadMemStats(&after)
		fmt.Println(elapsed.Nanoseconds(), after.Mallocs-before.Mallocs)
	}
	return nil
}

type loop struct {
	endpoint *ep.EP
	events   *evd.EVD
	requests []dat.Request
	taken    []dat.Event
}

func connect(adapter *ia.IA, batch int) (*loop, error) {
	l := &loop{taken: make([]dat.Event, batch)}
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	region, err := zone.Register(make([]byte, size), dat.LocalRead)
	if err != nil {
		return nil, err
	}
	for i := range batch {
		l.requests = append(l.requests, dat.Request{
			Op: dat.OpWrite, Cookie: dat.Cookie(i), Remote: dat.Remote{Length: size}, Segments: []dat.Segment{region.All()},
		})
	}
	if l.events, err = evd.New(adapter, evd.Config{}); err != nil {
		return nil, err
	}
	if l.endpoint, err = ep.New(zone, ep.Config{EVD: l.events}); err != nil {
		return nil, err
	}
	if err := l.endpoint.Connect(adapter.Addr(), 1, ep.ConnectOptions{Timeout: time.Minute}); err != nil {
		return nil, err
	}
	event, err := l.events.Wait(context.Background())
	return l, errors.Join(err, event.Err)
}

func (l *loop) single(batches int) error {
	remote, segment := l.requests[0].Remote, l.requests[0].Segments[0]
	for range batches {
		if err := l.endpoint.PostWrite(1, 0, remote, segment); err != nil {
			return err
		}
		event, err := l.events.Dequeue()
		if err != nil {
			return err
		}
		if event.Status != dat.StatusSuccess || event.Cookie != 1 {
			return errWrongCompletion
		}
	}
	return nil
}

func (l *loop) batched(batches int) error {
	for range batches {
		if _, err := l.endpoint.Post(l.requests); err != nil {
			return err
		}
		if n, err := l.events.DequeueBatch(l.taken); n != len(l.taken) {
			return errors.Join(errWrongCompletion, err)
		}
		for i := range l.taken {
			if event := &l.taken[i]; event.Status != dat.StatusSuccess || event.Cookie != dat.Cookie(i) {
				return errWrongCompletion
			}
		}
	}
	return nil
}
