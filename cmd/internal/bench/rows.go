package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/dat"
)

// The sizes of messages, and how many are in flight.
const (
	small, smallDepth = 64, 64
	large, largeDepth = 1 << 20, 8
	batchSize         = 16
)

var (
	softSection  = section{"The embedded device", onHost}
	scaleSection = section{"Scale", onHost}
)

// allRows returns the report's rows, in order.
func allRows() []row {
	roundTrips, bulk, rates := roundTripRows(), bulkRows(), rateRows()
	// A trial makes a few dozen allocations however long it runs, as threads start and
	// buffers grow. The bounds allow for those among 10,000 and 1,000 operations.
	allocating := []row{
		softSection.allocationRow("soft/allocations-small", "Allocations per 64 B operation, in the worst row above",
			slices.Concat(roundTrips, rates)).within(below(0.01)),
		softSection.allocationRow("soft/allocations-large", "Allocations per 1 MiB operation, in the worst row above",
			bulk).within(below(0.1)),
	}
	return slices.Concat(roundTrips, bulk, rates, allocating, scaleRows(), growthRows(), datnetRows(), shmRows(), latencyRows(), roceRows(), postRows(), providerRows(), guestRows())
}

func rate(unit string, scale float64) quantity {
	return quantity{unit, false, func(s workload.Sample) float64 { return scale * s[workload.Operations] / s[workload.Seconds] }}
}

func perOperation(unit string, metric workload.Metric, scale float64) quantity {
	return quantity{unit, true, func(s workload.Sample) float64 { return scale * s[metric] / s[workload.Operations] }}
}

func cost(unit string, metric workload.Metric, scale float64) quantity {
	return quantity{unit, true, func(s workload.Sample) float64 { return scale * s[metric] }}
}

var (
	microseconds   = perOperation("µs", workload.Seconds, 1e6)
	allocations    = perOperation("allocations", workload.Allocations, 1)
	thousands      = rate("thousand/s", 1e-3)
	largeBandwidth = rate("MiB/s", large>>20)
)

func atMost(bound float64) report.Target { return report.Target{Relation: report.AtMost, Bound: bound} }
func below(bound float64) report.Target  { return report.Target{Relation: report.Below, Bound: bound} }
func atLeast(bound float64) report.Target {
	return report.Target{Relation: report.AtLeast, Bound: bound}
}

var (
	noTarget  report.Target
	abovePeer = report.Target{Relation: report.Above, Bound: 1}
)

// newRow starts a row that has no peer and no target.
func (s section) newRow(name, title string, q quantity, ours ...*trial) row {
	return row{section: s, name: name, title: title, quantity: q, ours: ours}
}

// against returns r with a peer, and with its name extended.
func (r row) against(name string, target report.Target, peers ...*trial) row {
	r.name, r.peers = r.name+"-"+name, peers
	return r.within(target)
}

func (r row) within(target report.Target) row {
	r.target = target
	return r
}

func udapl(spec workload.Spec) *trial { return goTrial("udapl", spec) }

func roundTripRows() []row {
	polling := softSection.newRow("soft/rtt-poll", "64 B round trip, polling, CRC", microseconds,
		udapl(workload.Spec{Kind: workload.PingPong, Size: small, Poll: true}))
	blocking := softSection.newRow("soft/rtt-block", "64 B round trip, blocking, CRC", microseconds,
		udapl(workload.Spec{Kind: workload.PingPong, Size: small}))
	onThread := softSection.newRow("soft/rtt-thread", "64 B round trip, blocking with KeepThread, CRC", microseconds,
		udapl(workload.Spec{Kind: workload.PingPong, Size: small, KeepThread: true}))
	goTCP, cTCP := goTrial("TCP in Go", workload.Spec{Kind: workload.ConnPingPong, Size: small}), programTrial("TCP in C (qperf)", qperfLatency)
	return []row{
		polling.against("libfabric", below(1), programTrial("libfabric", libfabric)),
		polling.against("ucx", below(1), ucxModes(small, 1, 16*time.Microsecond, "am_lat", "ucp_am_lat", "tag_lat")...),
		polling.against("tcp", atMost(1.15), programTrial("TCP in C (sockperf)", sockperf)),
		blocking.against("go", atMost(1.15), goTCP),
		blocking.against("tcp", noTarget, cTCP),
		onThread.against("go", atMost(1.15), goTCP),
		onThread.against("tcp", noTarget, cTCP),
	}
}

