package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/udapl/udapl/cmd/internal/bench/postcost"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/cmd/internal/libdapl"
)

var providerSection = section{"The provider for C programs", onHost}

// providerConf is a dat.conf in the scratch folder, whose entries name our library.
const providerConf = "libdapl.conf"

func providerRows() []row {
	rows := providerPostRows()
	for _, test := range dapltestsFor(20_000, 10_000) {
		cTool := cDapltest("env DAT_OVERRIDE=SCRATCH/"+providerConf+" ", "go-soft", "127.0.0.1", test)
		goTool := goDapltest("soft:127.0.0.1", "127.0.0.1", test)
		rows = append(rows, providerSection.newRow("libdapl/"+test.name, "C's "+test.title+" on soft", test.quantity, withProvider("C dapltest", cTool)).
			against("go", atLeast(0.9), withProvider("Go dapltest", goTool)))
	}
	return rows
}

func guestProviderRows(d guestDevice, s section) (rows []row) {
	for _, test := range dapltestsFor(transactions, transfers) {
		ours := cDapltest("env DAT_OVERRIDE="+guestOut+"/"+providerConf+" ", "go-"+d.name, d.address, test)
		rows = append(rows, s.newRow("guest/"+d.name+"/libdapl-"+test.name, "C's "+test.title+" on libdapl", test.quantity, fixed("libdapl", ours)).
			against("c", atLeast(0.9), fixed("C's provider", cDapltest(onCProvider(), d.adapter, d.address, test))))
	}
	return rows
}

func providerPostRows() []row {
	var programs *postcost.Programs // built by the first trial
	loop := func(label string, round func(context.Context) (ns, bytes float64, err error)) *trial {
		return &trial{label, func(ctx context.Context, s setting) (workload.Sample, error) {
			if programs == nil {
				built, err := buildProviderLoop(ctx, s.scratch)
				if err != nil {
					return nil, err
				}
				programs = built
			}
			ns, bytes, err := round(ctx)
			return workload.Sample{workload.Operations: 1, workload.Seconds: ns / 1e9, workload.Resident: bytes}, err
		}}
	}
	fromC := loop("from C", func(ctx context.Context) (float64, float64, error) { return programs.ProviderRound(ctx) })
	fromGo := loop("from Go", func(ctx context.Context) (float64, float64, error) {
		result, err := programs.Round(ctx, 1)
		return result.Go, 0, err
	})
	cost := providerSection.newRow("libdapl/post", "Post and completion from C", perOperation("ns", workload.Seconds, 1e9), fromC)
	cost.difference = true
	return []row{
		cost.against("go", atMost(200), fromGo),
		providerSection.newRow("libdapl/allocations", "Memory allocated for each", perOperation("bytes", workload.Resident, 1), fromC).within(below(1)),
	}
}

func buildProviderLoop(ctx context.Context, scratch string) (*postcost.Programs, error) {
	folder, err := os.MkdirTemp(scratch, "datloop")
	if err != nil {
		return nil, err
	}
	programs, err := postcost.Build(ctx, folder)
	if err != nil {
		return nil, err
	}
	return programs, programs.AddProvider(ctx)
}

// A dapltestRun is a test's letter and flags, and the pattern of C's operations a second.
type dapltestRun struct {
	name, title, letter, flags, pattern string
	quantity                            quantity
}

func dapltestsFor(transactions, transfers int) []dapltestRun {
	return []dapltestRun{
		{"transactions", "dapltest -T T, 256 B sends,", "T", fmt.Sprintf("-i %d client SR 256 server SR 256", transactions),
			`Total WQE +: +([\d.]+)`, rate("operations/s", 1)},
		{"write", "dapltest -T P, 64 KiB RDMA write,", "P", fmt.Sprintf("-i %d -p %d -m b RW %d 1", transfers, transferDepth, transferSize),
			`Operation Throughput +: +([\d.]+)`, rate("MiB/s", transferSize/float64(1<<20))},
	}
}

func (r dapltestRun) by(command, adapter, address, extra, pattern string) program {
	return program{
		server: fmt.Sprintf("%s -T S -D %s -n PORT", command, adapter), ready: "Service Point Ready",
		client:  fmt.Sprintf("%s -T %s -s %s -D %s -n PORT %s %s", command, r.letter, address, adapter, extra, r.flags),
		figures: []figure{{pattern, divides(1)}},
	}
}

func cDapltest(prefix, adapter, address string, test dapltestRun) program {
	return test.by(prefix+"dapltest", adapter, address, "", test.pattern)
}

func goDapltest(adapter, address string, test dapltestRun) program {
	return test.by("SCRATCH/dapltest", adapter, address, "--json", `"operations_per_second":([\d.]+)`)
}

// withProvider runs a program in whose commands SCRATCH stands for a folder that has
// the library, its dat.conf and the Go dapltest.
func withProvider(label string, p program) *trial {
	return &trial{label, func(ctx context.Context, s setting) (workload.Sample, error) {
		if _, err := os.Stat(filepath.Join(s.scratch, providerConf)); err != nil {
			if _, err := output(ctx, "go", "build", "-o", s.scratch, "./cmd/dapltest"); err != nil {
				return nil, err
			}
			if err := buildProvider(ctx, s.scratch, s.scratch); err != nil {
				return nil, err
			}
		}
		here := p
		here.server, here.client = strings.ReplaceAll(p.server, "SCRATCH", s.scratch), strings.ReplaceAll(p.client, "SCRATCH", s.scratch)
		return here.run(ctx)
	}}
}

// buildProvider puts the library and its dat.conf in folder, which their users know as seenAs.
func buildProvider(ctx context.Context, folder, seenAs string) error {
	library, err := libdapl.Build(ctx, folder)
	if err != nil {
		return err
	}
	library = filepath.Join(seenAs, filepath.Base(library))
	entries := libdapl.Entry("go-soft", library, "soft:127.0.0.1")
	for _, d := range guestDevices {
		entries += libdapl.Entry("go-"+d.name, library, d.address+" 0")
	}
	return os.WriteFile(filepath.Join(folder, providerConf), []byte(entries), 0o600)
}
