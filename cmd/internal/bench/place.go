package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// A place is where rows are measured, by a second run of this program. Several
// peers can only listen on every address, so each place has a network of its own.
type place string

const (
	onHost  place = "host"  // a network namespace with nothing but loopback
	inGuest place = "guest" // the emulated machine of test/guest/run
)

var places = []place{onHost, inGuest}

const (
	resultsFile = "results.json"
	hostRounds  = 12
)

func (p place) has(r row) bool { return r.section.place == p }

// measure returns what could be measured, even if something failed.
func (p place) measure(ctx context.Context, args []string) ([]report.Result, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	machine := describeMachine()
	start := runIsolated
	if p == inGuest {
		start = runInGuest
		machine = "a guest that QEMU emulates, on " + machine
	}
	if err = start(ctx, dir, self, append([]string{"--place", string(p)}, args...)); err != nil {
		err = fmt.Errorf("measuring the %s's rows: %w", p, err)
	}
	results, loadErr := report.Load(filepath.Join(dir, resultsFile))
	for i := range results {
		results[i].Machine = machine
	}
	if err == nil {
		err = loadErr
	}
	return results, err
}

// measureHere is the second run.
func measureHere(ctx context.Context, console *cli.Console, o options, rows []row) error {
	here := place(o.place)
	if here == onHost {
		o.rounds = cmp.Or(o.rounds, hostRounds)
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("bringing up loopback: %w", err)
		}
	}
	o.rounds = cmp.Or(o.rounds, report.MinRounds)
	rows = slices.DeleteFunc(rows, func(r row) bool { return !here.has(r) })
	results, err := measure(ctx, console, o, rows)
	return errors.Join(err, report.Save(filepath.Join(o.scratch, resultsFile), results))
}

func describeMachine() string {
	firstLine := func(path, label string) string {
		text, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(text), label)
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Trim(line, " \t:")
	}
	kernel, _, _ := strings.Cut(firstLine("/proc/sys/kernel/osrelease", ""), "-")
	load, _, _ := strings.Cut(firstLine("/proc/loadavg", ""), " ")
	return fmt.Sprintf("%d cores of %s, Linux %s, %s, %s (load average %s beforehand)", runtime.NumCPU(),
		firstLine("/proc/cpuinfo", "model name"), kernel, runtime.Version(), time.Now().Format(time.DateOnly), load)
}
