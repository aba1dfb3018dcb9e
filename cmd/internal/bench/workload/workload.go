// Package workload holds the Go programs that the benchmark times. They use the
// public API alone, and loopback alone.
package workload

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"time"

	"github.com/udapl/udapl/dat"
)

// Kind is a pattern of traffic.
type Kind string

// The kinds.
const (
	PingPong     Kind = "ping-pong"      // one message, echoed
	Stream       Kind = "stream"         // one-way operations, Depth in flight
	Bursts       Kind = "bursts"         // Depth messages, a Pause, and an answer
	ConnPingPong Kind = "conn-ping-pong" // PingPong on a net.Conn
	ConnStream   Kind = "conn-stream"    // one-way writes to a net.Conn
	ConnCopy     Kind = "conn-copy"      // io.Copy into a net.Conn, and out of it
	ConnChurn    Kind = "conn-churn"     // connect, echo and close
	HTTP         Kind = "http"           // GETs from Depth goroutines, with a connection each
	KV           Kind = "kv"             // Depth goroutines that share a connection to a store
	Messages     Kind = "messages"       // a datmsg message, echoed, and a remote read
	Scale        Kind = "scale"          // PingPong in turn on each of Connections, Depth in flight
	Parallel     Kind = "parallel"       // a goroutine for each of Connections; has no server
	UDPPingPong  Kind = "udp-ping-pong"  // PingPong on a bare UDP socket
	UDPStream    Kind = "udp-stream"     // one-way batches of RoCE's packet size
)

// Spec describes a workload. Each kind reads the fields that apply to it.
type Spec struct {
	Kind        Kind
	Duration    time.Duration // of the timed part
	Size        int
	Op          dat.Op
	Depth       int
	Batch       int // operations in each post
	Connections int
	Pause       time.Duration // of Bursts, in which the client computes
	Settle      time.Duration // of Scale, before the connections count as idle
	Singly      bool          // each round trip is timed, for percentiles
	Garbage     bool          // and meanwhile the client allocates hard
	Poll        bool
	KeepThread  bool
	NoCRC       bool
	Datnet      bool    // rather than TCP
	Unix        bool    // rather than TCP
	Window      int     // datnet's
	Adapter     string  // the kind of embedded adapter; soft if empty
	RoCE        bool    // rather than soft
	Lossy       bool    // RoCE loses 1% of its packets
	Network     Network `json:"-"` // rather than TCP

	serving bool
}

// Metric names a figure that a run gives.
type Metric string

// The metrics.
const (
	Operations  Metric = "operations" // in the timed part
	Seconds     Metric = "seconds"    // that it took
	Allocations Metric = "allocations"

	// These are in seconds: of a round trip that is timed Singly, or of a message of Bursts.
	Median        Metric = "median"
	Percentile99  Metric = "99th"
	Percentile999 Metric = "99.9th"

	// The server of Scale gives these.
	Resident    Metric = "resident"    // bytes for each connection, once garbage is returned
	Uncollected Metric = "uncollected" // the same, before that
	IdleCPU     Metric = "idle-cpu"    // as a share of one core
	Threads     Metric = "threads"     // beyond GOMAXPROCS
)

// Sample holds the figures of one run. Those of the two ends add up.
type Sample map[Metric]float64

var loopback = netip.MustParseAddr("127.0.0.1")

// An End is one process of a workload.
type End struct {
	Spec   Spec
	Server bool
	Port   uint16 // the server's, for a client
}

// Run is [Spec.Serve] or [Spec.Drive].
func (e End) Run(ctx context.Context, ready func(port uint16)) (Sample, error) {
	if e.Server {
		return e.Spec.Serve(ctx, ready)
	}
	return e.Spec.Drive(ctx, e.Port)
}

// HasServer reports whether the workload needs [Spec.Serve] as well as [Spec.Drive].
func (s Spec) HasServer() bool { return s.Kind != Parallel }

// Serve is the passive end. It calls ready once it listens, and returns when
// the client has gone.
func (s Spec) Serve(ctx context.Context, ready func(port uint16)) (Sample, error) {
	s.serving = true
	switch s.Kind {
	case UDPPingPong, UDPStream:
		return s.serveUDP(ctx, ready)
	case PingPong, Stream:
		return s.serveOne(ctx, ready)
	case Bursts:
		return s.serveBursts(ctx, ready)
	case ConnPingPong, ConnStream:
		return s.serveNetwork(ready, s.serveConn)
	case ConnCopy:
		return s.serveNetwork(ready, serveCopies)
	case ConnChurn:
		return s.serveNetwork(ready, s.serveChurn)
	case HTTP:
		return s.serveNetwork(ready, s.serveHTTP)
	case KV:
		return s.serveKV(ctx, ready)
	case Messages:
		return s.serveMessages(ctx, ready)
	case Scale:
		return s.serveMany(ctx, ready)
	}
	return nil, fmt.Errorf("workload %q has no server", s.Kind)
}

// Drive is the active end, which keeps the time.
func (s Spec) Drive(ctx context.Context, port uint16) (Sample, error) {
	switch s.Kind {
	case UDPPingPong, UDPStream:
		return s.driveUDP(ctx, port)
	case PingPong, Stream, Bursts:
		return s.driveOne(ctx, port)
	case ConnPingPong, ConnStream:
		return s.driveNetwork(ctx, port, s.driveConn)
	case ConnCopy:
		return s.driveNetwork(ctx, port, s.driveCopies)
	case ConnChurn:
		return s.driveNetwork(ctx, port, s.driveChurn)
	case HTTP:
		return s.driveNetwork(ctx, port, s.driveHTTP)
	case KV:
		return s.driveKV(ctx, port)
	case Messages:
		return s.driveMessages(ctx, port)
	case Scale:
		return s.driveMany(ctx, port)
	case Parallel:
		return s.driveParallel(ctx)
	}
	return nil, fmt.Errorf("there is no workload %q", s.Kind)
}

// A phase works until the deadline, and returns once all of its operations have
// reached the peer.
type phase func(deadline time.Time) (operations int, err error)

// timed warms up and then times work. mark, if set, tells the server where the
// timed part begins and ends.
func (s Spec) timed(work phase, mark func() error) (Sample, error) {
	if mark == nil {
		mark = func() error { return nil }
	}
	if _, err := work(time.Now().Add(s.Duration / 8)); err != nil {
		return nil, err
	}
	if err := mark(); err != nil {
		return nil, err
	}
	before, start := allocations(), time.Now()
	operations, err := work(start.Add(s.Duration))
	elapsed, after := time.Since(start), allocations()
	if err != nil {
		return nil, err
	}
	return Sample{Operations: float64(operations), Seconds: elapsed.Seconds(), Allocations: after - before}, mark()
}

// repeat makes a phase of a step that leaves nothing in flight.
func repeat(step func() error) phase {
	const betweenClockReads = 8
	return func(deadline time.Time) (operations int, err error) {
		for more := true; more; more = time.Now().Before(deadline) {
			for range betweenClockReads {
				if err := step(); err != nil {
					return 0, err
				}
			}
			operations += betweenClockReads
		}
		return operations, nil
	}
}

func allocations() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.Mallocs)
}

// touched returns a buffer whose pages exist. An untouched one is the kernel's
// single page of zeros, which is unfairly quick to read.
func touched(size int) []byte {
	buf := make([]byte, size)
	for i := range buf {
		buf[i] = byte(i)
	}
	return buf
}
