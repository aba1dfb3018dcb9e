package main

import (
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/dat"
)

var roceSection = section{"The embedded RoCE device", onHost}

func roceRows() []row {
	writes := workload.Spec{Kind: workload.Stream, RoCE: true, Op: dat.OpWrite, Size: large, Depth: largeDepth, Batch: 1, Poll: true}
	reads, lossy := writes, writes
	reads.Op, lossy.Lossy = dat.OpRead, true
	lossFree, bareBulk := goTrial("no loss", writes), goTrial("UDP with segmentation offload", workload.Spec{Kind: workload.UDPStream, Size: large})

	roundTrip := roceSection.newRow("roce/rtt-poll", "64 B round trip, polling", microseconds,
		udapl(workload.Spec{Kind: workload.PingPong, RoCE: true, Size: small, Poll: true}))
	write := roceSection.newRow("roce/write", "1 MiB RDMA write, polling", largeBandwidth, lossFree)
	read := roceSection.newRow("roce/read", "1 MiB RDMA read, polling", largeBandwidth, udapl(reads))
	return []row{
		roundTrip.against("udp", atMost(1.3), goTrial("UDP", workload.Spec{Kind: workload.UDPPingPong, Size: small})),
		write.against("udp", atLeast(0.7), bareBulk),
		read.against("udp", noTarget, bareBulk),
		roceSection.newRow("roce/write", "1 MiB RDMA write, polling, with 1% loss", largeBandwidth, udapl(lossy)).
			against("loss", atLeast(0.1), lossFree),
		roceSection.allocationRow("roce/allocations-small", "Allocations per round trip", []row{roundTrip}).within(below(0.01)),
		roceSection.allocationRow("roce/allocations-large", "Allocations per 1 MiB operation", []row{write, read}).within(below(0.1)),
	}
}
