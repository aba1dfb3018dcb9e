package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/limit"
	"github.com/udapl/udapl/cmd/dapltest/internal/performance"
	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/dapltest/internal/tool"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"dapltest": main}) }

// report is what --json prints.
type report struct {
	Passed             bool
	Error, Event, Test string
	Transaction        transaction.Result
	Performance        performance.Result
	Clients            server.Summary
	Limits             []limit.Result
	Cases              suite.Results
	System             suite.System
}

// run runs the tool in this process, which is quicker in a guest.
func run(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, diagnostics strings.Builder
	status = cli.Run(t.Context(), "dapltest", tool.Run, args, &out, &diagnostics)
	return status, out.String(), diagnostics.String()
}

// runJSON runs a command line with --json, and checks that its status is true.
func runJSON(t *testing.T, line string, more ...string) (r report) {
	t.Helper()
	status, stdout, stderr := run(t, append(strings.Fields("--json "+line), more...)...)
	require.NoError(t, json.Unmarshal([]byte(stdout), &r), "%s: %s", line, stderr)
	assert.Equal(t, r.Passed, status == cli.ExitOK, line)
	if !r.Passed {
		t.Logf("%s:\n%s", line, stderr)
	}
	return r
}

func pass(t *testing.T, line string, more ...string) report {
	t.Helper()
	r := runJSON(t, line, more...)
	require.True(t, r.Passed, "%s: %s", line, r.Error)
	return r
}

// goServer is a server in a process of its own.
type goServer struct {
	*testenv.Process
	qualifier string
	// client has the options that lead a client on the same adapter to it.
	client string
}

func startServer(t *testing.T, adapter testenv.Adapter, options ...string) goServer {
	own := adapter.ForChild()
	p := testenv.StartSelf(t, "dapltest", append([]string{"-T", "S", "--json", "-n", "0", "-D", own.Name}, options...)...)
	qualifier := p.Await(`qualifier (\d+)\nDapltest: Service Point Ready`)[1]
	return goServer{p, qualifier, " -D " + adapter.Name + " -s " + own.Addr.String() + " -n " + qualifier + " "}
}

func reach(adapter testenv.Adapter, qualifier string) string {
	return " -D " + adapter.Name + " -s " + adapter.Addr.String() + " -n " + qualifier + " "
}

// summary waits for a server that was asked to quit.
func (s goServer) summary(t *testing.T) server.Summary {
	t.Helper()
	require.Equal(t, cli.ExitOK, s.Wait())
	var r report
	require.NoError(t, json.Unmarshal([]byte(s.Stdout()), &r))
	return r.Clients
}

func (s goServer) quit(t *testing.T) server.Summary {
	t.Helper()
	pass(t, "-T Q"+s.client)
	return s.summary(t)
}

// skips returns the reason for each case that was skipped.
func skips(results suite.Results) map[string]string {
	reasons := map[string]string{}
	for _, r := range results {
		if r.Status == suite.Skipped {
			reasons[r.Name] = r.Reason
		}
	}
	return reasons
}
