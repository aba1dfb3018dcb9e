package cli

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type parsed struct {
	Common
	server   bool
	size     int
	host     string
	operands []string
}

func parse(line string) (p parsed, stdout string, err error) {
	var out strings.Builder
	flags := NewFlags(NewConsole("tool", &out, io.Discard), "usage: tool [FLAGS]")
	flags.Bool(&p.server, 's', "", "serve")
	flags.Int(&p.size, 'b', "", "BYTES", "size", 1, 1<<30)
	flags.String(&p.host, 'h', "host", "HOST", "peer")
	flags.Common(&p.Common)
	p.operands, err = flags.Parse(strings.Fields(line))
	return p, out.String(), err
}

func TestFlagsParseAsGetoptDoes(t *testing.T) {
	defaults := Common{Timeout: DefaultTimeout}
	for line, want := range map[string]parsed{
		"-sb64":                  {Common: defaults, server: true, size: 64},
		"-b 010":                 {Common: defaults, size: 10},
		"-b 0x10 -b 4K":          {Common: defaults, size: 4096},
		"one -h -s two -- -b":    {Common: defaults, host: "-s", operands: []string{"one", "two", "-b"}},
		"--timeout=250ms --json": {Common: Common{Timeout: 250 * time.Millisecond, JSON: true}},
		"--timeout 1.5 -":        {Common: Common{Timeout: 1500 * time.Millisecond}, operands: []string{"-"}},
	} {
		got, _, err := parse(line)
		require.NoError(t, err, line)
		assert.Equal(t, want, got, line)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"-x":                "-x",
		"-b":                "-b",
		"-b 0":              `-b "0": want a whole number from 1 to 1073741824`,
		"-b 12x":            `-b "12x"`,
		"-b 17179869185G":   "want a whole number",
		"--timeout 0":       "want a positive time",
		"--timeout forever": `--timeout "forever"`,
		"--json=no":         "--json takes no value",
		"--host=":           "the value is empty",
	} {
		_, _, err := parse(line)
		var usage *UsageError
		require.ErrorAs(t, err, &usage, line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestHelpListsTheFlags(t *testing.T) {
	_, stdout, err := parse("--help")
	require.ErrorIs(t, err, ErrHelp)
	assert.Contains(t, stdout, "usage: tool [FLAGS]\n\n  -s  ")
	assert.Contains(t, stdout, "-h, --host HOST")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestExitStatus(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx    context.Context
		stdout io.Writer
		err    error
		status int
		stderr string
	}{
		{t.Context(), io.Discard, nil, ExitOK, ""},
		{t.Context(), io.Discard, ErrHelp, ExitOK, ""},
		{t.Context(), io.Discard, errors.New("no\x1b[2J"), ExitFailure, `tool: no\x1b[2J` + "\n"},
		{t.Context(), io.Discard, Usagef("bad"), ExitUsage, "tool: bad (see tool --help)\n"},
		{t.Context(), fullDisk{}, nil, ExitFailure, "tool: writing the results: no space left\n"},
		{cancelled, io.Discard, context.Canceled, ExitInterrupted, "tool: interrupted\n"},
		{cancelled, io.Discard, EarlierFailure("1 of 2 failed"), ExitFailure, "tool: 1 of 2 failed\n"},
	} {
		var stderr strings.Builder
		tool := func(_ context.Context, console *Console, _ []string) error {
			console.Printf("result")
			return c.err
		}
		assert.Equal(t, c.status, Run(c.ctx, "tool", tool, nil, c.stdout, &stderr), c.err)
		assert.Equal(t, c.stderr, stderr.String())
	}
}

func TestJSONHasStandardOutputToItself(t *testing.T) {
	var stdout, stderr strings.Builder
	console := NewConsole("tool", &stdout, &stderr)
	console.ReserveStdout()
	console.Printf("ready")
	require.NoError(t, console.JSON([]string{"a\u009bb"}))
	assert.Equal(t, `["a\u009bb"]`+"\n", stdout.String())
	assert.Equal(t, "ready\n", stderr.String())
}

func TestSafe(t *testing.T) {
	assert.Equal(t, `é "a\b" \x1b\n\xff\u202e`, Safe("é \"a\\b\" \x1b\n\xff\u202e"))
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		console := NewConsole("tool", io.Discard, &stderr)
		assert.Nil(t, console.Progress("writes", 4))

		console.terminal = true
		progress := console.Progress("writes", 4)
		progress.Add(1)
		time.Sleep(redrawEvery * 3 / 2)
		progress.Stop()
		const line = "writes: 1 of 4 (25%)"
		assert.Equal(t, line+"\r"+strings.Repeat(" ", len(line))+"\r", stderr.String())
	})
}

func TestResolveHost(t *testing.T) {
	for _, c := range []struct{ host, local, want, problem string }{
		{host: "192.0.2.7", local: "192.0.2.1", want: "192.0.2.7"},
		{host: "::ffff:192.0.2.7", local: "::", want: "192.0.2.7"},
		{host: "[2001:db8::7]", local: "::", want: "2001:db8::7"},
		{host: "fe80::7", local: "fe80::1%ib0", want: "fe80::7%ib0"},
		{host: "fe80::7%eth1", local: "::", want: "fe80::7%eth1"},
		{host: "fe80::7", local: "::", problem: "has no zone"},
		{host: "2001:db8::7", local: "192.0.2.1", problem: "no IPv4 address"},
		{host: "192.0.2.7", local: "2001:db8::1", problem: "no IPv6 address"},
		{host: "192.0.2.7:80", local: "::", problem: "without a port"},
	} {
		addr, err := ResolveHost(t.Context(), c.host, netip.MustParseAddr(c.local))
		if c.problem != "" {
			require.ErrorContains(t, err, c.problem)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.want, addr.String())
	}
}
