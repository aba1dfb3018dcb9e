// Package suite runs named cases, and reports on each.
package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// Case is one test. It is skipped if it returns a [link.UnsupportedError].
type Case struct {
	// Name has the form group/case.
	Name string
	// About, if set, is printed after the name.
	About string
	Run   func(context.Context) error
}

// Status is how a case went.
type Status string

// The statuses.
const (
	Passed  Status = "pass"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Result is the outcome of a case.
type Result struct {
	Name    string  `json:"name"`
	Status  Status  `json:"status"`
	Reason  string  `json:"reason,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Results are those of one run.
type Results []Result

// Count returns how many cases had status.
func (rs Results) Count(status Status) (n int) {
	for _, r := range rs {
		if r.Status == status {
			n++
		}
	}
	return n
}

// Select returns the cases that have one of names or lie under one, or all if
// there are no names.
func Select(cases []Case, names []string) ([]Case, error) {
	if len(names) == 0 {
		return cases, nil
	}
	matches := func(c Case, name string) bool {
		return strings.HasPrefix(c.Name+"/", strings.TrimSuffix(name, "/")+"/")
	}
	for _, name := range names {
		if !slices.ContainsFunc(cases, func(c Case) bool { return matches(c, name) }) {
			return nil, cli.Usagef("there is no case %q: try %s", name, strings.Join(alternatives(cases, name), ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(cases), func(c Case) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return matches(c, name) })
	}), nil
}

// alternatives returns the cases of name's group, or else the groups.
func alternatives(cases []Case, name string) []string {
	wanted, _, _ := strings.Cut(name, "/")
	var groups, siblings []string
	for _, c := range cases {
		group, _, _ := strings.Cut(c.Name, "/")
		groups = append(groups, group)
		if group == wanted {
			siblings = append(siblings, c.Name)
		}
	}
	if len(siblings) > 0 {
		return siblings
	}
	return slices.Compact(groups)
}

// Run runs cases in order, with a line for each. It fails if any of them does.
func Run(ctx context.Context, console *cli.Console, cases []Case) (Results, error) {
	var results Results
	for _, c := range cases {
		start := time.Now()
		err := c.Run(ctx)
		if ctx.Err() != nil {
			return results, ctx.Err()
		}
		r := Result{Name: c.Name, Status: statusOf(err), Seconds: time.Since(start).Seconds()}
		note := c.About
		if err != nil {
			r.Reason = err.Error()
			note = cli.Safe(r.Reason)
		}
		line := fmt.Sprintf("%s  %-32s %6.2fs  %s", strings.ToUpper(string(r.Status)), r.Name, r.Seconds, note)
		console.Printf("%s", strings.TrimSpace(line))
		results = append(results, r)
	}
	failures := results.Count(Failed)
	console.Printf("%d passed, %d failed, %d skipped", results.Count(Passed), failures, results.Count(Skipped))
	if failures > 0 {
		return results, fmt.Errorf("%d of %d cases failed", failures, len(results))
	}
	return results, nil
}

func statusOf(err error) Status {
	var unsupported link.UnsupportedError
	switch {
	case err == nil:
		return Passed
	// A skip that is joined to another error is a failure.
	case errors.As(err, &unsupported) && unsupported.Error() == err.Error():
		return Skipped
	}
	return Failed
}
