//go:build guest

package dtest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

func TestEmbeddedRoCEAgainstC(t *testing.T) {
	sample, all := []string{"-b 65536 -B 10"}, []string{"-b 65536 -B 100", "-p -b 1 -B 10", "-w -u -b 65536 -B 13", "-D -a -b 5000 -B 30"}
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
	assert.NotRegexp(t, "(?i)err|unexpected", firstByteLate.ReplaceAllString(c.Output(), ""))
}

// C's server looks at a write's first byte as soon as it sees the last, and the kernel may
// copy backwards. It then echoes the write, and our client checks every byte of that.
var firstByteLate = regexp.MustCompile(`ERR: message len is \d+, location 0\..*`)
