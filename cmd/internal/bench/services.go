package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

// So many goroutines make calls at once, where a row has more than one.
const manyCallers, kvCallers = 16, 64

var (
	datnetSection = section{"datnet", onHost}
	datmsgSection = section{"datmsg", onHost}
)

// A socketContest runs the same programs on datnet and on a socket of the kernel's.
type socketContest struct {
	section section
	prefix  string // of the rows' names
	adapter string // the kind, as in workload.Spec
	unix    bool   // the peer is a unix socket, rather than TCP
	// The targets are ratios of rates.
	bulk, calls, churn report.Target
}

// row sets a workload on datnet beside the same on the peer.
func (c socketContest) row(name, title string, q quantity, target report.Target, spec workload.Spec, run func(string, workload.Spec) *trial) row {
	ours, theirs := spec, spec
	ours.Datnet, ours.Adapter = true, c.adapter
	peer, label := "tcp", "TCP in Go"
	if c.unix {
		theirs.Unix, peer, label = true, "unix", "a unix socket in Go"
	}
	return c.section.newRow(c.prefix+name, title, q, run("udapl", ours)).against(peer, target, run(label, theirs))
}

func (c socketContest) rows() []row {
	calls := func(kind workload.Kind, callers int) workload.Spec {
		return workload.Spec{Kind: kind, Size: small, Depth: callers}
	}
	return []row{
		c.row("bulk", "1 MiB writes", largeBandwidth, c.bulk, workload.Spec{Kind: workload.ConnStream, Size: large}, goTrial),
		c.row("copy", "io.Copy at both ends", largeBandwidth, c.bulk, workload.Spec{Kind: workload.ConnCopy, Size: large}, goTrial),
		c.row("round-trips", "64 B round trips", thousands, c.calls, calls(workload.ConnPingPong, 1), goTrial),
		c.row("http", "HTTP requests, one at a time", thousands, c.calls, calls(workload.HTTP, 1), goTrial),
		c.row("http-many", "HTTP requests on 16 connections", thousands, c.calls, calls(workload.HTTP, manyCallers), goTrial),
		c.row("grpc", "gRPC unary calls, one at a time", thousands, c.calls, calls("", 1), grpcTrial),
		c.row("grpc-many", "gRPC unary calls from 16 goroutines", thousands, c.calls, calls("", manyCallers), grpcTrial),
		c.row("churn", "Connect, echo and close", thousands, c.churn, calls(workload.ConnChurn, 1), goTrial),
	}
}

// datnetRows ends with those of datmsg.
func datnetRows() []row {
	c := socketContest{section: datnetSection, prefix: "datnet/", bulk: atLeast(0.75), calls: atLeast(0.8), churn: atLeast(0.4)}
	variant := func(name, title string, target report.Target, window int, noCRC bool) row {
		spec := workload.Spec{Kind: workload.ConnStream, Size: large, Window: window, NoCRC: noCRC}
		return c.row(name, "1 MiB writes, "+title, largeBandwidth, target, spec, goTrial)
	}
	variants := []row{
		variant("bulk-nocrc", "no CRC", c.bulk, 0, true),
		variant("bulk-narrow", "256 KiB window", noTarget, 256<<10, false),
	}
	return slices.Concat(variants, c.rows(), datmsgRows())
}

func datmsgRows() []row {
	kv := socketContest{section: datmsgSection, prefix: "datmsg/"}
	return []row{
		kv.row("kv", "The key-value example, 64 goroutines on one connection, one PUT in ten", thousands, abovePeer,
			workload.Spec{Kind: workload.KV, Size: small, Depth: kvCallers}, goTrial),
		datmsgSection.newRow("datmsg/allocations", "Allocations for a message each way and a remote read", allocations,
			udapl(workload.Spec{Kind: workload.Messages, Size: small})).within(below(0.01)),
	}
}

func grpcTrial(label string, spec workload.Spec) *trial {
	return moduleTrial("test/services/grpcbench", label, spec)
}

// moduleTrial runs a command from a module that keeps another project's code out of this
// one. That module's dependencies must have been downloaded.
func moduleTrial(folder, label string, spec workload.Spec) *trial {
	return endsTrial(label, spec, func(ctx context.Context, s setting) (string, error) {
		program := filepath.Join(s.scratch, filepath.Base(folder))
		if _, err := os.Stat(program); err == nil {
			return program, nil
		}
		root, err := output(ctx, "go", "list", "-m", "-f", "{{.Dir}}")
		if err != nil {
			return "", err
		}
		_, err = output(ctx, "go", "build", "-C", filepath.Join(strings.TrimSpace(root), folder), "-buildvcs=false", "-o", program, ".")
		return program, err
	})
}
