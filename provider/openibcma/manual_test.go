package openibcma

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests hold docs/connections.md to the tables.

// inManual returns the submatches of each line that fits pattern.
func inManual(t *testing.T, pattern string) [][]string {
	page, err := os.ReadFile("../../docs/connections.md")
	require.NoError(t, err)
	text := strings.ReplaceAll(string(page), "\r\n", "\n")
	return regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1)
}

// named returns the phases that a text names, singly or by their groups.
func named(t *testing.T, text string) (phases phase) {
	known := map[string]phase{"dialing": dialing, "unanswered": unanswered, "accepted": accepted, "live": live}
	for p, name := range phaseNames {
		known[name] = p
	}
	for _, name := range regexp.MustCompile(`\w+`).FindAllString(text, -1) {
		require.Contains(t, known, name)
		phases |= known[name]
	}
	return phases
}

func TestDiagramHasTheTablesMoves(t *testing.T) {
	moves := func(into map[string]bool, from, to phase) {
		for p := range each(from) {
			into[fmt.Sprint(p, " to ", to)] = true
		}
	}
	want, drawn := make(map[string]bool), make(map[string]bool)
	for _, r := range table {
		if r.next != same {
			moves(want, r.in, r.next)
		}
	}
	for _, arrow := range inManual(t, `^ +(\w+) --> (\w+)`) {
		moves(drawn, named(t, arrow[1]), named(t, arrow[2]))
	}
	assert.Equal(t, want, drawn)

	labels := regexp.MustCompile(`:.*`)
	for _, box := range inManual(t, `^ +state (\w+) \{([^}]*)\}`) {
		assert.Equal(t, named(t, box[1]), named(t, labels.ReplaceAllString(box[2], "")), "the phases in %s", box[1])
	}
}

func TestManualListsEachTimerWithItsPhases(t *testing.T) {
	for _, timer := range timers {
		rows := inManual(t, `^\| `+timer.name+` \| ([^|]+) \|`)
		require.Len(t, rows, 1, timer.name)
		assert.Equal(t, timer.livesIn, named(t, rows[0][1]), timer.name)
	}
}

func TestManualHasTheEventMap(t *testing.T) {
	for event, number := range eventMap {
		rows := inManual(t, `^\| [^|]+ \| `+event.String()+" \\| `(\\w+)`")
		require.Len(t, rows, 1, event.String())
		want := strings.NewReplacer("DAT_CONNECTION_EVENT_", "", "DAT_", "", "_EVENT", "").Replace(number.String())
		assert.Equal(t, want, rows[0][1])
	}
}
