package workload

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
)

// A histogram counts durations, to within 1/64 of each. Its size is fixed, so that
// it does not make the collector's cycles rarer.
type histogram struct {
	counts [64 << histogramBits]int
	total  int
}

const histogramBits = 6

func (h *histogram) add(d time.Duration) {
	value := uint64(max(d, 0))
	shift := max(bits.Len64(value)-histogramBits-1, 0)
	h.counts[shift<<histogramBits+int(value>>shift)]++
	h.total++
}

// quantile returns the least duration that the given share of those counted is within.
func (h *histogram) quantile(share float64) time.Duration {
	bucket := 0
	for left := int(math.Ceil(share * float64(h.total))); left > h.counts[bucket]; bucket++ {
		left -= h.counts[bucket]
	}
	shift := max(bucket>>histogramBits-1, 0)
	return time.Duration(bucket-shift<<histogramBits+1)<<shift - 1
}

func (h *histogram) addTo(sample Sample) {
	for metric, share := range map[Metric]float64{Median: 0.5, Percentile99: 0.99, Percentile999: 0.999} {
		sample[metric] = h.quantile(share).Seconds()
	}
}

// timedSingly is timed for a step whose every call is timed too.
func (s Spec) timedSingly(step func() error) (Sample, error) {
	if s.Garbage {
		stop := makeGarbage()
		defer stop()
	}
	times := new(histogram)
	sample, err := s.timed(func(deadline time.Time) (int, error) {
		*times = histogram{} // Forget the warm-up.
		for start := time.Now(); times.total == 0 || start.Before(deadline); {
			if err := step(); err != nil {
				return 0, err
			}
			end := time.Now()
			times.add(end.Sub(start))
			start = end
		}
		return times.total, nil
	}, nil)
	if err == nil {
		times.addTo(sample)
	}
	return sample, err
}

// makeGarbage starts a goroutine that renews 8 MiB of linked objects as fast as it can.
func makeGarbage() (stop func()) {
	type object struct {
		next *object
		_    [56]byte
	}
	const lists, length = 1 << 10, 1 << 7
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		live := make([]*object, lists)
		for i := 0; ctx.Err() == nil; i = (i + 1) % lists {
			live[i] = nil
			for range length {
				live[i] = &object{next: live[i]}
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// slots registers a segment for each message of a burst.
func (s Spec) slots(h host) (memory []byte, slot func(int) dat.Segment, err error) {
	memory = touched(s.Depth * s.Size)
	region, err := h.zone.Register(memory, dat.AllPrivileges)
	return memory, func(i int) dat.Segment { return region.Segment(i*s.Size, s.Size) }, err
}

// bursts posts Depth messages singly, each with the time of its post, and awaits an answer.
func (c client) bursts(s Spec) (phase, error) {
	memory, slot, err := s.slots(c.host)
	return repeat(func() error {
		for i := range s.Depth {
			binary.NativeEndian.PutUint64(memory[i*s.Size:], uint64(time.Now().UnixNano()))
			if err := c.endpoint.PostSend(0, dat.CompletionSuppress, slot(i)); err != nil {
				return err
			}
		}
		for start := time.Now(); time.Since(start) < s.Pause; { //nolint:revive // It stands for computing.
		}
		return c.receive()
	}), err
}

// serveBursts times each message from its post to its event.
func (s Spec) serveBursts(ctx context.Context, ready func(uint16)) (Sample, error) {
	h, err := s.open()
	if err != nil {
		return nil, err
	}
	defer h.adapter.Close()
	memory, slot, err := s.slots(h)
	if err != nil {
		return nil, err
	}
	receives := make([]dat.Receive, s.Depth)
	for i := range receives {
		receives[i].Segments = []dat.Segment{slot(i)}
	}
	c, err := s.acceptOne(ctx, h, receives, ready)
	if err != nil {
		return nil, err
	}
	delays := new(histogram)
	for {
		batch, err := c.events.next()
		if err != nil {
			return nil, err
		}
		now := time.Now().UnixNano()
		for i := range batch {
			event := &batch[i]
			if event.Number.Final() {
				sample := Sample{}
				delays.addTo(sample)
				return sample, check(event, dat.Disconnected)
			}
			if event.Op != dat.OpRecv || event.Err != nil {
				continue
			}
			posted := int64(binary.NativeEndian.Uint64(memory[delays.total%s.Depth*s.Size:]))
			delays.add(time.Duration(now - posted))
			if delays.total%s.Depth != 0 {
				continue
			}
			_, err := c.endpoint.PostRecvs(receives)
			if err := errors.Join(err, c.send(markSize)); err != nil {
				return nil, err
			}
		}
	}
}
