// Package report turns the benchmark's samples into verdicts, tables and a chart.
package report

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
)

// Comparison says what a row's figure is.
type Comparison string

// The comparisons.
const (
	Absolute   Comparison = ""           // our own value
	Ratio      Comparison = "ratio"      // ours divided by the peer's, round by round
	Difference Comparison = "difference" // ours less the peer's
)

// Result is one row of figures, with the samples behind it.
type Result struct {
	Name       string     `json:"name"`
	Section    string     `json:"section"`
	Title      string     `json:"title"`
	Unit       string     `json:"unit"`
	Comparison Comparison `json:"comparison,omitempty"`
	// LowerIsBetter is true of times and costs.
	LowerIsBetter bool   `json:"lowerIsBetter,omitempty"`
	Target        Target `json:"target,omitzero"`
	Peer          string `json:"peer,omitempty"`
	// Ours and Theirs have a value for each round. Theirs is empty if there is no peer.
	Ours   []float64 `json:"ours"`
	Theirs []float64 `json:"theirs,omitempty"`
	// Machine says where and when the row was measured.
	Machine string `json:"machine"`
}

// Estimate returns the row's figure.
func (r Result) Estimate() Estimate {
	values := slices.Clone(r.Ours)
	for i, theirs := range r.Theirs {
		if r.Comparison == Ratio {
			values[i] /= theirs
		} else {
			values[i] -= theirs
		}
	}
	return Median(values)
}

// Verdict judges the row's figure by its target.
func (r Result) Verdict() Verdict { return r.Target.Judge(r.Estimate()) }

// Load reads what [Save] wrote.
func Load(path string) ([]Result, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var results []Result
	if err := json.Unmarshal(text, &results); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, r := range results {
		want := len(r.Ours)
		if r.Comparison == Absolute {
			want = 0
		}
		if len(r.Ours) == 0 || len(r.Theirs) != want {
			return nil, fmt.Errorf("%s: row %q has %d samples, and %d of its peer", path, r.Name, len(r.Ours), len(r.Theirs))
		}
	}
	return results, nil
}

// Save writes results as JSON, a row to a line.
func Save(path string, results []Result) error {
	text := []byte("[")
	for i, r := range results {
		line, err := json.Marshal(r)
		if err != nil {
			return fmt.Errorf("row %s: %w", r.Name, err)
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(text, '\n'), line...)
	}
	return os.WriteFile(path, append(text, "\n]\n"...), 0o644)
}

// Merge returns the rows with the given names, in that order: the fresh result
// where there is one, and otherwise the stored one.
func Merge(names []string, fresh, stored []Result) []Result {
	var merged []Result
	all := slices.Concat(fresh, stored)
	for _, name := range names {
		if i := slices.IndexFunc(all, func(r Result) bool { return r.Name == name }); i >= 0 {
			merged = append(merged, all[i])
		}
	}
	return merged
}

// sections splits results wherever the section changes.
func sections(results []Result) (groups [][]Result) {
	for i, r := range results {
		if i == 0 || r.Section != results[i-1].Section {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}
