package main

import (
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

var latencySection = section{"Percentiles and delays", onHost}

func latencyRows() []row { return append(percentileRows(), gatheringRows()...) }

func inMicroseconds(metric workload.Metric) quantity { return cost("µs", metric, 1e6) }

func percentileRows() (rows []row) {
	for _, garbage := range []bool{false, true} {
		suffix, while := "", ""
		if garbage {
			suffix, while = "-garbage", ", allocating hard"
		}
		spec := workload.Spec{Kind: workload.PingPong, Size: small, Singly: true, Garbage: garbage}
		polling, conn := spec, spec
		polling.Poll, conn.Kind = true, workload.ConnPingPong
		soft, shm, tcp := udapl(spec), overShm(polling), goTrial("TCP in Go", conn)
		for _, p := range []struct {
			name   string
			metric workload.Metric
		}{{"99", workload.Percentile99}, {"99.9", workload.Percentile999}} {
			newRow := func(adapter, mode string, ours *trial) row {
				return latencySection.newRow(fmt.Sprintf("latency/%s-%s%s", adapter, p.name, suffix),
					fmt.Sprintf("64 B round trip on %s, %s%s: %sth percentile", adapter, mode, while, p.name), inMicroseconds(p.metric), ours)
			}
			rows = append(rows, newRow("shm", "polling", shm), newRow("soft", "blocking", soft).against("go", noTarget, tcp))
		}
	}
	return rows
}

// gatheringRows show what a message pays for being posted in a burst.
func gatheringRows() (rows []row) {
	bursts := func(label, adapter string, length int, pause time.Duration) *trial {
		return goTrial(label, workload.Spec{Kind: workload.Bursts, Adapter: adapter, Size: small, Depth: length, Pause: pause, Poll: true})
	}
	for _, adapter := range []string{"soft", "shm"} {
		r := latencySection.newRow("latency/"+adapter+"-gathered", "From post to arrival on "+adapter+", 64 posted singly and then a poll: median",
			inMicroseconds(workload.Median), bursts("udapl", adapter, smallDepth, 0))
		r.difference = true
		rows = append(rows, r.against("lone", noTarget, bursts("a lone message", adapter, 1, 0)))
	}
	return append(rows, latencySection.newRow("latency/stranded", "The same on soft, with 2 ms of computing before the poll: 99th percentile",
		inMicroseconds(workload.Percentile99), bursts("udapl", "soft", smallDepth, 2*time.Millisecond)))
}
