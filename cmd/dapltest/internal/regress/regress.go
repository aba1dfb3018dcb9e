// Package regress lists the cases of dapltest --regress.
package regress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/udapl/udapl/cmd/dapltest/internal/client"
	"github.com/udapl/udapl/cmd/dapltest/internal/command"
	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/scenario"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

const (
	pingPong = "client SR 256 server SR 256"
	mixed    = `client SR 256 server RW 4096 server SR 256 client SR 256 server RW 4096 server SR 256
		client SR 4096 server SR 256`
)

// shapes are those of C's regress.sh, and then C's other options.
var shapes = []struct {
	name, ops string
	wire.Transaction
}{
	{name: "send", ops: pingPong},
	{name: "write", ops: "client SR 256 server RW 4096 server SR 256"},
	{name: "read", ops: "client SR 256 server RR 4096 server SR 256"},
	{name: "mixed", ops: mixed},
	{"mixed-wide", mixed, wire.Transaction{Width: 8}},
	{"mixed-threads", mixed, wire.Transaction{Threads: 4, Width: 8}},
	{"polling", pingPong, wire.Transaction{Poll: true}},
	{"reserved", pingPong, wire.Transaction{Width: 2, Reserved: true}},
	{name: "paired", ops: "client SR 1024 3 -f server SR 2048 2 -f"},
}

// sizes are of one segment.
var sizes = []struct {
	name  string
	bytes int
}{{"0", 0}, {"1", 1}, {"odd", 70001}, {"large", 1 << 20}}

// sizeIterations is enough to show stale data.
const sizeIterations = 2

// Cases returns the suite. Nothing touches c until a case runs, and Probe must
// have been called by then.
func Cases(c *client.Client, iterations int) []suite.Case {
	var cases []suite.Case
	add := func(name string, t wire.Transaction) {
		t.Threads, t.Width, t.Validate = max(t.Threads, 1), max(t.Width, 1), true
		cases = append(cases, suite.Case{Name: name, Run: func(ctx context.Context) error { return transact(ctx, c, t) }})
	}
	for _, shape := range shapes {
		shape.Iterations, shape.Ops = iterations, mustParse(shape.ops)
		add("shape/"+shape.name, shape.Transaction)
	}
	for _, kind := range []wire.Kind{wire.Send, wire.Write, wire.Read} {
		for _, size := range sizes {
			for _, segments := range []int{1, 3} {
				transfer := wire.Transfer{Kind: kind, SegmentSize: size.bytes, Segments: segments}
				ops := []wire.Op{{Initiator: wire.Client, Transfer: transfer}, {Initiator: wire.Server, Transfer: transfer}}
				add(fmt.Sprintf("size/%v/%s-x%d", kind, size.name, segments), wire.Transaction{Iterations: sizeIterations, Ops: ops})
			}
		}
	}
	cases = append(cases, suite.Case{Name: "connection/no-listener", Run: func(ctx context.Context) error { return noListener(ctx, c) }})
	for _, s := range scenario.All {
		cases = append(cases, suite.Case{Name: string(s.Name), Run: func(ctx context.Context) error { return c.Scenario(ctx, s) }})
	}
	return cases
}

func mustParse(ops string) []wire.Op {
	parsed, err := command.ParseOps(strings.Fields(ops))
	if err != nil {
		panic(err) // they are constants
	}
	return parsed
}

// Probe runs the shortest test that any server knows, to learn what this one is.
func Probe(ctx context.Context, c *client.Client) error {
	_, err := c.Transaction(ctx, wire.Transaction{Iterations: 1, Threads: 1, Width: 1, Ops: mustParse(pingPong)})
	return err
}

func transact(ctx context.Context, c *client.Client, t wire.Transaction) error {
	if !c.Welcome.Extended() {
		if err := beyondC(t, c.Adapter); err != nil {
			return err
		}
	}
	emptyRead := func(op wire.Op) bool { return op.Kind == wire.Read && op.Length() == 0 }
	if c.Adapter.HasFragileEmptyReads() && slices.ContainsFunc(t.Ops, emptyRead) {
		return link.UnsupportedError("this device fails an empty read that arrives while it is sending")
	}
	_, err := c.Transaction(ctx, t)
	return err
}

// beyondC says why C's server would fail, hang or crash in t, if it would.
func beyondC(t wire.Transaction, adapter *link.Adapter) error {
	const alignment, iwarpEndpoints = 256, 16
	if adapter.IsIWARP() && t.Endpoints() > iwarpEndpoints {
		return link.UnsupportedError("C's server crashes with this many endpoints on iWARP")
	}
	for _, op := range t.Ops {
		switch {
		case op.Length() == 0:
			return link.UnsupportedError("C's server cannot register an empty buffer")
		case op.Segments == 1 || op.Kind == wire.Send:
		case op.SegmentSize%alignment != 0:
			return link.UnsupportedError("C's server pads segments to 256 bytes, and so fails its own validation")
		case op.Kind == wire.Read && adapter.IsIWARP():
			return link.UnsupportedError("C's server reads into only the first segment on iWARP")
		}
	}
	return nil
}

// noListener connects to where the server listened for a test that has ended.
func noListener(ctx context.Context, c *client.Client) (err error) {
	if err := Probe(ctx, c); err != nil {
		return err
	}
	session := link.NewSession(ctx, c.Adapter)
	defer func() { err = errors.Join(err, session.Close()) }()
	conn, err := session.NewControl()
	if err != nil {
		return err
	}
	_, err = conn.Dial(link.Target{Addr: c.Server.Addr, First: c.Welcome.First}, ep.ConnectOptions{})
	_, err = scenario.ExpectFailure(err, dat.NonPeerRejected)
	return err
}
