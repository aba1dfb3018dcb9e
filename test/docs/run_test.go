package docs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

const module = "github.com/udapl/udapl/"

// blocks returns the contents of the fenced blocks in one language.
func blocks(text, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestProgramsRun(t *testing.T) {
	for page, text := range pages(t) {
		for _, source := range blocks(text, "go") {
			t.Run(page, func(t *testing.T) {
				if !strings.HasPrefix(source, "package ") {
					build(t, wrap(source))
					return
				}
				output := testenv.Run(t, build(t, source))
				// A program says what it prints in a comment on that line.
				want := regexp.MustCompile(`fmt\.Print.*// (.*)`).FindStringSubmatch(source)
				require.NotNil(t, want)
				assert.Equal(t, want[1]+"\n", output)
			})
		}
	}
}

// wrap makes a program of some statements.
func wrap(statements string) string {
	source := "package main\n"
	for _, path := range []string{"context", "expvar", "fmt", "log", "time", module + "dat", module + "dat/datnet", module + "ia", module + "ep", module + "evd", module + "provider/openibcma"} {
		if regexp.MustCompile(`\b` + filepath.Base(path) + `\.[A-Z]`).MatchString(statements) {
			source += fmt.Sprintf("import %q\n", path)
		}
	}
	return source + "func main() {\n" + statements + "}\n"
}

// build compiles source as if it were a file of this module.
func build(t *testing.T, source string) string {
	dir := t.TempDir()
	pretended, err := filepath.Abs("program/main.go")
	require.NoError(t, err)
	actual, overlay, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "program.exe")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {pretended: actual}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(actual, []byte(source), 0o600))
	require.NoError(t, os.WriteFile(overlay, mapping, 0o600))
	testenv.Run(t, testenv.Tool(t, "go"), "build", "-overlay", overlay, "-o", program, pretended)
	return program
}

// elsewhere has the commands that this test cannot run, and what does.
var elsewhere = map[string]string{
	"go test ./...":               "it would run this test",
	"test/guest/":                 "it needs root; .ci/run runs it",
	"apt-get ":                    "it needs root",
	"go run ./cmd/internal/bench": "it needs an idle machine; its own tests run it briefly",
}

// TestCommandsRun runs each block's commands in order, with soft on loopback for the
// adapter and the host.
func TestCommandsRun(t *testing.T) {
	tools := t.TempDir()
	testenv.Run(t, testenv.Tool(t, "go"), "build", "-o", tools, module+"cmd/dtest", module+"cmd/dapltest", module+"examples/...")
	registry := filepath.Join(tools, "dat.conf")
	require.NoError(t, os.WriteFile(registry, nil, 0o600))
	t.Setenv("DAT_OVERRIDE", registry)

	here := strings.NewReplacer("ib0", testenv.Soft.Name, "HOST", "127.0.0.1", "go run ./cmd/", "", "go run ./examples/", "")
	for page, text := range pages(t) {
		for _, block := range blocks(text, "sh") {
			t.Run(page, func(t *testing.T) {
				var servers []*testenv.Process
				for line := range strings.Lines(block) {
					command, comment, _ := strings.Cut(line, "#")
					if why := notHere(command); why != "" {
						t.Logf("not run, since %s: %s", why, command)
						continue
					}
					words := strings.Fields(here.Replace(command))
					process := testenv.Start(t, filepath.Join(tools, words[0]), words[1:]...)
					if ready := regexp.MustCompile(`prints "(.*)"`).FindStringSubmatch(comment); ready != nil {
						process.Await(ready[1])
						servers = append(servers, process)
					} else {
						require.Zero(t, process.Wait(), command)
					}
				}
				for _, server := range servers {
					assert.Zero(t, server.Wait())
				}
			})
		}
	}
}

func notHere(command string) string {
	for prefix, why := range elsewhere {
		if strings.HasPrefix(command, prefix) {
			return why
		}
	}
	return ""
}
