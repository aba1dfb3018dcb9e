package main

import (
	"context"
	"fmt"

	"github.com/udapl/udapl/cmd/internal/bench/growth"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

var growthSection = section{"Cost among ten times the objects", onHost}

func growthRows() (rows []row) {
	for _, operation := range growth.Operations {
		among := func(n int) *trial {
			return &trial{fmt.Sprintf("%d %s", n, operation.Objects), func(ctx context.Context, _ setting) (workload.Sample, error) {
				elapsed, err := operation.Time(ctx, n)
				return workload.Sample{workload.Operations: float64(n), workload.Seconds: elapsed.Seconds()}, err
			}}
		}
		many := 10 * operation.Few
		title := fmt.Sprintf("%s, among %d %s", operation.Title, many, operation.Objects)
		r := growthSection.newRow("growth/"+operation.Name, title, microseconds, among(many))
		rows = append(rows, r.against("tenth", atMost(3), among(operation.Few)))
	}
	return rows
}
