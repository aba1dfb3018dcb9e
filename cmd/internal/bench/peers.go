package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// This file has the command lines of the peers on the host.

// count is how many operations of about the given cost fill a trial, for a
// program that cannot run by the clock.
func count(duration, cost time.Duration) int { return max(int(duration/cost), 16) }

// wholeSeconds is for a program that takes no finer time.
func wholeSeconds(duration time.Duration) int { return int(math.Ceil(duration.Seconds())) }

// libfabric reports half a round trip, in µs.
func libfabric(duration time.Duration) program {
	command := fmt.Sprintf("fi_pingpong -p tcp -e msg -d lo -S %d -I %d", small, count(duration, 12*time.Microsecond))
	return program{
		server: command + " -B PORT", client: command + " -P PORT 127.0.0.1",
		figures: []figure{{`(?m)^\d+ .* ([\d.]+) +[\d.]+$`, times(2e-6)}},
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
			figures: []figure{{`(?m)^ *\d+,[\d.]+,[\d.]+,([\d.]+),`, times(factor)}},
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
		figures: []figure{{`Round trip is ([\d.]+) usec`, times(1e-6)}},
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
		figures: []figure{{`= +([\d.]+) ` + unit, seconds}},
	}
}
