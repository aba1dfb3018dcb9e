//go:build mutation

package ia_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestModelCatchesBrokenRules breaks one rule at a time, in a copy of one file that
// the compiler reads in its place, and expects TestModel to say which.
func TestModelCatchesBrokenRules(t *testing.T) {
	const provider = "../provider/openibcma/"
	for _, m := range []struct{ name, file, old, broken, complaint string }{
		{"error state before the request", provider + "conn.go", `c.m.note("disconnecting", c.id.Disconnect())`, ``, "stopped before the peer was told"},
		{"no bound on the answer", provider + "live.go", `c.deadline.set(c, c.m.config.DisconnectTimeout, done)`, `c.deadline.stop()`, "never ended"},
		{"graceful does not drain", provider + "live.go", `case outstanding == 0:`, `case outstanding >= 0:`, "overtook a posted send"},
		{"two final events", "../ep/attempt.go", `e.report(e.setup.connectionEVD, final)`, `for range 2 { e.report(e.setup.connectionEVD, final) }`, "after the final one"},
		{"no flush", "../ep/attempt.go", `a.dropQP(flushWork)`, `a.dropQP(keepWork)`, "no completion before the final event"},
		{"completion before Established", "../ep/queue.go", `q.gated, q.held, q.failed = true,`, `q.gated, q.held, q.failed = false,`, "before Established"},
		{"timewait skipped", provider + "conn.go", `if wasLive && c.m.attr.Caps.Has(device.CapTimewait)`, `if false && c.m.attr.Caps.Has(device.CapTimewait)`, "no TIMEWAIT_EXIT"},
		{"TIMEWAIT_EXIT ignored", provider + "live.go", `case device.TimewaitExit, device.DeviceRemoval:`, `case device.DeviceRemoval:`, "outlasted its end"},
		{"TIMEWAIT_EXIT in any phase", provider + "conn.go", `case c.phase == timewait:`, `case c.phase == timewait || in.Kind == device.TimewaitExit:`, "before the connection did"},
		{"released twice", provider + "conn.go", "if c.phase == released {\n\t\treturn\n\t}", ``, "close of closed channel"},
		{"queued requests leak", provider + "listener.go", `r.conn.refuse(nil)`, ``, "identifier"},
		{"events after Close", "../ep/ep.go", `e.purge(e.setup.dispatchers())`, ``, "came after Close"},
	} {
		t.Run(m.name, func(t *testing.T) {
			original, err := filepath.Abs(m.file)
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.old), "the code has changed; bring this mutation up to date")

			dir := t.TempDir()
			mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.old, m.broken, 1)), 0o600))
			mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutant}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, mapping, 0o600))

			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-run", "^TestModel$", ".", "-schedules", "20000").CombinedOutput()
			require.Error(t, err, "the model passed")
			require.Contains(t, string(output), m.complaint)
			require.Contains(t, string(output), "-seed", "a failure says how to replay it")
		})
	}
}
