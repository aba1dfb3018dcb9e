package main

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/internal/testenv"
)

const pingPong = " client SR 256 server SR 256"

// onHost skips a test that uses only soft, for which a guest is merely slower.
func onHost(t *testing.T) {
	if testenv.InGuest {
		t.Skip("it uses only soft, and runs on the host")
	}
	t.Parallel()
}

func TestClientsGetTheirFigures(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	got := pass(t, "-T T -i 300 -t 2 -w 3"+s.client+"client SR 10 2 server RW 100 client RR 1000 server SR 1").Transaction
	assert.Positive(t, got.OperationsPerSecond)
	got.Seconds, got.OperationsPerSecond = 0, 0
	assert.Equal(t, transaction.Result{
		Threads: 2, Width: 3, Operations: 7200, BytesSent: 36_000, BytesReceived: 1800, BytesRead: 1_800_000, BytesWritten: 180_000,
	}, got)

	for _, options := range []string{"-p 1 RW", "-p 7 RR", "RW", "-m p -p 16 RR"} {
		got := pass(t, "-T P -i 50"+s.client+options+" 1000 2").Performance
		assert.Equal(t, int64(100_000), got.Bytes, options)
		assert.Positive(t, got.Latency.Min, options)
		assert.LessOrEqual(t, got.Latency.Mean, got.Latency.Max, options)
	}

	_, stdout, _ := run(t, strings.Fields("-T T -i 300 -V"+s.client+pingPong)...)
	assert.Regexp(t, `Total WQE +: +[\d.]+ WQE/Sec`, stdout)
	_, stdout, _ = run(t, strings.Fields("-T P -i 1"+s.client+"RW")...)
	assert.Regexp(t, `Bandwidth +: [\d.]+ MB/sec`, stdout)

	assert.Equal(t, server.Summary{Passed: 8}, s.quit(t))
	r := runJSON(t, "-T Q"+s.client)
	assert.Equal(t, dat.NonPeerRejected.String(), r.Event)
	assert.Contains(t, r.Error, "is dapltest -T S running")
}

func TestFlagsShowTheLibrarysView(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft, "--counters", "--dump", "--trace")
	status, _, client := run(t, strings.Fields("-T T -i 7 --counters --dump --trace"+s.client+"client RW 10"+pingPong)...)
	require.Equal(t, cli.ExitOK, status, client)
	s.quit(t)
	assert.Contains(t, client, " Writes.Ops=7 Writes.Bytes=70 ")
	for _, text := range []string{client, s.Stderr()} {
		assert.Regexp(t, `(?s)msg=connection .*Counters of adapter .*Counters of endpoint .*\nadapter "soft`, text)
	}
}

func TestRegressAgainstAServer(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	assert.Equal(t, regressionCases, pass(t, "--regress -i 2"+s.client).Cases.Count(suite.Passed))
	assert.Zero(t, s.quit(t).Failed)
}

// rawClient is a control connection on which a test sends what it likes.
func rawClient(t *testing.T, s goServer, messages ...[]byte) (*link.Conn, error) {
	adapter, err := link.Opener{Name: testenv.Soft.Name, Timeout: testenv.Patience}.Open()
	require.NoError(t, err)
	t.Cleanup(func() { adapter.Close() })
	conn, err := link.NewSession(t.Context(), adapter).NewControl()
	require.NoError(t, err)
	qualifier, err := strconv.Atoi(s.qualifier)
	require.NoError(t, err)
	if _, err := conn.Dial(link.Target{Addr: testenv.Soft.Addr, First: dat.Qualifier(qualifier)}, ep.ConnectOptions{}); err != nil {
		return nil, err
	}
	for _, message := range messages {
		require.NoError(t, conn.Send(message))
	}
	return conn, nil
}

func welcomeFor(t *testing.T, s goServer, messages ...[]byte) (*link.Conn, wire.Welcome) {
	conn, err := rawClient(t, s, messages...)
	require.NoError(t, err)
	message, err := conn.Receive()
	require.NoError(t, err)
	welcome, err := wire.ParseWelcome(message)
	require.NoError(t, err)
	return conn, welcome
}

func TestServerOutlivesNonsense(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	junk := bytes.Repeat([]byte{0xff}, wire.MessageSize)
	hello := func(test wire.Test) []byte { return wire.Hello{Test: test}.Encode() }
	refusals := map[string][][]byte{
		"speaks version":       {junk},
		"sent 3 bytes":         {junk[:3]},
		"unknown test 3":       {hello(3), junk},
		"more than the limit":  {hello(wire.TestTransaction), junk},
		"unknown kind":         {hello(wire.TestPerformance), junk},
		`no scenario "\x1b[J"`: {hello(wire.TestScenario), wire.Scenario("\x1b[J").Encode()},
	}
	for want, messages := range refusals {
		conn, welcome := welcomeFor(t, s, messages...)
		assert.NotEqual(t, wire.Passed, welcome.Refusal.Outcome)
		assert.Contains(t, welcome.Refusal.Reason, want)
		require.NoError(t, conn.Group.Hangup())
	}
	conn, err := rawClient(t, s, append(junk, 0))
	require.NoError(t, err)
	require.NoError(t, conn.Group.AwaitHangup(), "a message that is too long ends the connection")

	pass(t, "-T T -i 2 -V"+s.client+pingPong)
	assert.Equal(t, server.Summary{Passed: 2, Refused: len(refusals) + 1}, s.quit(t))
}

