package transaction

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// pair prepares both sides of a transaction on one connection, indexed by side.
func pair(t *testing.T, command wire.Transaction) (tests [2]*Test, server link.Target) {
	command.Threads, command.Width = 1, 1
	for side := range tests {
		adapter, err := link.Opener{Name: testenv.Soft.Name, Timeout: testenv.Patience}.Open()
		require.NoError(t, err)
		t.Cleanup(func() { adapter.Close() })
		tests[side], err = Prepare(link.NewSession(t.Context(), adapter), command, wire.Side(side))
		require.NoError(t, err)
	}
	session := tests[wire.Server].session
	for {
		server = link.Target{Addr: testenv.Soft.Addr, First: freeQualifier(t, session.Adapter.IA)}
		err := session.Listen(server.First, false)
		if err == nil {
			return tests, server
		}
		require.ErrorIs(t, err, dat.ErrQualifierInUse)
	}
}

func freeQualifier(t *testing.T, adapter *ia.IA) dat.Qualifier {
	events, err := evd.New(adapter, evd.Config{})
	require.NoError(t, err)
	point, err := adapter.Listen(dat.AnyQualifier, events, ia.ListenOptions{})
	require.NoError(t, err)
	defer point.Close()
	return point.Qualifier()
}

// play runs both sides, and returns each one's error.
func play(tests [2]*Test, server link.Target) (errs [2]error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		errs[wire.Server] = tests[wire.Server].Serve(wire.Self)
		tests[wire.Server].session.Close()
	}()
	_, errs[wire.Client] = tests[wire.Client].Run(server, wire.Self, nil)
	tests[wire.Client].session.Close()
	<-done
	return errs
}

func TestOneCorruptByteIsCaught(t *testing.T) {
	for name, honest := range map[string]pattern{"uniform": uniform, "ramp": ramp} {
		for _, kind := range []wire.Kind{wire.Send, wire.Write, wire.Read} {
			for _, initiator := range []wire.Side{wire.Client, wire.Server} {
				op := wire.Op{Initiator: initiator, Transfer: wire.Transfer{Kind: kind, SegmentSize: 101, Segments: 3}}
				t.Run(name+" "+op.String(), func(t *testing.T) {
					tests, server := pair(t, wire.Transaction{Iterations: 3, Validate: true, Ops: []wire.Op{op}})
					source, sink := initiator, 1-initiator
					if kind == wire.Read {
						source, sink = sink, source
					}
					tests[sink].pattern = honest
					tests[source].pattern = func(iteration, op int) []byte {
						block := bytes.Clone(honest(iteration, op))
						if iteration == 2 {
							block[302] ^= 0x10 // the very last byte of the test
						}
						return block
					}
					errs := play(tests, server)
					require.ErrorIs(t, errs[sink], ErrValidation)
					require.ErrorContains(t, errs[sink], "iteration 3, operation 1 ("+op.String()+"): byte 302 ")
					assert.Error(t, errs[source])
				})
			}
		}
	}
}

func TestEveryOperationHasItsCompletionAsInC(t *testing.T) {
	op := func(side wire.Side, kind wire.Kind) wire.Op {
		return wire.Op{Initiator: side, Transfer: wire.Transfer{Kind: kind, SegmentSize: 1, Segments: 1}}
	}
	ops := []wire.Op{
		op(wire.Client, wire.Send), op(wire.Client, wire.Send), op(wire.Server, wire.Write),
		op(wire.Server, wire.Send), op(wire.Server, wire.Read), op(wire.Server, wire.Send),
	}
	events := func(iterations int) (counts [2]uint64) {
		tests, server := pair(t, wire.Transaction{Iterations: iterations, Ops: ops})
		served := make(chan error)
		go func() { served <- tests[wire.Server].Serve(wire.Self) }()
		_, err := tests[wire.Client].Run(server, wire.Self, nil)
		require.NoError(t, err)
		require.NoError(t, <-served)
		for side, test := range tests {
			endpoint, err := test.threads[0].group.Conns[0].Query()
			require.NoError(t, err)
			queue, err := endpoint.EVD.Query()
			require.NoError(t, err)
			counts[side] = queue.Counters.Events
		}
		return counts
	}
	few, many := events(1), events(41)
	assert.Equal(t, uint64(40*4), many[wire.Client]-few[wire.Client], "two sends and two receives")
	assert.Equal(t, uint64(40*6), many[wire.Server]-few[wire.Server], "four requests and two receives")
}

func TestRampShowsMisplacedAndStaleBytes(t *testing.T) {
	for iteration := range 2 * rampPeriod {
		now, next := ramp(iteration, 3), ramp(iteration+1, 3)
		for i := range rampPeriod {
			require.NotEqual(t, now[i], next[i])
			require.NotEqual(t, now[i], now[i+256])
			require.NotZero(t, now[i])
		}
	}
}

func TestIterationsAllocateNothing(t *testing.T) {
	allocations := func(iterations int, validate bool) int {
		var ops []wire.Op
		for _, kind := range []wire.Kind{wire.Write, wire.Read, wire.Send} {
			transfer := wire.Transfer{Kind: kind, SegmentSize: 64, Segments: 2}
			ops = append(ops, wire.Op{Initiator: wire.Client, Transfer: transfer}, wire.Op{Initiator: wire.Server, Transfer: transfer})
		}
		tests, server := pair(t, wire.Transaction{Iterations: iterations, Validate: validate, Ops: ops})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.Equal(t, [2]error{}, play(tests, server))
		runtime.ReadMemStats(&after)
		return int(after.Mallocs - before.Mallocs)
	}
	// Connecting allocates, and not always equally.
	const iterations = 1000
	for _, validate := range []bool{false, true} {
		assert.Less(t, allocations(1+iterations, validate)-allocations(1, validate), iterations/2)
	}
}

// This server never hangs up, so the client must first wait for it, and then do so itself.
func TestClientGivesACServerTimeToHangUp(t *testing.T) {
	op := wire.Op{Initiator: wire.Client, Transfer: wire.Transfer{Kind: wire.Write, SegmentSize: 8, Segments: 1}}
	tests, server := pair(t, wire.Transaction{Iterations: 1, Ops: []wire.Op{op}})
	var c wire.Peer // without the extension, as C is
	served := make(chan error, 1)
	go func() { served <- tests[wire.Server].Serve(c) }()

	start := time.Now()
	_, err := tests[wire.Client].Run(server, c, nil)
	require.NoError(t, err)
	assert.Greater(t, time.Since(start), time.Second)
	require.NoError(t, <-served)
	for _, test := range tests {
		require.NoError(t, test.session.Close())
	}
}
