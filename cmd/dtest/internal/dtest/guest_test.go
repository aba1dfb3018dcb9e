//go:build guest

package dtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

var kernelAdapters = []testenv.Adapter{testenv.RoCE, testenv.IWARP}

func TestGoAgainstGoOnTheKernelsDevices(t *testing.T) {
	for _, a := range kernelAdapters {
		for _, c := range []struct{ flags, clientAdapter, want string }{
			{"-b 4096 -B 10", a.Name, "write:4096x10:full read:4096x10:full ping:4096x100:full"},
			{"-b 65536 -B 100", a.Name, "write:65536x100:full read:65536x100:full ping:65536x100:full"},
			{"-w -c -b 4096 -B 10", a.Interface, "write:4096x10:full"},
			{"-D -b 4096 -B 10", a.Device, "write-ping:4096x10:full"},
			{"--connections 11", a.Name, "connect:0x10: disconnect:0x10:"},
		} {
			t.Run(a.Label+" "+c.flags, func(t *testing.T) {
				server := start(t, "-s -P %s --port 0 --json %s", a.Name, c.flags)
				r := start(t, "-P %s -h %v --port %s --json %s", c.clientAdapter, a.Addr, server.await(readyLine)[1], c.flags).exits(cli.ExitOK)[0]
				assert.Equal(t, c.want, r.summary())
				assert.Equal(t, c.clientAdapter, r.Adapter)
				server.exits(cli.ExitOK)
			})
		}
	}
}

func TestAutoTakesARealDevice(t *testing.T) {
	r := start(t, "-s --json --timeout 1ms").exits(cli.ExitFailure)[0]
	assert.Equal(t, testenv.RoCE.Name, r.Adapter)
}

func TestNoServerIsNamedByItsEvent(t *testing.T) {
	for _, a := range kernelAdapters {
		t.Run(a.Label, func(t *testing.T) {
			t.Parallel()
			r := start(t, "-P %s -h %v --json", a.Name, a.Addr).exits(cli.ExitFailure)[0]
			assert.Equal(t, "DAT_CONNECTION_EVENT_NON_PEER_REJECTED", r.Event)
		})
	}
}

// pairing runs Go on one adapter against a C tool on another. C's ports are
// fixed, so these tests cannot run in parallel.
type pairing struct {
	goSide   string
	cSide    testenv.Adapter
	goServes bool
}

func pairings(goSide string, cSide testenv.Adapter) []pairing {
	return []pairing{{goSide, cSide, true}, {goSide, cSide, false}}
}

func (p pairing) String() string {
	if p.goServes {
		return fmt.Sprintf("C client of %s", p.goSide)
	}
	return fmt.Sprintf("C server of %s", p.goSide)
}

func (p pairing) start(t *testing.T, program, cFlags, goFlags string) (goTool *tool, c *testenv.Process) {
	testenv.ClearPortsForC(t)
	if p.goSide == testenv.IWARP.Name && !p.goServes {
		testenv.SkipEagerCServer(t)
	}
	startC := func(role string) *testenv.Process {
		return testenv.StartC(t, program, strings.Fields(role+" -P "+p.cSide.Name+" "+cFlags)...)
	}
	if p.goServes {
		goTool = start(t, "-s -P %s --peer-adapter %s --json %s", p.goSide, p.cSide.Name, goFlags)
		goTool.await(readyLine)
		return goTool, startC("-h " + p.cSide.Addr.String())
	}
	c = startC("-s")
	c.Await("waiting for client")
	return start(t, "-P %s -h %v --json %s", p.goSide, p.cSide.Addr, goFlags), c
}

// pass reads C's output, since its exit status is 0 after a failure too.
func (p pairing) pass(t *testing.T, flags string) {
	t.Run(fmt.Sprint(p, " ", flags), func(t *testing.T) {
		goTool, c := p.start(t, "dtest", flags, flags)
		r := goTool.exits(cli.ExitOK)[0]
		require.Zero(t, c.Wait())
		assert.Contains(t, c.Stdout(), "DAPL Test Complete. PASSED")
		assert.NotRegexp(t, "(?i)err|unexpected", c.Output())
		assert.Equal(t, "C", r.PeerTool)
		assert.NotEmpty(t, r.Tests)
	})
}

func TestAgainstC(t *testing.T) {
	for _, a := range kernelAdapters {
		for _, p := range pairings(a.Name, a) {
			for _, flag := range []string{"", "-p", "-c", "-u", "-w", "-D"} {
				p.pass(t, flag+" -b 4096 -B 10")
			}
		}
	}
	for _, p := range pairings(testenv.RoCE.Name, testenv.RoCE) {
		p.pass(t, "-w -u -b 65536 -B 13")
	}
}

func TestSoftAgainstCOnSoftIWARP(t *testing.T) {
	for _, p := range pairings("soft", testenv.IWARP) {
		for _, flags := range []string{"-b 65536 -B 100", "-w -b 4096 -B 10", "-D -a -b 20 -B 3"} {
			p.pass(t, flags)
		}
	}
}

func TestUnequalSizesAgainstCAreNamed(t *testing.T) {
	for _, p := range pairings(testenv.RoCE.Name, testenv.RoCE) {
		t.Run(p.String(), func(t *testing.T) {
			goTool, _ := p.start(t, "dtest", "-b 8192", "-b 4096")
			assert.Contains(t, goTool.exits(cli.ExitFailure)[0].Error, "this side has 4096, and the peer 8192")
		})
	}
}

func TestConnectionRateAgainstDtestcm(t *testing.T) {
	for _, p := range pairings(testenv.RoCE.Name, testenv.RoCE) {
		t.Run(p.String(), func(t *testing.T) {
			goTool, c := p.start(t, "dtestcm", "-w -c 10 -b 1", "--connections 10")
			assert.Equal(t, testConnect, goTool.exits(cli.ExitOK)[0].Tests[0].Name)
			require.Zero(t, c.Wait())
			assert.Contains(t, c.Stdout(), "ALL 10 CONNECTED")
			assert.NotRegexp(t, "(?i)err", c.Output())
		})
	}
}
