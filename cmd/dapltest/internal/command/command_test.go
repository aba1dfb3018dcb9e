package command

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
)

func parseArgs(args ...string) (Line, error) {
	return Parse(cli.NewConsole("dapltest", io.Discard, io.Discard), args)
}

func TestNoArgumentsMeanAServer(t *testing.T) {
	line, err := parseArgs()
	require.NoError(t, err)
	assert.Equal(t, Line{Test: Server, Common: cli.Common{Timeout: cli.DefaultTimeout}, Adapter: "auto", Qualifier: 62000, MaxMemory: 1 << 30}, line)
}

func TestClientCommands(t *testing.T) {
	for text, want := range map[string]string{
		"-T Q -s h -n 7 -R PM":                                   "-T Q",
		"-TT -sh client SR server SR":                            "-T T -i 1000 -t 1 -w 1 client SR 4096 1 server SR 4096 1",
		"-D soft -T Trans -s h -VPri5 -t 2 -w 010 server RR 0 3": "-T T -i 5 -t 2 -w 10 -V -P -r server RR 0 3",
		"-T T -s h client SR -f server SR 9 2 -f":                "-T T -i 1000 -t 1 -w 1 client SR 4096 1 -f server SR 9 2 -f",
		"-T P -s h RW":                                           "-T P -i 1000 -p 1000 -m b RW 4096 1",
		"-T P -s h -m poll -p 16 RR 65536 2 -i 100":              "-T P -i 100 -p 16 -m p RR 65536 2",
	} {
		line, err := parseArgs(strings.Fields(text)...)
		require.NoError(t, err, text)
		assert.Equal(t, want, line.Remote.String())
		assert.Equal(t, "h", line.Host)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"-D soft":                            "name a test with -T",
		"-T":                                 "-T needs a test",
		"-T X":                               `-T "X"`,
		"-T S -T Q":                          "-T",
		"-T S extra":                         `unexpected argument "extra"`,
		"-T Q":                               "-s HOST",
		"-T Q -s -D":                         "want a host's name",
		"-T Q -s h -n 0":                     "from 1 to",
		"-T Q -s h -R XX":                    "want BE",
		"-T T -s h":                          "must include a client SR",
		"-T T -s h client":                   "operation 1: RR, RW or SR is missing",
		"-T T -s h client SR 1x":             `"1x" is not a whole number`,
		"-T T -s h client SR 1 2 3":          `operation 2 starts with "3"`,
		"-T T -s h client SR server SR -V":   "options go before",
		"-T T -s h -i 0 client SR server SR": `-i "0"`,
		"-T P -s h SR":                       "RR or RW",
		"-T P -s h RW 1 2 3":                 `unexpected argument "3"`,
		"-T P -s h -m x RW":                  "want b or p",
		"-f":                                 "-f takes one file",
		"-f a -d":                            "-f takes one file",
		"-f no-such-file":                    "no-such-file",
	} {
		_, err := parseArgs(strings.Fields(text)...)
		var usage *cli.UsageError
		require.ErrorAs(t, err, &usage, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func parseScript(t *testing.T, content string) (Line, error) {
	name := filepath.Join(t.TempDir(), "script")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return parseArgs("-f", name)
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	const clean = "# a comment\n-T T -s h --json # another\n\tclient SR 256\nserver SR 256"
	want, err := parseArgs(strings.Fields("-T T -s h --json client SR 256 server SR 256")...)
	require.NoError(t, err)
	for name, content := range map[string]string{
		"clean":           clean,
		"Windows":         "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n\x1a",
		"old Mac":         strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":        encodeUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE":        encodeUTF16("\ufeff"+clean, binary.BigEndian),
		"Latin-1 comment": "# caf\xe9\n" + clean,
		"long line":       strings.Repeat(" ", 100_000) + clean,
		"web page":        "\u2013T\u00a0T \u2212s \u201ch\u201d \u2014json client\u200b SR 256 server SR 256",
		"shell script":    "#!/bin/sh\n/usr/bin/dapltest -T T -s 'h' --json \\ \n client SR 256 \\\n server SR 256\n",
	} {
		got, err := parseScript(t, content)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestBadScriptsAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		encodeUTF16("# c\n-T S", binary.LittleEndian): "line 2: this is not text in UTF-8",
		"\x96T S":                   "save the file as UTF-8",
		"-T S\n-D caf\xe9":          "line 2: this is not text in UTF-8",
		"# nothing\n":               "holds no arguments",
		"-T S\n-D caf\x01":          "line 2",
		"\x7fELF\x02\x01":           "is not text",
		strings.Repeat("-d ", 1e6):  "larger than 1 MiB",
		"-f another-script.txt\n\n": "name a test with -T",
	} {
		_, err := parseScript(t, content)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzScript(f *testing.F) {
	f.Add([]byte("\ufeffdapltest -T T \\\r\n# comment\nclient SR"))
	f.Add([]byte(encodeUTF16("\ufeff-T S", binary.BigEndian)))
	f.Fuzz(func(t *testing.T, content []byte) {
		words, _ := splitScript(content)
		for _, word := range words {
			require.False(t, strings.ContainsFunc(word, unicode.IsSpace) || strings.ContainsFunc(word, unicode.IsControl), "%q", word)
		}
	})
}

func FuzzCommandLine(f *testing.F) {
	f.Add("-T T -s h -V -t 2 client RW 4096 2 client SR -f server SR 1 2 -f")
	f.Add("-T P -s h -p 3 RR 1")
	f.Add("--regress --junit x shape")
	f.Fuzz(func(t *testing.T, text string) {
		// The first argument keeps -f from opening files.
		line, err := parseArgs(strings.Split("-d "+text, " ")...)
		if err != nil || line.Remote == nil {
			return
		}
		sent, err := wire.ParseCommand(line.Remote.Hello().Test, line.Remote.Encode())
		require.NoError(t, err, "a server must take what the command line does")
		again, err := parseArgs(strings.Fields("-s h " + sent.String())...)
		require.NoError(t, err)
		require.Equal(t, line.Remote.String(), again.Remote.String())
	})
}