// bulkRows meet UCX polling, as it does, and the faster TCP program blocking.
func bulkRows() (rows []row) {
	ucx := slices.Concat(
		ucxModes(large, largeDepth, 300*time.Microsecond, "tag_bw", "ucp_am_bw", "stream_bw"),
		ucxModes(large, largeDepth, 2*time.Millisecond, "ucp_put_bw", "ucp_get"))
	tcp := []*trial{
		programTrial("TCP in C (qperf)", qperfBandwidth),
		goTrial("TCP in Go", workload.Spec{Kind: workload.ConnStream, Size: large}),
	}
	for _, op := range []struct {
		code        dat.Op
		name, title string
	}{{dat.OpWrite, "write", "RDMA write"}, {dat.OpRead, "read", "RDMA read"}, {dat.OpSend, "send", "send"}} {
		bulk := func(name, mode string, poll, noCRC bool) row {
			return softSection.newRow("soft/"+op.name+name, fmt.Sprintf("1 MiB %s, %s", op.title, mode), largeBandwidth,
				udapl(workload.Spec{Kind: workload.Stream, Op: op.code, Size: large, Depth: largeDepth, Batch: 1, Poll: poll, NoCRC: noCRC}))
		}
		rows = append(rows,
			bulk("-poll", "polling, no CRC", true, true).against("ucx", abovePeer, ucx...),
			bulk("-block", "blocking, no CRC", false, true).against("tcp", atLeast(0.9), tcp...),
			bulk("-crc", "blocking, CRC", false, false).against("tcp", atLeast(0.85), tcp...))
	}
	return rows
}

func rateRows() []row {
	ucx := ucxModes(small, smallDepth, 5*time.Microsecond, "tag_bw", "ucp_am_bw", "stream_bw")
	messages := func(name, how string, batch int) row {
		return softSection.newRow("soft/rate-"+name, "64 B messages "+how+", polling, CRC", thousands,
			udapl(workload.Spec{Kind: workload.Stream, Op: dat.OpSend, Size: small, Depth: smallDepth, Batch: batch, Poll: true}))
	}
	return []row{
		messages("single", "posted singly", 1).against("ucx", atLeast(2), ucx...),
		messages("batch", "in batches of 16", batchSize).against("ucx", atLeast(10), ucx...),
	}
}

// allocationRow reports the worst of other rows' trials.
func (s section) allocationRow(name, title string, of []row) row {
	r := s.newRow(name, title, allocations)
	for _, other := range of {
		r.ours = append(r.ours, other.ours...)
	}
	return r
}

func scaleRows() []row {
	connections := func(label string, n int) *trial {
		return goTrial(label, workload.Spec{Kind: workload.Scale, Size: small, Depth: smallDepth, Connections: n})
	}
	goroutines := func(label string, n int) *trial {
		return goTrial(label, workload.Spec{Kind: workload.Parallel, Size: small, Connections: n, Poll: true})
	}
	many := connections("10,000 connections", 10_000)
	newRow := func(name, title string, q quantity) row { return scaleSection.newRow("scale/"+name, title, q, many) }
	return []row{
		newRow("memory", "Resident memory for each of 10,000 idle connections", cost("KiB", workload.Resident, 1.0/1024)).within(atMost(16)),
		newRow("memory-busy", "The same, before garbage is returned to the system", cost("KiB", workload.Uncollected, 1.0/1024)),
		newRow("idle-cpu", "CPU while they are idle", cost("% of a core", workload.IdleCPU, 100)).within(below(0.1)),
		newRow("threads", "Threads beyond GOMAXPROCS", cost("threads", workload.Threads, 1)).within(atMost(8)),
		newRow("cost", "Time for each echo, over 10,000 connections", microseconds).
			against("100", atMost(2), connections("100 connections", 100)),
		scaleSection.newRow("scale/goroutines", "Messages from two goroutines, a connection each", thousands, goroutines("two goroutines", 2)).
			against("1", atLeast(1.5), goroutines("one goroutine", 1)),
	}
}
