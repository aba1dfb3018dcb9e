//go:build guest

package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/internal/testenv"
)

var interopTests = []string{
	"-T T -i 20 -V @ client SR 256 server SR 256",
	"-T T -i 20 -V @ client SR 256 server RW 4096 server SR 256",
	"-T T -i 20 -V @ client SR 256 server RR 4096 server SR 256",
	`-T T -i 20 -V -t 2 -w 4 @ client RW 4096 2 server RW 2048 4 server RR 1024 1 client RR 2048 1
		client SR 1024 4 server SR 4096 2 client SR 1024 3 -f server SR 2048 2 -f`,
	"-T T -i 20 -r @ client SR 256 server SR 256",
	"-T P -i 20 -m b @ RW 4096 1",
	"-T P -i 20 -m p @ RW 4096 1",
	"-T P -i 20 -m b @ RR 4096 1",
	"-T P -i 20 -m p @ RR 4096 1",
}

// eachPair runs test for Go and C on each device, and for soft against soft iWARP.
func eachPair(t *testing.T, test func(t *testing.T, goSide, cSide testenv.Adapter)) {
	soft := testenv.Adapter{Label: "soft", Name: "soft:" + testenv.IWARP.Addr.String(), Addr: testenv.IWARP.Addr}
	for _, pair := range [][2]testenv.Adapter{{testenv.RoCE, testenv.RoCE}, {testenv.IWARP, testenv.IWARP}, {soft, testenv.IWARP}} {
		t.Run(pair[0].Label, func(t *testing.T) { test(t, pair[0], pair[1]) })
	}
}

func startC(t *testing.T, line string) *testenv.Process {
	return testenv.StartC(t, "dapltest", strings.Fields(line)...)
}

// cleanOutput waits for C's tool, and reads its output, since its status is zero
// after most failures. It lets the excused complaints pass.
func cleanOutput(t *testing.T, p *testenv.Process, excused ...string) string {
	t.Helper()
	assert.Zero(t, p.Wait())
	output := p.Output()
	for _, text := range excused {
		output = strings.ReplaceAll(output, text, "")
	}
	assert.NotRegexp(t, complaint, output)
	return output
}

const complaint = `(?i)error|mismatch|fail|warning|bad |cannot [^c]`

// cQualifier is the last one given to a C server. Each takes the thousand after it too.
var cQualifier = 20000

func startCServer(t *testing.T, adapter testenv.Adapter) (_ *testenv.Process, qualifier string) {
	cQualifier += 1001
	qualifier = strconv.Itoa(cQualifier)
	p := startC(t, "-T S -D "+adapter.Name+" -n "+qualifier)
	p.Await("Service Point Ready")
	return p, qualifier
}

func TestGoClientWithCServer(t *testing.T) {
	eachPair(t, func(t *testing.T, goSide, cSide testenv.Adapter) {
		t.Run("transaction", func(t *testing.T) {
			output := visitCServer(t, goSide, cSide, "-T T")
			assert.Equal(t, 5, strings.Count(output, "Transaction Test Finished"))
		})
		t.Run("performance", func(t *testing.T) {
			if goSide == testenv.IWARP {
				testenv.SkipEagerCServer(t)
			}
			output := visitCServer(t, goSide, cSide, "-T P")
			assert.Equal(t, 4, strings.Count(output, "Finished performance test.  Exiting"))
		})
	})
}

// visitCServer runs the tests of one kind against a new C server, and returns its output.
func visitCServer(t *testing.T, goSide, cSide testenv.Adapter, kind string) string {
	c, qualifier := startCServer(t, cSide)
	for _, test := range interopTests {
		if strings.HasPrefix(test, kind) {
			pass(t, strings.Replace(test, "@", reach(goSide, qualifier), 1))
		}
	}
	pass(t, "-T Q"+reach(goSide, qualifier))
	return cleanOutput(t, c)
}

func TestCClientWithGoServer(t *testing.T) {
	eachPair(t, func(t *testing.T, goSide, cSide testenv.Adapter) {
		if cSide == testenv.IWARP {
			testenv.ClearPortsForC(t)
		}
		s := startServer(t, goSide)
		runC := func(test string) string {
			return cleanOutput(t, startC(t, strings.Replace(test, "@", reach(cSide, s.qualifier), 1)))
		}
		for _, test := range interopTests {
			require.Regexp(t, "Total WQE|Bandwidth", runC(test), test)
		}
		runC("-T Q @")
		assert.Equal(t, server.Summary{Passed: len(interopTests) + 1}, s.summary(t))
	})
}

func TestRegressSkipsWhatACServerCannotDo(t *testing.T) {
	c, qualifier := startCServer(t, testenv.IWARP)
	r := pass(t, "--regress -i 2"+reach(testenv.IWARP, qualifier))
	assert.Equal(t, 22, r.Cases.Count(suite.Passed))
	for name, reason := range skips(r.Cases) {
		assert.Contains(t, reason, "C's", name)
	}
	pass(t, "-T Q"+reach(testenv.IWARP, qualifier))
	cleanOutput(t, c)
}
