package main

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/bench/report"
	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == endCommand {
		main()
	}
	m.Run()
}

func TestEachWorkloadRuns(t *testing.T) {
	specs := []workload.Spec{
		{Kind: workload.PingPong},
		{Kind: workload.Stream, Op: dat.OpWrite, Depth: 4, Batch: 1},
		{Kind: workload.Stream, Op: dat.OpRead, Depth: 4, Batch: 1, Poll: true},
		{Kind: workload.Stream, Op: dat.OpSend, Depth: 4, Batch: 2, NoCRC: true},
		{Kind: workload.PingPong, Singly: true, Garbage: true},
		{Kind: workload.Bursts, Depth: 4},
		{Kind: workload.ConnPingPong},
		{Kind: workload.ConnPingPong, Singly: true},
		{Kind: workload.ConnStream, Datnet: true},
		{Kind: workload.ConnCopy, Datnet: true},
		{Kind: workload.ConnChurn, Datnet: true},
		{Kind: workload.HTTP, Depth: 2, Datnet: true},
		{Kind: workload.KV, Depth: 4},
		{Kind: workload.KV, Depth: 4, Datnet: true},
		{Kind: workload.Messages},
		{Kind: workload.Parallel, Connections: 2},
	}
	if runtime.GOOS == "linux" {
		specs = append(specs, workload.Spec{Kind: workload.Scale, Connections: 10, Depth: 4}, workload.Spec{Kind: workload.ConnPingPong, Unix: true})
	}
	for _, spec := range specs {
		t.Run(string(spec.Kind), func(t *testing.T) {
			spec.Size = small
			sample, err := udapl(spec).runOnce(t.Context(), options{duration: time.Millisecond}, "")
			require.NoError(t, err)
			assert.Positive(t, sample[workload.Operations])
			assert.Positive(t, sample[workload.Seconds])
			assert.Equal(t, spec.Singly || spec.Kind == workload.Bursts, sample[workload.Percentile999] != 0)
		})
	}
}

// scripted gives its values in turn, as seconds an operation, and fails for a zero.
func scripted(label string, values ...float64) *trial {
	return &trial{label, func(context.Context, setting) (workload.Sample, error) {
		value := values[0]
		if values = values[1:]; value == 0 {
			return nil, errors.New("scripted failure")
		}
		return workload.Sample{workload.Operations: 1, workload.Seconds: value}, nil
	}}
}

func TestRoundsArePairedWithTheBestPeer(t *testing.T) {
	r := softSection.newRow("r", "", perOperation("s", workload.Seconds, 1), scripted("ours", 1, 2, 3))
	rows := []row{
		r.against("best", noTarget, scripted("slow", 50, 1, 70), scripted("quick", 10, 0, 30)),
		r.against("broken", noTarget, scripted("fine", 9, 9, 9), scripted("broken", 0, 0, 0)),
	}
	results, err := measure(t.Context(), cli.NewConsole("bench", io.Discard, io.Discard), options{rounds: 3}, rows)
	require.EqualError(t, err, "4 trials failed")
	require.Len(t, results, 1, "a row whose best peer is unknown has no figure")
	assert.Equal(t, "quick", results[0].Peer)
	assert.Equal(t, []float64{1, 3}, results[0].Ours)
	assert.Equal(t, []float64{10, 30}, results[0].Theirs)
}

// Each text is from a run of that program. A wrong column or unit would flatter someone.
func TestPeersFigures(t *testing.T) {
	for _, c := range []struct {
		program program
		text    string
		micros  float64
	}{
		{libfabric(0), "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n" +
			"64      2k      =2k      250k        1.35s      0.19     338.58       0.00\n", 1.35e6 / 2000},
		{ucx("tag_lat", small, 1, 1)(0), "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n" +
			"2000,76.929,68.401,1793.101,0.89,0.03,14620,558\n", 2 * 1793.101},
		{ucx("tag_bw", large, 1, 1)(0), " 100,17.904,3569.081,3569.081,280.18,280.18,280,280\n", 1e6 / 280.18},
		{sockperf(0), "sockperf: Summary: Round trip is 11049.497 usec\n", 11049.497},
		{qperfLatency(0), "tcp_lat:\n    latency  =  20782.7 ns\n", 2 * 20.7827},
		{qperfBandwidth(0), "tcp_bw:\n    bw  =  1080760016 bytes/sec\n", 970.2},
	} {
		sample, err := c.program.parse(c.text)
		require.NoError(t, err, c.program.client)
		assert.InEpsilon(t, c.micros, microseconds.of(sample), 0.01, c.program.client)
		_, err = c.program.parse("connection refused\n")
		require.Error(t, err)
	}
}

func TestChoose(t *testing.T) {
	names := map[string]bool{}
	for _, r := range allRows() {
		require.False(t, names[r.name], "two rows are called %s", r.name)
		names[r.name] = true
	}
	rows, err := choose(allRows(), []string{"^post/single", "single-c$"})
	require.NoError(t, err)
	assert.Len(t, rows, 1)
	for _, bad := range []string{"no such row", "("} {
		_, err = choose(allRows(), []string{bad})
		require.ErrorAs(t, err, new(*cli.UsageError))
	}
}

func TestThePageShowsTheStoredSamples(t *testing.T) {
	read := func(extension string) string {
		text, err := os.ReadFile("../../../docs/performance" + extension)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	results, err := report.Load("../../../docs/performance.json")
	require.NoError(t, err)
	assert.Contains(t, read(".md"), report.Markdown(results))
	assert.Equal(t, report.Chart(results), read(".svg"))
}
