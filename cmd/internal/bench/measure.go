package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// A trial is one program's run at one task. Rows share trials.
type trial struct {
	label string // how a table names it as a peer
	run   func(ctx context.Context, s setting) (workload.Sample, error)
}

// setting is what a trial is told.
type setting struct {
	duration time.Duration
	// scratch is a folder that lasts for the whole run.
	scratch string
	// profile, if set, begins the names of the files for CPU profiles.
	profile string
}

// A quantity is what a row reads from each sample.
type quantity struct {
	unit          string
	lowerIsBetter bool
	of            func(workload.Sample) float64
}

type section struct {
	title string
	place place
}

// A row is one line of the report.
type row struct {
	section     section
	name, title string
	quantity    quantity
	// Where there are several trials, the worst of ours meets the best of the peers.
	ours, peers []*trial
	// difference subtracts the peer's value instead of dividing by it.
	difference bool
	target     report.Target
}

// samples holds what each trial gave in each round; nil where it failed.
type samples map[*trial][]workload.Sample

// measure runs each trial that rows need once a round, and goes on after a failure.
func measure(ctx context.Context, console *cli.Console, o options, rows []row) ([]report.Result, error) {
	names := map[*trial]string{}
	var groups [][]*trial // of the trials that are compared with each other
	for i := range rows {
		r := &rows[i]
		if o.alone {
			r.dropPeers()
		}
		if i == 0 || (r.section != rows[i-1].section || r.quantity.unit != rows[i-1].quantity.unit) {
			groups = append(groups, nil)
		}
		for _, t := range slices.Concat(r.ours, r.peers) {
			if names[t] == "" {
				names[t] = r.name
				if !slices.Contains(r.ours, t) {
					names[t] += "-peer"
				}
				groups[len(groups)-1] = append(groups[len(groups)-1], t)
			}
		}
	}

	taken, absent, failures := samples{}, map[*trial]bool{}, 0
	for round := 1; round <= o.rounds; round++ {
		start := time.Now()
		// A group runs together, so that it meets the same noise, and in a new order each time.
		for _, group := range groups {
			rand.Shuffle(len(group), func(i, j int) { group[i], group[j] = group[j], group[i] })
		}
		for _, t := range slices.Concat(groups...) {
			if absent[t] {
				continue
			}
			sample, err := t.runOnce(ctx, o, fmt.Sprintf("%s.%d", names[t], round))
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			if err != nil {
				console.Warnf("%s (%s): %v", names[t], t.label, err)
				sample, absent[t] = nil, errors.Is(err, exec.ErrNotFound)
				failures++
			}
			taken[t] = append(taken[t], sample)
		}
		console.Errorf("round %d of %d took %v", round, o.rounds, time.Since(start).Round(time.Second/10))
	}

	var results []report.Result
	for _, r := range rows {
		if result := r.result(taken); len(result.Ours) > 0 {
			results = append(results, result)
		} else {
			console.Warnf("%s was not measured", r.name)
		}
	}
	if failures > 0 {
		return results, fmt.Errorf("%d trials failed", failures)
	}
	return results, nil
}

func (t *trial) runOnce(ctx context.Context, o options, name string) (workload.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+10*o.duration)
	defer cancel()
	s := setting{duration: o.duration, scratch: o.scratch}
	if o.profiles != "" {
		s.profile = filepath.Join(o.profiles, name)
	}
	return t.run(ctx, s)
}

func (r *row) dropPeers() {
	if len(r.peers) > 0 {
		r.peers, r.target = nil, report.Target{}
	}
}

// result pairs the rounds in which both sides ran.
func (r row) result(taken samples) report.Result {
	result := report.Result{
		Name: r.name, Section: r.section.title, Title: r.title, Target: r.target,
		Unit: r.quantity.unit, LowerIsBetter: r.quantity.lowerIsBetter,
	}
	ours, peer := r.extreme(taken, r.ours, r.quantity.lowerIsBetter), r.extreme(taken, r.peers, !r.quantity.lowerIsBetter)
	if len(r.peers) > 0 {
		if peer == nil {
			return result
		}
		result.Peer, result.Comparison = peer.label, report.Ratio
		if r.difference {
			result.Comparison = report.Difference
		}
	}
	for round, sample := range taken[ours] {
		if sample == nil || peer != nil && taken[peer][round] == nil {
			continue
		}
		result.Ours = append(result.Ours, r.quantity.read(sample))
		if peer != nil {
			result.Theirs = append(result.Theirs, r.quantity.read(taken[peer][round]))
		}
	}
	return result
}

// read keeps three decimals, which is finer than any figure is known.
func (q quantity) read(sample workload.Sample) float64 { return math.Round(q.of(sample)*1e3) / 1e3 }

// extreme returns the trial with the highest median, or the lowest. It returns
// nil if one of them never ran, since that one might have been it.
func (r row) extreme(taken samples, trials []*trial, highest bool) (found *trial) {
	var record float64
	for _, t := range trials {
		var values []float64
		for _, sample := range taken[t] {
			if sample != nil {
				values = append(values, r.quantity.of(sample))
			}
		}
		if len(values) == 0 {
			return nil
		}
		if median := report.Median(values).Median; found == nil || (median > record) == highest {
			found, record = t, median
		}
	}
	return found
}
