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

func TestEmbeddedRoCEAgainstC(t *testing.T) {
	// With -D, C reads a write as soon as it sees the last byte. The kernel may copy a small
	// packet of 32 bytes or more backwards, so those sizes are left to -W.
	sample := []string{"-b 65536 -B 10"}
	all := []string{"-b 65536 -B 100", "-p -b 1 -B 10", "-w -u -b 65536 -B 13", "-D -i 8 -b 24 -B 30", "-W -a -b 5000 -B 10"}
	testenv.EachVeth(t, func(t *testing.T, v testenv.Veth) {
		for _, flags := range testenv.SampleOrAll(sample, all) {
			for _, goServes := range []bool{true, false} {
				t.Run(fmt.Sprint(pairing{goSide: "roce", goServes: goServes}, " ", flags), func(t *testing.T) {
					passOverVeth(t, v, flags, goServes)
				})
			}
		}
	})
}

func passOverVeth(t *testing.T, v testenv.Veth, flags string, goServes bool) {
	testenv.ClearPortsForC(t)
	var goTool, c *testenv.Process
	startGo := func(role string) {
		v.AtEmbedded(t, func() { goTool = spawn(t, role+" -P "+v.Embedded.Name+" "+flags) })
	}
	startC := func(role string) {
		c = testenv.StartC(t, "dtest", strings.Fields(role+" -P "+v.Kernel.Name+" "+flags)...)
	}
	if goServes {
		startGo("-s --peer-adapter " + v.Kernel.Name)
		goTool.Await(readyLine)
		startC("-h " + v.Embedded.Addr.String())
	} else {
		startC("-s")
		c.Await("waiting for client")
		startGo("-h " + v.Kernel.Addr.String())
	}
	require.Equal(t, cli.ExitOK, goTool.Wait())
	t.Log(goTool.Stdout())
	assert.Contains(t, goTool.Stdout(), "PASSED")
	require.Zero(t, c.Wait())
	assert.Contains(t, c.Stdout(), "DAPL Test Complete. PASSED")
	assert.NotRegexp(t, "(?i)err|unexpected", c.Output())
}
