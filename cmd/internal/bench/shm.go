package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/dat"
)

var shmSection = section{"Shared memory", onHost}

func overShm(spec workload.Spec) *trial {
	spec.Adapter = "shm"
	return udapl(spec)
}

// ucxShared is [ucxModes] over UCX's shared memory.
func ucxShared(size, depth int, cost time.Duration, tests ...string) (trials []*trial) {
	for _, test := range tests {
		trials = append(trials, programTrial("UCX sm "+test, func(duration time.Duration) program {
			const transports = "env UCX_TLS=sm "
			p := ucx(test, size, depth, cost)(duration)
			p.server, p.client = transports+p.server, transports+p.client
			return p
		}))
	}
	return trials
}

// libfabricShared runs for a fraction of the duration, as its count is for TCP.
func libfabricShared(duration time.Duration) program {
	p := libfabric(duration)
	provider := strings.NewReplacer("-p tcp -e msg -d lo", "-p shm -e rdm")
	p.server, p.client = provider.Replace(p.server), provider.Replace(p.client)
	return p
}

func shmRows() []row {
	polling := shmSection.newRow("shm/rtt-poll", "64 B round trip, polling", microseconds,
		overShm(workload.Spec{Kind: workload.PingPong, Size: small, Poll: true}))
	messages := func(name, how string, batch int) row {
		return shmSection.newRow(name, "64 B messages "+how+", polling", thousands,
			overShm(workload.Spec{Kind: workload.Stream, Op: dat.OpSend, Size: small, Depth: smallDepth, Batch: batch, Poll: true}))
	}
	ucxRate := ucxShared(small, smallDepth, 250*time.Nanosecond, "tag_bw", "ucp_am_bw")
	rows := []row{
		polling.against("ucx", atMost(1.2), ucxShared(small, 1, time.Microsecond, "ucp_am_lat", "tag_lat")...),
		polling.against("libfabric", below(1), programTrial("libfabric shm", libfabricShared)),
		shmSection.newRow("shm/rtt-block", "64 B round trip, blocking", microseconds,
			overShm(workload.Spec{Kind: workload.PingPong, Size: small})).
			against("unix", below(1), goTrial("unix socket in Go", workload.Spec{Kind: workload.ConnPingPong, Size: small, Unix: true})),
		messages("shm/rate", "posted singly", 1).against("ucx", abovePeer, ucxRate...),
		messages("shm/rate-batch", "in batches of 16", batchSize).against("ucx", noTarget, ucxRate...),
	}
	tagged := ucxShared(large, largeDepth, 150*time.Microsecond, "tag_bw")
	put := ucxShared(large, largeDepth, 100*time.Microsecond, "ucp_put_bw")
	for _, op := range []struct {
		code        dat.Op
		name, title string
	}{{dat.OpSend, "send", "send"}, {dat.OpWrite, "write", "RDMA write"}, {dat.OpRead, "read", "RDMA read"}} {
		bulk := shmSection.newRow("shm/"+op.name, fmt.Sprintf("1 MiB %s, polling", op.title), largeBandwidth,
			overShm(workload.Spec{Kind: workload.Stream, Op: op.code, Size: large, Depth: largeDepth, Batch: 1, Poll: true}))
		rows = append(rows, bulk.against("ucx", abovePeer, tagged...))
		if op.code == dat.OpWrite {
			rows = append(rows, bulk.against("ucx-put", noTarget, put...))
		}
	}
	return slices.Concat(rows, shmDatnetRows(), shmIdleRows())
}

func shmDatnetRows() (rows []row) {
	c := socketContest{section: shmSection, prefix: "shm/datnet-", adapter: "shm", unix: true}
	add := func(name, title string, q quantity, target report.Target, spec workload.Spec) {
		r := c.row(name, "datnet, "+title, q, target, spec, goTrial)
		rows = append(rows, r, c.section.newRow(c.prefix+name, r.title, q, r.ours...).
			against("shmipc", noTarget, moduleTrial("cmd/internal/bench/shmipcbench", "shmipc-go", spec)))
	}
	add("bulk", "1 MiB writes", largeBandwidth, atLeast(1.5), workload.Spec{Kind: workload.ConnStream, Size: large})
	add("round-trips", "64 B round trips", thousands, abovePeer, workload.Spec{Kind: workload.ConnPingPong, Size: small})
	add("http", "HTTP requests, one at a time", thousands, abovePeer, workload.Spec{Kind: workload.HTTP, Size: small, Depth: 1})
	return rows
}

func shmIdleRows() []row {
	// A ring gives its pages back within two seconds of its last use.
	idle := overShm(workload.Spec{Kind: workload.Scale, Size: small, Depth: smallDepth, Connections: 1000, Settle: 2 * time.Second})
	return []row{
		shmSection.newRow("shm/memory", "Resident memory for each of 1,000 idle connections",
			cost("KiB", workload.Resident, 1.0/1024), idle).within(atMost(64)),
		shmSection.newRow("shm/idle-cpu", "CPU while they are idle", cost("% of a core", workload.IdleCPU, 100), idle).within(below(0.1)),
	}
}
