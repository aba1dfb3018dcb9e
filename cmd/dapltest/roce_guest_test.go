//go:build guest

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/internal/testenv"
)

// vethTests has, for a sample, the verified transaction test of every kind of transfer.
func vethTests() []string {
	const sample = "-T T -i 10 -V @ client RW 8192 2 server RR 8192 1 server RW 100 1 client RR 3072 3 client SR 1024 4 server SR 4096 2"
	return testenv.SampleOrAll([]string{sample}, append([]string{sample}, interopTests...))
}

// C's provider waits 240 ms for a disconnect's reply, less than the CM takes to repeat a lost
// message. It then leaks the connection's service point, and says this when it exits.
const leakedServicePoint = "dat_ia_close (graceful) error: DAT_INVALID_STATE DAT_INVALID_STATE_IA_IN_USE"

func TestEmbeddedRoCEAgainstC(t *testing.T) {
	testenv.EachVeth(t, func(t *testing.T, v testenv.Veth) {
		t.Run("C server", func(t *testing.T) {
			c, qualifier := startCServer(t, v.Kernel)
			to := " -D " + v.Embedded.Name + " -s " + v.Kernel.Addr.String() + " -n " + qualifier + " "
			for _, test := range append(vethTests(), "-T Q @") {
				v.AtEmbedded(t, func() { pass(t, strings.Replace(test, "@", to, 1)) })
			}
			var excused []string
			if v.LosesPackets {
				excused = append(excused, leakedServicePoint)
			}
			assert.Contains(t, cleanOutput(t, c, excused...), "Transaction Test Finished")
		})
		t.Run("C client", func(t *testing.T) {
			var s goServer
			v.AtEmbedded(t, func() { s = startServer(t, v.Embedded) })
			to := " -D " + v.Kernel.Name + " -s " + v.Embedded.Addr.String() + " -n " + s.qualifier + " "
			for _, test := range vethTests() {
				require.Regexp(t, "Total WQE|Bandwidth", cleanOutput(t, startC(t, strings.Replace(test, "@", to, 1))), test)
			}
			cleanOutput(t, startC(t, "-T Q"+to))
			assert.Equal(t, server.Summary{Passed: len(vethTests()) + 1}, s.summary(t))
		})
	})
}
