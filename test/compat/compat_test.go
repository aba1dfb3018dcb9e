//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

// releases holds the commit of every release. Add each new one.
var releases = []string{"6cb7d6b"}

const (
	root = "../.."
	// peer is a user's program. That it builds unchanged with every version is part of the test.
	peer = "test/compat/testdata/peer"
)

// end is one version's programs, and the adapter that they open.
type end struct{ folder, adapter string }

func (e end) start(t *testing.T, line string) *testenv.Process {
	words := strings.Fields(strings.ReplaceAll(line, "ADAPTER", e.adapter))
	return testenv.Start(t, filepath.Join(e.folder, words[0]), words[1:]...)
}

func (e end) pass(t *testing.T, line string) string {
	t.Helper()
	p := e.start(t, line)
	require.Zero(t, p.Wait(), line)
	return p.Stdout()
}

func build(t *testing.T, source string) (folder string) {
	folder = t.TempDir()
	for _, program := range []string{"cmd/dtest", "cmd/dapltest", peer} {
		testenv.Run(t, "go", "build", "-C", source, "-buildvcs=false", "-o", folder, "./"+program)
	}
	return folder
}

func checkOut(t *testing.T, commit string) (source string) {
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	status := testenv.Start(t, "git", "-C", root, "archive", "-o", archive, commit).Wait()
	require.Zero(t, status, "this test needs the history back to %s: try git fetch --unshallow", commit)
	testenv.Run(t, "tar", "-xf", archive, "-C", source)
	require.NoError(t, os.RemoveAll(filepath.Join(source, peer)))
	require.NoError(t, os.CopyFS(filepath.Join(source, peer), os.DirFS(filepath.Join(root, peer))))
	return source
}

func TestAgainstEachRelease(t *testing.T) {
	current := build(t, root)
	for _, release := range releases {
		old := end{build(t, checkOut(t, release)), testenv.Soft.Name}
		for _, adapter := range testenv.Embedded() {
			if adapter.Label == testenv.EmbeddedRoCE.Label {
				continue // the old end speaks iWARP
			}
			now := end{current, adapter.Name}
			t.Run(release+" serves "+adapter.Label, func(t *testing.T) { meet(t, old, now) })
			t.Run(adapter.Label+" serves "+release, func(t *testing.T) { meet(t, now, old) })
		}
	}
}

func meet(t *testing.T, server, client end) {
	t.Run("dtest", func(t *testing.T) { dtest(t, server, client) })
	t.Run("dapltest", func(t *testing.T) { dapltest(t, server, client) })
	for _, test := range []string{"echo 4096 0", "echo 0 4096", "echo 0 0", "upload 0 0", "redirect"} {
		t.Run(test, func(t *testing.T) {
			serving := server.start(t, "peer ADAPTER 0 "+test)
			port := serving.Await(`listening on (\d+)\n`)[1]
			client.pass(t, "peer ADAPTER "+port+" "+test)
			assert.Zero(t, serving.Wait())
		})
	}
}

func dtest(t *testing.T, server, client end) {
	for _, flags := range []string{"-b 70001 -B 20", "-w -u -B 20", "-D -a -b 300 -B 3", "--connections 20"} {
		serving := server.start(t, "dtest -s -P ADAPTER --port 0")
		port := serving.Await(`Server ready: port (\d+),`)[1]
		output := client.pass(t, "dtest -P ADAPTER -h 127.0.0.1 --port "+port+" "+flags)
		assert.Contains(t, output, "Connected to the Go dtest", flags)
		assert.Zero(t, serving.Wait(), flags)
	}
}

func dapltest(t *testing.T, server, client end) {
	serving := server.start(t, "dapltest -T S -D ADAPTER -n 0")
	target := " -D ADAPTER -s 127.0.0.1 -n " + serving.Await(`qualifier (\d+)\n`)[1]
	assert.Contains(t, client.pass(t, "dapltest --regress -i 2"+target), " 0 failed, 0 skipped")
	client.pass(t, "dapltest -T T -i 50"+target+" client SR 256 server RW 4096 server SR 256")
	client.pass(t, "dapltest -T P -i 50"+target+" RR 65536")
	client.pass(t, "dapltest -T Q"+target)
	assert.Zero(t, serving.Wait())
	assert.Contains(t, serving.Stdout(), " 0 failed, 0 refused")
}