func TestServerDropsSilentClients(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft, "--timeout", "1s")
	command := wire.Performance{Transfer: wire.Transfer{Segments: 1}, Iterations: 1, Pipeline: 1}
	// One says nothing, and the other never connects for its test. On a slow machine
	// they may be dropped sooner still, which is as good.
	for _, messages := range [][][]byte{nil, {command.Hello().Encode(), command.Encode()}} {
		if conn, err := rawClient(t, s); err == nil {
			for _, message := range messages {
				_ = conn.Send(message)
			}
			require.NoError(t, conn.Group.AwaitHangup())
		}
	}
	s.Await(`(?s)(refused|failed): .*(refused|failed): `)
}

func TestLostDisconnectFailsNoFinishedTest(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	command := wire.Performance{Transfer: wire.Transfer{Segments: 1}, Iterations: 1, Pipeline: 1}
	control, welcome := welcomeFor(t, s, command.Hello().Encode(), command.Encode())
	data, err := link.NewSession(t.Context(), control.Group.Adapter()).NewGroup()
	require.NoError(t, err)
	conn, err := data.NewConn(ep.Config{})
	require.NoError(t, err)
	require.NoError(t, conn.Expect(wire.SlotSize))
	_, err = conn.Dial(link.Target{Addr: testenv.Soft.Addr, First: welcome.First}, ep.ConnectOptions{})
	require.NoError(t, err)
	slot, err := conn.Receive()
	require.NoError(t, err)
	require.NoError(t, conn.Send(slot))
	require.NoError(t, conn.Settle(0))

	require.NoError(t, control.Group.Hangup())
	assert.Equal(t, server.Summary{Passed: 2}, s.quit(t))
}

func TestServerBoundsItsClients(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft, "--max-memory", "4M", "--timeout", "1h")
	assert.Contains(t, runJSON(t, "-T P"+s.client+"RW 5000000").Error, "--max-memory is 4194304")
	assert.Contains(t, runJSON(t, "-T T -w 100"+s.client+pingPong).Error, "--max-memory is 4194304")
	pass(t, "-T P -i 1"+s.client+"RW 3000000")

	command := wire.Performance{Transfer: wire.Transfer{SegmentSize: 3_000_000, Segments: 1}, Iterations: 1, Pipeline: 1}
	_, welcome := welcomeFor(t, s, command.Hello().Encode(), command.Encode())
	require.Equal(t, wire.Verdict{}, welcome.Refusal, "the last test's memory is free again")
	assert.Contains(t, runJSON(t, "-T P"+s.client+"RW 3000000").Error, "other clients have left")

	var err error
	for i := 0; i < 100 && err == nil; i++ {
		_, err = rawClient(t, s)
	}
	require.ErrorContains(t, err, dat.PeerRejected.String())
}

func TestServerServesClientsAtOnce(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	idle, err := rawClient(t, s)
	require.NoError(t, err)
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			status, _, stderr := run(t, strings.Fields("-T T -i 50 -w 2 -V"+s.client+pingPong)...)
			assert.Equal(t, cli.ExitOK, status, stderr)
		})
	}
	clients.Wait()
	assert.Equal(t, dat.StateConnected, idle.State())
	require.NoError(t, idle.Group.Hangup())
	assert.Equal(t, server.Summary{Passed: 5, Refused: 1}, s.quit(t))
}

// startEndless starts a client whose test has begun, and will not finish.
func startEndless(t *testing.T, adapter testenv.Adapter, s goServer, test string) *testenv.Process {
	line := "-i 2000000000" + s.client + "-D " + adapter.ForChild().Name + " " + test
	client := testenv.StartSelf(t, "dapltest", strings.Fields(line)...)
	s.Await("started: " + test[:len("-T T")])
	return client
}

func TestServerOutlivesDeadClients(t *testing.T) {
	t.Parallel()
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		t.Parallel()
		s := startServer(t, adapter, "-d")
		for _, test := range []string{"-T T -t 2" + pingPong, "-T P -p 4 RW"} {
			startEndless(t, adapter, s, test).Signal(os.Kill)
			s.Await("failed: " + test[:len("-T T")])
		}
		pass(t, "-T T -i 2 -V"+s.client+pingPong)
		assert.Equal(t, server.Summary{Passed: 2, Failed: 2}, s.quit(t))
	})
}

func TestInterruptEndsBothSides(t *testing.T) {
	onHost(t)
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send a process Ctrl-C")
	}
	s := startServer(t, testenv.Soft, "-d")
	client := startEndless(t, testenv.Soft, s, "-T P RW")
	client.Signal(os.Interrupt)
	assert.Equal(t, cli.ExitInterrupted, client.Wait())

	client = startEndless(t, testenv.Soft, s, "-T T"+pingPong)
	s.Signal(os.Interrupt)
	assert.Equal(t, cli.ExitInterrupted, s.Wait())
	assert.Equal(t, cli.ExitFailure, client.Wait())
	assert.Contains(t, client.Stderr(), "DAT_")
}

func TestWrongDataFailsTheServer(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft)
	write := wire.Op{Initiator: wire.Client, Transfer: wire.Transfer{Kind: wire.Write, SegmentSize: 2, Segments: 1}}
	command := wire.Transaction{Iterations: 1, Threads: 1, Width: 1, Validate: true, Ops: []wire.Op{write}}
	// The client greets as C does and then writes the extension's pattern, whose second byte differs.
	control, welcome := welcomeFor(t, s, wire.Hello{Test: wire.TestTransaction}.Encode(), command.Encode())
	test, err := transaction.Prepare(link.NewSession(t.Context(), control.Group.Adapter()), command, wire.Client)
	require.NoError(t, err)
	_, err = test.Run(link.Target{Addr: testenv.Soft.Addr, First: welcome.First}, wire.Self, nil)
	require.Error(t, err)
	require.NoError(t, control.Group.Hangup())

	pass(t, "-T Q"+s.client)
	assert.Equal(t, cli.ExitFailure, s.Wait())
	assert.Contains(t, s.Stderr(), "byte 1 is 0x02, not 0x01")
}
