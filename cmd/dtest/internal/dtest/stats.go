package dtest

import (
	"slices"
	"time"
)

// maxSamples bounds the memory of a long run.
const maxSamples = 1 << 20

// latency is a distribution, in microseconds.
type latency struct {
	Min float64 `json:"min"`
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// sampler keeps every time, or an even spread of them if there are too many.
// The least and the greatest are always exact.
type sampler struct {
	kept        []time.Duration
	seen, every int
	least, most time.Duration
}

func newSampler(expected int) *sampler {
	every := expected/maxSamples + 1
	return &sampler{kept: make([]time.Duration, 0, expected/every+1), every: every}
}

func (s *sampler) add(d time.Duration) {
	if s.seen == 0 || d < s.least {
		s.least = d
	}
	s.most = max(s.most, d)
	if s.seen%s.every == 0 {
		s.kept = append(s.kept, d)
	}
	s.seen++
}

// latency returns nearest-rank percentiles, or nil if nothing was timed.
func (s *sampler) latency() *latency {
	if s.seen == 0 {
		return nil
	}
	slices.Sort(s.kept)
	rank := func(percent int) float64 { return micros(s.kept[(len(s.kept)*percent+99)/100-1]) }
	return &latency{Min: micros(s.least), P50: rank(50), P90: rank(90), P99: rank(99), Max: micros(s.most)}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
