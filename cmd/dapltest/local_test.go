package main

import (
	"cmp"
	"encoding/xml"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/limit"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junit struct {
	Properties []junitProperty `xml:"properties>property"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Cases      []struct {
		Name    string `xml:"name,attr"`
		Skipped struct {
			Message string `xml:"message,attr"`
		} `xml:"skipped"`
	} `xml:"testcase"`
}

func readJUnit(t *testing.T, name string) (j junit) {
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(content, &j))
	return j
}

const regressionCases = 44

func TestRegressInOneProcess(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		if testenv.InGuest && !adapter.Kernel() {
			t.Skip("it runs on the host")
		}
		file := filepath.Join(t.TempDir(), "junit.xml")
		r := pass(t, "--regress -i 3 -D "+adapter.Name, "--junit", file)
		assert.Len(t, r.Cases, regressionCases)

		var beyond []string
		if adapter == testenv.IWARP {
			beyond = strings.Fields(`size/RR/0-x1 size/RR/0-x3 size/RR/1-x3 size/RR/odd-x3 size/RR/large-x3
				memory/rmr extension/immediate extension/atomics`)
		}
		skipped := skips(r.Cases)
		assert.ElementsMatch(t, beyond, slices.Collect(maps.Keys(skipped)))

		assert.Equal(t, cmp.Or(adapter.Device, adapter.Label), r.System.Device)
		if adapter.Kernel() {
			assert.Equal(t, adapter.Label, r.System.Driver)
			assert.NotEmpty(t, r.System.RDMACore)
			assert.NotEmpty(t, r.System.Habits)
		}

		j := readJUnit(t, file)
		assert.Contains(t, j.Properties, junitProperty{"Device", r.System.Device})
		assert.Equal(t, regressionCases, j.Tests)
		assert.Zero(t, j.Failures)
		for _, c := range j.Cases {
			assert.Equal(t, skipped[c.Name], c.Skipped.Message)
		}
	})
}

func TestRegressPrintsAReport(t *testing.T) {
	_, stdout, _ := run(t, "--regress", "-D", "soft", "shape/send")
	assert.Regexp(t, `(?s)\nDevice: +soft\n.*\nDriver: .*\nFirmware: .*\nrdma-core: .*\nHabits: .*\nPASS +shape/send .*1 passed`, stdout)
}

func TestFunctionalGroups(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		for group, cases := range map[string]int{"hwconn": 4, "endpoint": 3, "pz": 3, "mem": 5, "connmgt": 2, "queryinfo": 18} {
			r := pass(t, "-T F -s "+adapter.Addr.String()+" -D "+adapter.Name+" -f "+group)
			assert.Equal(t, cases, r.Cases.Count(suite.Passed), group)
		}
	})
}

func TestFunctionalCasesCanBeChosen(t *testing.T) {
	r := pass(t, "-T F -D soft -f queryinfo case1 case13")
	require.Len(t, r.Cases, 2)
	assert.Equal(t, "queryinfo/case13", r.Cases[1].Name)
}

func TestLimitsReachTheirBound(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		r := pass(t, "-T L -w 2 -m 20 --max-memory 8M -D "+adapter.Name)
		require.Len(t, r.Limits, 10)
		for _, got := range r.Limits[:9] {
			assert.Equal(t, limit.Result{Name: got.Name, Count: 20, Stop: limit.AtMaximum}, got)
		}
		assert.Equal(t, limit.Result{Name: "limit_size_lmr", Count: 8 << 20, Stop: limit.AtMemory}, r.Limits[9])
	})
}

func TestLimitsEndWithoutAMaximum(t *testing.T) {
	const endless = "-T L -D soft -m 2000000000 "
	assert.Equal(t, limit.AtMemory, pass(t, endless+"--max-memory 1M limit_lmr").Limits[0].Stop)
	assert.Equal(t, limit.AtTimeout, pass(t, endless+"--timeout 1ns limit_ia").Limits[0].Stop)
	assert.Equal(t, limit.AtLimit, pass(t, endless+"limit_rpost").Limits[0].Stop)
}

func TestFailuresSetTheStatus(t *testing.T) {
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"-T S -D no-such-adapter":                   {cli.ExitFailure, "DAT_PROVIDER_NOT_FOUND"},
		"-T L -D no-such-adapter":                   {cli.ExitFailure, "DAT_PROVIDER_NOT_FOUND"},
		"-T P -D soft -s 127.0.0.1 RW 1 100000":     {cli.ExitFailure, "limit of segments"},
		"--regress --junit no/such/directory":       {cli.ExitFailure, "no/such/directory"},
		"-T P -D soft -s 127.0.0.1 RW 1000000000 2": {cli.ExitFailure, "raise --max-memory"},
		"-T L limit_x":                              {cli.ExitUsage, "limit_size_lmr"},
		"-T F -f cqmgt":                             {cli.ExitUsage, "try hwconn, endpoint"},
		"-T F -f pz case3":                          {cli.ExitUsage, "pz/case2"},
		"--regress shapes":                          {cli.ExitUsage, "try shape, size"},
	} {
		status, _, stderr := run(t, strings.Fields(line)...)
		assert.Equal(t, want.status, status, line)
		assert.Contains(t, stderr, want.text, line)
	}
}

func TestJUnitShowsARunThatNeverStarted(t *testing.T) {
	file := filepath.Join(t.TempDir(), "junit.xml")
	assert.False(t, runJSON(t, "--regress -D no-such-adapter", "--junit", file).Passed)
	assert.Equal(t, 1, readJUnit(t, file).Failures)
}
