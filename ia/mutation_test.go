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
		{"error state before the request", provider + "outcome.go", `answerPeer(c, in)`, ``, "stopped before the peer was told"},
		{"no bound on the answer", provider + "timers.go", `{"answer", disconnecting,`, `{"answer", 0,`, "never ended"},
		{"graceful does not drain", provider + "disconnect.go", `case traffic.Outstanding == 0:`, `case traffic.Outstanding >= 0:`, "overtook a posted send"},
		{"timewait skipped", provider + "outcome.go", `if !c.m.attr.Caps.Has(device.CapTimewait)`, `if true || !c.m.attr.Caps.Has(device.CapTimewait)`, "no TIMEWAIT_EXIT"},
		{"TIMEWAIT_EXIT ignored", provider + "table.go", `{timewait, timewaitExit | `, `{timewait, `, "outlasted its end"},
		{"TIMEWAIT_EXIT in any phase", provider + "table.go", `{timewait, timewaitExit | `, `{timewait | connected, timewaitExit | `, "before the connection did"},
		{"released twice", provider + "table.go", `{over, abruptCall | closeCall, always, same, ignore,`, `{over, abruptCall | closeCall, always, released, release,`, "close of closed channel"},
		{"a missing row", provider + "table.go", `{dialing | abandoned | over, rejected | disconnected,`, `{abandoned | over, rejected | disconnected,`, "calls impossible"},
		{"queued requests leak", provider + "listener.go", `r.conn.step(rejection(nil, nil))`, ``, "identifier"},
		{"a failed bind stands", "window.go", "if !ok {\n", "if false {\n", "a bind that failed"},
		{"a replaced binding holds its region", "window.go", `previous.release()`, ``, "still held its region"},
		{"windows outlive their queue pair", "../internal/workq/link.go", `l.RevokeAll()`, ``, "outlived the connection"},
		{"two final events", "../ep/attempt.go", `e.report(e.setup.connectionEVD, final)`, `for range 2 { e.report(e.setup.connectionEVD, final) }`, "after the final one"},
		{"no flush", "../ep/attempt.go", `a.closeLink(workq.FlushReceives)`, `a.closeLink(workq.KeepReceives)`, "no completion before the final event"},
		{"completion before Established", "../internal/workq/queue.go", `q.holding, q.held, q.failed = true,`, `q.holding, q.held, q.failed = false,`, "before Established"},
		{"events after Close", "../ep/ep.go", `if e.adapter.KeepPending {`, `if true {`, "came after Close"},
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
