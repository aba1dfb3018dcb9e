package dtest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/cli"
)

// grep returns the lines of text that hold word.
func grep(text, word string) (lines []string) {
	for line := range strings.Lines(text) {
		if strings.Contains(line, word) {
			lines = append(lines, line)
		}
	}
	return lines
}

// C's dtest_suite.sh wants each of its words on exactly one line.
func TestScriptsForCFindTheirWords(t *testing.T) {
	for flags, figures := range map[string]map[string]string{
		"-v -b 4096":                       {"direction": `\(bi-direction\).* 2000 x 4096, [\d.]+ MB/sec\n`, "PingPong": `latency [\d.]+ us`},
		"-u -w -b 512":                     {"direction": `\(uni-direction\).* 1000 x 512, [\d.]+ MB/sec\n`},
		"-W":                               {"PingPong": `latency [\d.]+ us`},
		"-D -a -B 10 -u -w -B 1 -b 1 -S 9": {},
	} {
		server, client := spawnPair(t, flags)
		require.Equal(t, cli.ExitOK, client.Wait(), flags)
		require.Equal(t, cli.ExitOK, server.Wait(), flags)
		assert.Len(t, grep(server.Output(), "waiting"), 1, flags)
		for _, output := range []string{server.Output(), client.Output()} {
			assert.Len(t, grep(output, "PASSED"), 1, flags)
			assert.NotRegexp(t, "ERR|FAIL", output, flags)
		}
		for word, pattern := range figures {
			lines := grep(client.Output(), word)
			require.Len(t, lines, 1, flags)
			assert.Regexp(t, pattern, lines[0])
		}
	}
	usage := start(t, "-U")
	usage.exits(cli.ExitOK)
	assert.Len(t, grep(usage.stdout.String(), "validate data"), 1)
}
