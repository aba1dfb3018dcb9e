package dtest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/udapl/udapl/cmd/internal/cli"
)

type testName string

const (
	testWrite      testName = "write"
	testRead       testName = "read"
	testPing       testName = "ping"
	testWritePing  testName = "write-ping"
	testConnect    testName = "connect"
	testDisconnect testName = "disconnect"
)

// coverage says how much of a transfer's data was checked.
type coverage string

const (
	everyByte coverage = "full"
	someBytes coverage = "partial" // what C's exchange allows
	byPeer    coverage = "by-peer" // nothing came this way, and a Go peer checked what went
	noBytes   coverage = "none"
)

// result is one test's figures, as this end saw them. They are zero where it
// could not measure.
type result struct {
	Name           testName `json:"name"`
	Size           int      `json:"size"`
	Count          int      `json:"count"`
	Seconds        float64  `json:"seconds"`
	PerSecond      float64  `json:"per_second"`
	BytesPerSecond float64  `json:"bytes_per_second"`
	Latency        *latency `json:"latency_us,omitempty"`
	Verified       coverage `json:"verified,omitempty"`
}

// measured returns the result of count operations, each of which moved size bytes.
func measured(name testName, size, count int, elapsed time.Duration, samples *sampler) result {
	r := result{Name: name, Size: size, Count: count, Seconds: elapsed.Seconds(), Latency: samples.latency()}
	if elapsed > 0 {
		r.PerSecond = float64(count) / r.Seconds
		r.BytesPerSecond = r.PerSecond * float64(size)
	}
	return r
}

// roundTrips is like measured, for operations that each move size bytes both ways.
func roundTrips(name testName, size, count int, elapsed time.Duration, samples *sampler) result {
	r := measured(name, size, count, elapsed, samples)
	r.BytesPerSecond *= 2
	return r
}

type call struct {
	Name   string  `json:"name"`
	Micros float64 `json:"us"`
}

// report is the outcome of one run at one end.
type report struct {
	cli.Outcome
	Role     role     `json:"role"`
	Adapter  string   `json:"adapter,omitempty"`
	Peer     string   `json:"peer,omitempty"`
	PeerTool string   `json:"peer_tool,omitempty"`
	Tests    []result `json:"tests"`
	Calls    []call   `json:"calls,omitempty"`

	cFigures []string // some of Tests again, as C's dtest prints them
}

// timeCall starts to time a call for -t, and returns the function that ends it.
func (r *report) timeCall(name string) func() {
	start := time.Now()
	return func() { r.Calls = append(r.Calls, call{name, micros(time.Since(start))}) }
}

// publish prints r as the report of a run that ended with err, and returns err.
func (r *report) publish(console *cli.Console, o *options, err error) error {
	r.Outcome = cli.OutcomeOf(err)
	if !o.timeCalls {
		r.Calls = nil
	}
	if o.JSON {
		r.Tests = append([]result{}, r.Tests...) // never null
		return errors.Join(err, console.JSON(r))
	}
	if len(r.Tests) > 0 {
		console.Printf("\n%s\n\n", r.table())
	}
	for _, line := range r.cFigures {
		console.Printf("%s", line)
	}
	for _, c := range r.Calls {
		console.Printf("%-16s %12.1f us", c.Name, c.Micros)
	}
	console.Printf(cComplete)
	if r.Passed {
		console.Printf("PASSED")
	} else {
		console.Printf("FAILED")
	}
	return err
}

func (r *report) table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "test\tbytes\tcount\tMB/s\tper s\tp50 us\tp90 us\tp99 us\tmax us\tverified\t")
	for _, test := range r.Tests {
		var l latency
		if test.Latency != nil {
			l = *test.Latency
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t", test.Name, figure(float64(test.Size), 0), figure(float64(test.Count), 0),
			figure(test.BytesPerSecond/1e6, 2), figure(test.PerSecond, 0))
		for _, us := range []float64{l.P50, l.P90, l.P99, l.Max} {
			fmt.Fprintf(table, "%s\t", figure(us, 1))
		}
		fmt.Fprintf(table, "%s\t\n", cmp.Or(test.Verified, "-"))
	}
	table.Flush()
	return strings.TrimSuffix(text.String(), "\n")
}

func figure(value float64, decimals int) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf("%.*f", decimals, value)
}
