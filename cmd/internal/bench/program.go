package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

// A program is a benchmark that has a server and a client, and prints a figure.
type program struct {
	// server and client are command lines, in which PORT stands for a free one.
	server, client string
	// ready is what the server prints when it is. If it prints nothing, it is
	// ready once it listens on PORT.
	ready string
	// What the client prints adds up to the time of one operation.
	figures []figure
	// extras add to that time too, but a row may leave them out.
	extras []figure
}

// extraSeconds is the part of a program's time that its extras make up.
const extraSeconds workload.Metric = "extra-seconds"

// A figure is a positive number that the group of a pattern matches, and the way
// to turn it into seconds.
type figure struct {
	pattern string
	seconds func(float64) float64
}

func (p program) run(ctx context.Context) (workload.Sample, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	words := func(line string) []string {
		return strings.Fields(strings.ReplaceAll(line, "PORT", strconv.Itoa(port)))
	}
	server, err := start(ctx, words(p.server)...)
	if err != nil {
		return nil, err
	}
	defer server.stop()
	ready := func() bool { return strings.Contains(server.output(), p.ready) }
	if p.ready == "" {
		ready = func() bool { return listens(port) }
	}
	if err := server.await(ready); err != nil {
		return nil, err
	}
	text, err := output(ctx, words(p.client)...)
	if err != nil {
		return nil, err
	}
	return p.parse(text)
}

func (p program) parse(text string) (workload.Sample, error) {
	sample := workload.Sample{workload.Operations: 1}
	for i, f := range slices.Concat(p.figures, p.extras) {
		var value float64
		if match := regexp.MustCompile(f.pattern).FindStringSubmatch(text); match != nil {
			value, _ = strconv.ParseFloat(match[1], 64)
		}
		if value <= 0 {
			return nil, fmt.Errorf("found no figure in %s", tail(text))
		}
		sample[workload.Seconds] += f.seconds(value)
		if i >= len(p.figures) {
			sample[extraSeconds] += f.seconds(value)
		}
	}
	return sample, nil
}

func programTrial(label string, forDuration func(time.Duration) program) *trial {
	return &trial{label, func(ctx context.Context, s setting) (workload.Sample, error) {
		return forDuration(s.duration).run(ctx)
	}}
}

// freePort stays below the ports that Linux gives to clients. C's dapltest listens on the
// following ones too, and hangs if an earlier trial's client has left one in TIME_WAIT.
func freePort() (port int, err error) {
	const first, count, tries = 10_000, 20_000, 10
	for range tries {
		port = first + rand.IntN(count)
		var listener net.Listener
		listener, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err == nil {
			return port, listener.Close()
		}
	}
	return 0, err
}

// listens reports whether a TCP socket listens on port.
func listens(port int) bool {
	entry := regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port))
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		if table, err := os.ReadFile(path); err == nil && entry.Match(table) {
			return true
		}
	}
	return false
}

func times(factor float64) func(float64) float64 {
	return func(figure float64) float64 { return figure * factor }
}

func divides(amount float64) func(float64) float64 {
	return func(figure float64) float64 { return amount / figure }
}
