package main

import (
	"context"
	_ "embed" // for disconnectClock
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/internal/device/verbs/instant"
)

// guestOut is where the guest sees the scratch folder, which has the Go tools too.
const guestOut = "/out"

//go:embed testdata/disconnects.c
var disconnectClock []byte

const disconnectClockFile = "disconnects.so"

// runInGuest runs this program in the guest, with its results going to dir.
func runInGuest(ctx context.Context, dir, self string, args []string) error {
	if _, err := output(ctx, "go", "build", "-o", dir, "./cmd/dtest", "./cmd/dapltest"); err != nil {
		return fmt.Errorf("building the tools, from the top of the repository: %w", err)
	}
	if err := instant.Compile(ctx, disconnectClock, "-shared", "-fPIC", "-o", filepath.Join(dir, disconnectClockFile)); err != nil {
		return err
	}
	if err := buildProvider(ctx, dir, guestOut); err != nil {
		return err
	}
	cmd := attended(ctx, "test/guest/run", append([]string{self, "--scratch", guestOut}, args...)...)
	// Each trial has a time limit, so the guest needs none.
	cmd.Env = append(cmd.Environ(), "GUEST_OUT="+dir, "GUEST_SECONDS=0")
	return cmd.Run()
}

// A guestDevice is one that test/guest/run sets up.
type guestDevice struct {
	name, title, adapter, device, address string
	waitModes                             []waitMode
}

// A waitMode is how dapltest -T T awaits its completions.
type waitMode struct{ row, title, flag string }

var (
	blockingMode = waitMode{"transactions", "blocking", ""}
	pollingMode  = waitMode{"polled-transactions", "polling", " -P"}
)

var guestDevices = []guestDevice{
	{"rxe", "Soft RoCE", "ofa-v2-roce0", "rxe0", "192.0.2.1", []waitMode{blockingMode, pollingMode}},
	{"siw", "Soft iWARP", "ofa-v2-iw0", "siw0", "192.0.2.129", []waitMode{blockingMode}},
}

// The guest's trials run by count, each for about a second.
const (
	transactions            = 2500
	transfers, transferSize = 600, 64 << 10
	transferDepth           = 16
	// C's dtestcm fails on soft iWARP from 72 connections.
	connections, connectBatch = 60, 10
)

// onCProvider begins the command of a tool on C's provider. It keeps that loaded, since
// unloading it can crash the tool. The libraries in first stand in for libdat2's calls.
func onCProvider(first ...string) string {
	return "env LD_PRELOAD=" + strings.Join(append(first, "libdat2.so.2", "libdaplofa.so.2"), ":") + " "
}

// setUpRate leaves out the teardown.
var setUpRate = quantity{"connections/s", false, func(s workload.Sample) float64 {
	return s[workload.Operations] / (s[workload.Seconds] - s[extraSeconds])
}}

func guestRows() (rows []row) {
	for _, d := range guestDevices {
		s := section{d.title + ", emulated", inGuest}
		compare := func(name, title string, q quantity, ours program) row {
			return s.newRow("guest/"+d.name+"/"+name, title, q, fixed("udapl", ours))
		}
		for _, mode := range d.waitModes {
			test := fmt.Sprintf("T%s -i %d client SR 256 server SR 256", mode.flag, transactions)
			goTool, cTool := d.dapltest(test, `Total WQE +: +([\d.]+)`)
			rows = append(rows, compare(mode.row, "dapltest -T T, 256 B sends, "+mode.title, rate("operations/s", 1), goTool).
				against("c", atLeast(0.95), fixed("C dapltest", cTool)))
		}

		for _, op := range []struct{ name, code string }{{"write", "RW"}, {"read", "RR"}} {
			test := fmt.Sprintf("P -i %d -p %d -m b %s %d 1", transfers, transferDepth, op.code, transferSize)
			goTool, cTool := d.dapltest(test, `Operation Throughput +: +([\d.]+)`)
			bulk := compare(op.name, "dapltest -T P, 64 KiB RDMA "+op.name+", blocking", rate("MiB/s", transferSize/float64(1<<20)), goTool)
			rows = append(rows, bulk.against("c", atLeast(0.95), fixed("C dapltest", cTool)),
				bulk.against("perftest", noTarget, fixed("perftest", d.perftest(op.name))))
		}
		cycles := compare("connections", "Connections set up and torn down", rate("connections/s", 1), d.dtest())
		setUps := s.newRow("guest/"+d.name+"/set-ups", "Their set-up alone", setUpRate, cycles.ours...)
		dtestcm := fixed("C dtestcm", d.dtestcm())
		rows = append(rows, cycles.against("c", atLeast(1), dtestcm), setUps.against("c", atLeast(0.9), dtestcm))
		rows = append(rows, guestProviderRows(d, s)...)
	}
	return rows
}

func fixed(label string, p program) *trial {
	return programTrial(label, func(time.Duration) program { return p })
}

// dapltest gives both tools the same arguments. pattern finds C's operations a second.
func (d guestDevice) dapltest(test, pattern string) (goTool, cTool program) {
	tool := func(path, extra, pattern string) program {
		return program{
			server: fmt.Sprintf("%s -T S -D %s -n PORT", path, d.adapter), ready: "Service Point Ready",
			client:  fmt.Sprintf("%s -T %c -s %s -D %s -n PORT%s%s", path, test[0], d.address, d.adapter, extra, test[1:]),
			figures: []figure{{pattern, divides(1)}},
		}
	}
	return tool(guestOut+"/dapltest", " --json", `"operations_per_second":([\d.]+)`), tool(onCProvider()+"dapltest", "", pattern)
}

// perftest reports its mean bandwidth in MiB/s. It polls.
func (d guestDevice) perftest(op string) program {
	command := fmt.Sprintf("stdbuf -oL ib_%s_bw -R -F -d %s -p PORT -s %d -n %d -t %d", op, d.device, transferSize, transfers, transferDepth)
	return program{
		server: command, ready: "Waiting for client", client: command + " " + d.address,
		figures: []figure{{`(?m)^ *\d+\s+\d+\s+[\d.]+\s+([\d.]+)\s`, divides(transferSize / float64(1<<20))}},
	}
}

func (d guestDevice) dtest() program {
	command := fmt.Sprintf("%s/dtest -P %s --port PORT --connections %d", guestOut, d.adapter, connections)
	perSecond := func(test string) figure { return figure{`"name":"` + test + `"[^}]*"per_second":([\d.]+)`, divides(1)} }
	return program{
		server: command + " -s", ready: "Server ready",
		client:  fmt.Sprintf("%s --batch %d --json -h %s", command, connectBatch, d.address),
		figures: []figure{perSecond("connect")}, extras: []figure{perSecond("disconnect")},
	}
}

// dtestcm's figure includes making the endpoint, since that is where C makes the
// queue pair that udapl makes as it connects. It does not time its disconnects.
func (d guestDevice) dtestcm() program {
	command := fmt.Sprintf("dtestcm -P %s -w -p PORT -c %d -b %d", d.adapter, connections, connectBatch)
	micros := func(label string) figure { return figure{label + `: *([\d.]+) usec`, times(1e-6)} }
	return program{
		server: onCProvider() + command + " -s", ready: "Conn server waiting",
		client:  onCProvider(guestOut+"/"+disconnectClockFile) + command + " -h " + d.address,
		figures: []figure{micros("EP create"), micros("Connections")}, extras: []figure{micros("Disconnect"), micros("EP free")},
	}
}
