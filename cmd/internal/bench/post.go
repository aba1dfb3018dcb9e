package main

import (
	"context"

	"github.com/udapl/udapl/cmd/internal/bench/postcost"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

var postSection = section{"The cost of a post on verbs", onHost}

func postRows() []row {
	var programs *postcost.Programs // built by the first trial
	loop := func(label string, batch int, side func(postcost.Result) (ns, allocations float64)) *trial {
		return &trial{label, func(ctx context.Context, s setting) (_ workload.Sample, err error) {
			if programs == nil {
				if programs, err = postcost.Build(ctx, s.scratch); err != nil {
					return nil, err
				}
			}
			result, err := programs.Round(ctx, batch)
			ns, allocations := side(result)
			return workload.Sample{workload.Operations: 1, workload.Seconds: ns / 1e9, workload.Allocations: allocations}, err
		}}
	}
	costRow := func(name, how string, batch int, limit float64) row {
		r := postSection.newRow("post/"+name, "Post and completion, "+how, perOperation("ns", workload.Seconds, 1e9),
			loop("udapl", batch, func(r postcost.Result) (float64, float64) { return r.Go, r.GoAllocations }))
		r.difference = true
		return r.against("c", atMost(limit), loop("C", batch, func(r postcost.Result) (float64, float64) { return r.C, 0 }))
	}
	rows := []row{costRow("single", "singly", 1, 110), costRow("batch", "in batches of 16", batchSize, 25)}
	return append(rows, postSection.allocationRow("post/allocations", "Allocations per post and completion", rows).within(below(0.01)))
}
