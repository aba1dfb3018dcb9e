// Bench measures udapl beside its peers, in interleaved rounds, and judges each
// figure by its target. docs/performance.md has the method.
//
//	go run ./cmd/internal/bench --help
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/cli"
)

const synopsis = `usage: go run ./cmd/internal/bench [FLAGS] [PATTERN...]

Measures the rows whose names match any of the regular expressions, or else all
rows. Run it at the top of the repository, on an idle Linux machine.`

type options struct {
	rounds   int
	duration time.Duration
	profiles string
	docs     string
	list     bool
	alone    bool
	// In the process that does the measuring: where it is, and the folder for its results.
	place, scratch string
}

func main() { cli.Main("bench", run) }

func run(ctx context.Context, console *cli.Console, args []string) error {
	if len(args) > 0 && args[0] == endCommand {
		return runEnd(ctx, console, args[1:])
	}
	o := options{duration: 400 * time.Millisecond}
	flags := cli.NewFlags(console, synopsis)
	flags.Bool(&o.list, 'l', "list", "show the rows, and measure nothing")
	flags.Int(&o.rounds, 'r', "rounds", "COUNT",
		fmt.Sprintf("rounds (default %d, and in the guest %d, the fewest that give an interval)", hostRounds, report.MinRounds), 1, 1000)
	flags.Duration(&o.duration, 't', "time", fmt.Sprintf("length of a trial on the host (default %v)", o.duration))
	flags.Bool(&o.alone, 'a', "alone", "leave out the peers, for tuning")
	flags.String(&o.profiles, 'p', "profile", "DIR", "write CPU profiles of the Go workloads there")
	flags.String(&o.docs, 'w', "write", "DIR", "update performance.json, .svg and .md there, and keep the other rows")
	flags.String(&o.place, 0, "place", "PLACE", "")
	flags.String(&o.scratch, 0, "scratch", "DIR", "")
	patterns, err := flags.Parse(args)
	if err != nil {
		return err
	}
	rows, err := choose(allRows(), patterns)
	switch {
	case err != nil:
		return err
	case o.docs != "" && (o.alone || o.profiles != ""):
		return cli.Usagef("figures taken with --alone or --profile are not for --write")
	case o.list:
		for _, r := range rows {
			console.Printf("%-32s %s", r.name, r.title)
		}
		return nil
	case o.place != "":
		return measureHere(ctx, console, o, rows)
	}

	var results []report.Result
	for _, p := range places {
		if slices.ContainsFunc(rows, p.has) && ctx.Err() == nil {
			measured, failure := p.measure(ctx, args)
			results, err = append(results, measured...), errors.Join(err, failure)
		}
	}
	if len(results) == 0 {
		return err
	}
	console.Printf("%s", report.Text(results))
	if o.docs != "" {
		err = errors.Join(err, publish(o.docs, results))
	}
	return err
}

func choose(rows []row, patterns []string) ([]row, error) {
	wanted := map[string]bool{}
	for _, pattern := range patterns {
		matcher, err := regexp.Compile(pattern)
		if err != nil {
			return nil, &cli.UsageError{Err: err}
		}
		found := false
		for _, r := range rows {
			if matcher.MatchString(r.name) {
				wanted[r.name], found = true, true
			}
		}
		if !found {
			return nil, cli.Usagef("no row matches %q; --list shows them", pattern)
		}
	}
	return slices.DeleteFunc(rows, func(r row) bool { return len(patterns) > 0 && !wanted[r.name] }), nil
}

// publish merges fresh into the stored results, and redraws what is made from them.
func publish(dir string, fresh []report.Result) error {
	base := filepath.Join(dir, "performance")
	stored, err := report.Load(base + ".json")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var names []string
	for _, r := range allRows() {
		names = append(names, r.name)
	}
	results := report.Merge(names, fresh, stored)
	if err := report.Save(base+".json", results); err != nil {
		return err
	}
	if err := os.WriteFile(base+".svg", []byte(report.Chart(results)), 0o644); err != nil {
		return err
	}
	old, err := os.ReadFile(base + ".md")
	if err != nil {
		return err
	}
	page, err := report.Splice(string(old), results)
	if err != nil {
		return fmt.Errorf("%s.md: %w", base, err)
	}
	return os.WriteFile(base+".md", []byte(page), 0o644)
}
