package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// The figures of a page stand between these lines.
const (
	beginMarker = "<!-- begin figures: the benchmark command writes this part -->"
	endMarker   = "<!-- end figures -->"
)

// number prints at least three significant digits, and no exponent.
func number(value float64) string {
	if value == math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(value))))
	return strconv.FormatFloat(value, 'f', min(max(decimals, 0), 4), 64)
}

var headings = []string{"udapl", "Peer", "Figure (95% interval)", "Target", "Verdict"}

func (r Result) cells() []string {
	e := r.Estimate()
	peer, suffix := "", " "+r.Unit
	if r.Comparison != Absolute {
		peer = fmt.Sprintf("%s: %s %s", r.Peer, number(Median(r.Theirs).Median), r.Unit)
		suffix += " more"
	}
	if r.Comparison == Ratio {
		suffix = "×"
	}
	figure := fmt.Sprintf("%s%s (%s to %s)", number(e.Median), suffix, number(e.Low), number(e.High))
	if !e.Confident {
		figure += ", too few rounds"
	}
	target := ""
	if r.Target != (Target{}) {
		target = fmt.Sprintf("%s %v", r.Target.Relation, r.Target.Bound)
	}
	return []string{number(Median(r.Ours).Median) + " " + r.Unit, peer, figure, target, string(r.Verdict())}
}

// Text lays results out for a terminal.
func Text(results []Result) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Row\t%s\n", strings.Join(headings, "\t"))
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%s\n", r.Name, strings.Join(r.cells(), "\t"))
	}
	table.Flush()
	return strings.TrimSpace(text.String())
}

// Markdown lays results out as a table for each section.
func Markdown(results []Result) string {
	var text strings.Builder
	for _, rows := range sections(results) {
		fmt.Fprintf(&text, "\n### %s\n\n| Measure | %s |\n|%s\n",
			rows[0].Section, strings.Join(headings, " | "), strings.Repeat("---|", len(headings)+1))
		var runs []string
		for _, r := range rows {
			fmt.Fprintf(&text, "| %s | %s |\n", r.Title, strings.Join(r.cells(), " | "))
			if run := fmt.Sprintf("%d rounds on %s.", len(r.Ours), r.Machine); !slices.Contains(runs, run) {
				runs = append(runs, run)
			}
		}
		fmt.Fprintf(&text, "\n%s\n", strings.Join(runs, "\n"))
	}
	return text.String()
}

// Splice replaces the figures in page.
func Splice(page string, results []Result) (string, error) {
	before, rest, _ := strings.Cut(page, beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", fmt.Errorf("the page needs the line %q, and then %q", beginMarker, endMarker)
	}
	return before + beginMarker + "\n" + Markdown(results) + "\n" + endMarker + after, nil
}
