package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// markSize is the length of a message that steers the server. No workload
// moves messages of that size.
const markSize = 1

// host is an open soft adapter with one buffer to send from and one to receive
// into. As in the peers' benchmarks, every operation reuses them.
type host struct {
	adapter *ia.IA
	zone    *ia.PZ
	out, in *ia.LMR
}

func (s Spec) openAdapter() (*ia.IA, error) {
	if s.RoCE {
		return s.openRoCE()
	}
	return ia.Open(cmp.Or(s.Adapter, "soft")+":"+loopback.String(), ia.Config{Soft: ia.SoftConfig{NoCRC: s.NoCRC}})
}

func (s Spec) open() (h host, err error) {
	if h.adapter, err = s.openAdapter(); err != nil {
		return h, err
	}
	if h.zone, err = h.adapter.NewPZ(); err == nil {
		h, err = h.withBuffers(s.Size)
	}
	if err != nil {
		h.adapter.Close()
	}
	return h, err
}

func (h host) withBuffers(size int) (_ host, err error) {
	if h.out, err = h.zone.Register(touched(size), dat.AllPrivileges); err == nil {
		h.in, err = h.zone.Register(touched(size), dat.AllPrivileges)
	}
	return h, err
}

// source takes events from an EVD, by polling or by waiting.
type source struct {
	*evd.EVD
	ctx   context.Context
	poll  bool
	batch []dat.Event
}

func (h host) newSource(ctx context.Context, s Spec) (*source, error) {
	events, err := evd.New(h.adapter, evd.Config{Length: 1 << 16, KeepThread: s.KeepThread})
	return &source{EVD: events, ctx: ctx, poll: s.Poll, batch: make([]dat.Event, 64)}, err
}

// next returns at least one event. The slice lasts until the next call.
func (s *source) next() ([]dat.Event, error) { return s.fill(s.batch) }

func (s *source) fill(events []dat.Event) ([]dat.Event, error) {
	if !s.poll {
		n, err := s.WaitBatch(s.ctx, events, 1)
		return events[:n], err
	}
	for spins := uint16(1); ; spins++ {
		n, err := s.DequeueBatch(events)
		if n > 0 || !errors.Is(err, dat.ErrQueueEmpty) {
			return events[:n], err
		}
		if spins == 0 && s.ctx.Err() != nil {
			return nil, s.ctx.Err()
		}
	}
}

// expect takes one event, which must be a success of the given number.
func (s *source) expect(number dat.EventNumber) (*dat.Event, error) {
	events, err := s.fill(s.batch[:1])
	if err != nil {
		return nil, err
	}
	return &events[0], check(&events[0], number)
}

func check(event *dat.Event, number dat.EventNumber) error {
	if event.Err == nil && event.Number != number {
		return fmt.Errorf("got %v instead of %v", event.Number, number)
	}
	return event.Err
}
