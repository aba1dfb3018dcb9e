package main

import (
	"fmt"
	"strings"
	"time"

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
	rows := []row{
		polling.against("ucx", atMost(1.2), ucxShared(small, 1, time.Microsecond, "ucp_am_lat", "tag_lat")...),
		polling.against("libfabric", below(1), programTrial("libfabric shm", libfabricShared)),
		shmSection.newRow("shm/rtt-block", "64 B round trip, blocking", microseconds,
			overShm(workload.Spec{Kind: workload.PingPong, Size: small})).
			against("unix", below(1), goTrial("unix socket in Go", workload.Spec{Kind: workload.ConnPingPong, Size: small, Unix: true})),
		shmSection.newRow("shm/rate", "64 B messages posted singly, polling", thousands,
			overShm(workload.Spec{Kind: workload.Stream, Op: dat.OpSend, Size: small, Depth: smallDepth, Batch: 1, Poll: true})).
			against("ucx", abovePeer, ucxShared(small, smallDepth, 250*time.Nanosecond, "tag_bw", "ucp_am_bw")...),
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
	return rows
}
