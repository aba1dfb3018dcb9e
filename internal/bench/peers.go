package main

import (
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/udapl/udapl/internal/bench/workload"
)

// A program is a benchmark that has a server and a client, and prints a figure.
type program struct {
	// server and client are command lines, in which PORT stands for a free one.
	server, client string
	// ready reports whether the server is; by default, whether it listens on PORT.
	ready func(output string) bool
	// The group of pattern matches the figure, and seconds turns that into the
	// time of one operation.
	pattern *regexp.Regexp
	seconds func(figure float64) float64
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
	if p.ready == nil {
		p.ready = func(string) bool { return listens(port) }
	}
	if err := server.await(func() bool { return p.ready(server.output()) }); err != nil {
		return nil, err
	}
	text, err := output(ctx, words(p.client)...)
	if err != nil {
		return nil, err
	}
	return p.parse(text)
}

func (p program) parse(text string) (workload.Sample, error) {
	value, err := figure(text, p.pattern)
	if err != nil {
		return nil, err
	}
	return workload.Sample{workload.Operations: 1, workload.Seconds: p.seconds(value)}, nil
}

func programTrial(label string, forDuration func(time.Duration) program) *trial {
	return &trial{label, func(ctx context.Context, s setting) (workload.Sample, error) {
		return forDuration(s.duration).run(ctx)
	}}
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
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

// count is how many operations of about the given cost fill a trial, for a
// program that cannot run by the clock.
func count(duration, cost time.Duration) int { return max(int(duration/cost), 16) }

// wholeSeconds is for a program that takes no finer time.
func wholeSeconds(duration time.Duration) int { return int(math.Ceil(duration.Seconds())) }

func times(factor float64) func(float64) float64 {
	return func(figure float64) float64 { return figure * factor }
}

func divides(amount float64) func(float64) float64 {
	return func(figure float64) float64 { return amount / figure }
}

// libfabric reports half a round trip, in µs.
func libfabric(duration time.Duration) program {
	command := fmt.Sprintf("fi_pingpong -p tcp -e msg -d lo -S %d -I %d", small, count(duration, 12*time.Microsecond))
	return program{
		server: command + " -B PORT", client: command + " -P PORT 127.0.0.1",
		pattern: regexp.MustCompile(`(?m)^\d+ .* ([\d.]+) +[\d.]+$`), seconds: times(2e-6),
	}
}

// ucx reports the mean time of an operation in µs, or half that of a round trip.
func ucx(test string, size, depth int, cost time.Duration) func(time.Duration) program {
	flags, factor := fmt.Sprintf("-O %d", depth), 1e-6
	if strings.HasSuffix(test, "_lat") {
		flags, factor = "", 2e-6
	}
	if test == "am_lat" { // UCX's lower layer must be told its transport
		flags = "-x tcp -d lo"
	}
	return func(duration time.Duration) program {
		n := count(duration, cost)
		return program{
			server:  "ucx_perftest -p PORT",
			client:  fmt.Sprintf("ucx_perftest 127.0.0.1 -p PORT -f -v -t %s -s %d -n %d -w %d %s", test, size, n, n/8, flags),
			pattern: regexp.MustCompile(`(?m)^ *\d+,[\d.]+,[\d.]+,([\d.]+),`), seconds: times(factor),
		}
	}
}

// ucxModes returns a trial for each of UCX's ways to do one thing.
func ucxModes(size, depth int, cost time.Duration, tests ...string) (trials []*trial) {
	for _, test := range tests {
		trials = append(trials, programTrial("UCX "+test, ucx(test, size, depth, cost)))
	}
	return trials
}

// sockperf spins on a non-blocking socket, and reports a round trip in µs.
func sockperf(duration time.Duration) program {
	const socket = " --tcp -i 127.0.0.1 -p PORT --nonblocked"
	return program{
		server:  "sockperf server" + socket,
		client:  fmt.Sprintf("sockperf ping-pong%s --full-rtt -m %d -t %d", socket, small, wholeSeconds(duration)),
		pattern: regexp.MustCompile(`Round trip is ([\d.]+) usec`), seconds: times(1e-6),
	}
}

// qperfLatency blocks, and reports half a round trip in ns.
func qperfLatency(duration time.Duration) program {
	return qperf("tcp_lat", small, duration, "ns", times(2e-9))
}

func qperfBandwidth(duration time.Duration) program {
	return qperf("tcp_bw", large, duration, "bytes/sec", divides(large))
}

func qperf(test string, size int, duration time.Duration, unit string, seconds func(float64) float64) program {
	return program{
		server:  "qperf -lp PORT",
		client:  fmt.Sprintf("qperf 127.0.0.1 -lp PORT -uu -e 6 -m %d -t %d %s", size, wholeSeconds(duration), test),
		pattern: regexp.MustCompile(`= +([\d.]+) ` + unit), seconds: seconds,
	}
}
