package performance

import (
	"fmt"
	"os"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// Result is what a client measured. All but Latency is from the pipelined run.
type Result struct {
	Operation   string `json:"operation"`
	Mode        string `json:"mode"`
	Operations  int    `json:"operations"`
	SegmentSize int    `json:"segment_size"`
	Segments    int    `json:"segments"`
	Pipeline    int    `json:"pipeline"`

	Seconds             float64 `json:"seconds"`
	Bytes               int64   `json:"bytes"`
	OperationsPerSecond float64 `json:"operations_per_second"`
	BytesPerSecond      float64 `json:"bytes_per_second"`
	// CPUPercent is of the whole machine, and zero where that is not known.
	CPUPercent float64 `json:"cpu_percent"`
	// Post and Reap divide an operation's share of the time between posting, and
	// waiting for completions.
	Post    float64 `json:"post_us"`
	Reap    float64 `json:"reap_us"`
	Latency Latency `json:"latency_us"`
}

// Latency is the time from a post to its completion, in microseconds.
type Latency struct {
	Min  float64 `json:"min"`
	Mean float64 `json:"mean"`
	Max  float64 `json:"max"`
}

func newResult(p wire.Performance) Result {
	return Result{
		Operation: p.Kind.String(), Mode: p.Mode(), Operations: p.Iterations,
		SegmentSize: p.SegmentSize, Segments: p.Segments, Pipeline: p.Pipeline,
		Bytes: int64(p.Iterations) * int64(p.Length()),
	}
}

func (r *Result) setBandwidth(elapsed, posting time.Duration) {
	operations := float64(r.Operations)
	r.Seconds = max(elapsed, 1).Seconds()
	r.OperationsPerSecond, r.BytesPerSecond = operations/r.Seconds, float64(r.Bytes)/r.Seconds
	r.Post, r.Reap = micros(posting)/operations, micros(elapsed-posting)/operations
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Print prints r with C's labels and units, which scripts look for.
func (r Result) Print(console *cli.Console) {
	const mebibyte = 1 << 20
	row := func(label, format string, args ...any) {
		console.Printf("    %-24s: %s", label, fmt.Sprintf(format, args...))
	}
	console.Printf("Statistics (1 MB is %d bytes)", mebibyte)
	row("Mode", "%s", r.Mode)
	row("Operation Type", "%s", r.Operation)
	row("Number of Operations", "%d", r.Operations)
	row("Segment Size", "%d", r.SegmentSize)
	row("Number of Segments", "%d", r.Segments)
	row("Pipeline Length", "%d", r.Pipeline)
	row("Total Time", "%.2f sec", r.Seconds)
	row("Total Data Exchanged", "%.2f MB", float64(r.Bytes)/mebibyte)
	row("CPU Utilization", "%.2f", r.CPUPercent)
	row("Operation Throughput", "%.2f ops/sec", r.OperationsPerSecond)
	row("Bandwidth", "%.2f MB/sec", r.BytesPerSecond/mebibyte)
	row("Latency", "%.2f us (%.2f to %.2f)", r.Latency.Mean, r.Latency.Min, r.Latency.Max)
	row("Time Per Post", "%.2f us", r.Post)
	row("Time Per Reap", "%.2f us", r.Reap)
	console.Printf("raw: %s, %d, %d, %d, %d, %.2f, %.2f, %.2f, %.2f, %.2f, %.2f",
		r.Operation, r.Operations, r.SegmentSize, r.Segments, r.Pipeline, r.CPUPercent,
		r.OperationsPerSecond, r.BytesPerSecond/mebibyte, r.Latency.Mean, r.Post, r.Reap)
}

// cpuTicks is the machine's processor time so far, or zero if it is not known.
type cpuTicks struct{ busy, idle uint64 }

func readCPU() cpuTicks {
	stat, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, disk, irq, softIRQ uint64
	if _, err := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &disk, &irq, &softIRQ); err != nil {
		return cpuTicks{}
	}
	return cpuTicks{user + nice + system + irq + softIRQ, idle}
}

func (t cpuTicks) busySince(before cpuTicks) float64 {
	if t.busy <= before.busy || t.idle < before.idle {
		return 0
	}
	busy := float64(t.busy - before.busy)
	return 100 * busy / (busy + float64(t.idle-before.idle))
}
