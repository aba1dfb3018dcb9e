package transaction

import (
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// Result is what a client measured, over all its connections. Reads and writes
// count whichever side made them.
type Result struct {
	Threads             int     `json:"threads"`
	Width               int     `json:"endpoints_per_thread"`
	Validated           bool    `json:"validated"`
	Seconds             float64 `json:"seconds"`
	Operations          int64   `json:"operations"`
	OperationsPerSecond float64 `json:"operations_per_second"`
	BytesSent           int64   `json:"bytes_sent"`
	BytesReceived       int64   `json:"bytes_received"`
	BytesRead           int64   `json:"bytes_read"`
	BytesWritten        int64   `json:"bytes_written"`
}

func (t *Test) result(elapsed time.Duration) Result {
	repeats := int64(t.Iterations) * int64(t.Endpoints())
	r := Result{
		Threads: t.Threads, Width: t.Width, Validated: t.Validate,
		Seconds: max(elapsed, 1).Seconds(), Operations: repeats * int64(len(t.steps)),
	}
	r.OperationsPerSecond = float64(r.Operations) / r.Seconds
	for _, op := range t.steps {
		total := &r.BytesReceived
		switch {
		case op.Kind == wire.Read:
			total = &r.BytesRead
		case op.Kind == wire.Write:
			total = &r.BytesWritten
		case op.Initiator == wire.Client:
			total = &r.BytesSent
		}
		*total += repeats * int64(op.Length())
	}
	return r
}

// Print prints r with C's labels and units, which scripts look for.
func (r Result) Print(console *cli.Console) {
	console.Printf("----- Stats ---- : %d threads, %d EPs", r.Threads, r.Width)
	console.Printf("Total WQE        : %10.2f WQE/Sec", r.OperationsPerSecond)
	console.Printf("Total Time       : %10.2f sec", r.Seconds)
	volume := func(label string, bytes int64) {
		megabytes := float64(bytes) / 1e6
		console.Printf("Total %-10s : %10.2f MB - %10.2f MB/Sec", label, megabytes, megabytes/r.Seconds)
	}
	volume("Send", r.BytesSent)
	volume("Recv", r.BytesReceived)
	volume("RDMA Read", r.BytesRead)
	volume("RDMA Write", r.BytesWritten)
}
