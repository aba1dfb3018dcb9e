package report

import (
	"encoding/xml"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The ranks are those of the sign test's published tables.
func TestMedianRanks(t *testing.T) {
	for n, low := range map[int]float64{1: 1, 5: 1, 6: 1, 8: 1, 9: 2, 12: 3, 20: 6, 100: 40, 1000: 469} {
		values := make([]float64, n)
		for i, rank := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
			values[i] = float64(rank + 1)
		}
		assert.Equal(t, Estimate{float64(n+1) / 2, low, float64(n+1) - low, n >= MinRounds}, Median(values), "%d values", n)
	}
}

func TestJudge(t *testing.T) {
	for want, e := range map[Verdict]Estimate{
		Met: {1.1, 1, 1.2, true}, ProbablyMet: {1.1, 0.9, 1.2, true},
		ProbablyMissed: {0.9, 0.8, 1, true}, Missed: {0.8, 0.7, 0.9, true},
	} {
		assert.Equal(t, want, Target{AtLeast, 1}.Judge(e))
		assert.Equal(t, want, Target{AtMost, -1}.Judge(Estimate{-e.Median, -e.High, -e.Low, true}))
		assert.Equal(t, NoTarget, Target{}.Judge(e))
	}
	assert.Equal(t, Missed, Target{Above, 1}.Judge(Estimate{1, 1, 1, true}))
	assert.Equal(t, Missed, Target{Below, 1}.Judge(Estimate{1, 1, 1, true}))
	assert.Equal(t, ProbablyMet, Target{Above, 1}.Judge(Estimate{2, 2, 2, false}), "few rounds decide nothing")
}

// The machine's speed drifts tenfold, and pairing the rounds cancels it.
var halfTheTime = Result{
	Name: "a", Section: "S", Title: "Time <&>", Unit: "µs", Comparison: Ratio, LowerIsBetter: true, Target: Target{Below, 1},
	Peer: "P", Ours: []float64{1, 2, 3, 4, 5, 10}, Theirs: []float64{2, 4, 6, 8, 10, 20}, Machine: "M",
}

func TestTableAndChart(t *testing.T) {
	difference := halfTheTime
	difference.Comparison = Difference
	results := []Result{halfTheTime, difference}
	page, err := Splice("above\n"+beginMarker+"\nstale\n"+endMarker+"\nbelow\n", results)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^above\n.*\nbelow\n$`, page)
	assert.NotContains(t, page, "stale")
	assert.Contains(t, page, "| 3.50 µs | P: 7 µs | 0.500× (0.500 to 0.500) | < 1 | met |")
	assert.Contains(t, page, "| -3.50 µs more (-10 to -1) |")
	_, err = Splice("no markers", results)
	require.Error(t, err)

	chart := Chart(results)
	require.NoError(t, xml.Unmarshal([]byte(chart), new(struct{})))
	assert.Contains(t, chart, ">2.00 met<")
	assert.NotContains(t, chart, "%!")
}

func TestStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	other := Result{Name: "b", Ours: []float64{1}}
	require.NoError(t, Save(path, []Result{other, {Name: "a", Ours: []float64{1}}, {Name: "retired", Ours: []float64{1}}}))
	stored, err := Load(path)
	require.NoError(t, err)
	assert.Equal(t, []Result{halfTheTime, other}, Merge([]string{"a", "b", "c"}, []Result{halfTheTime}, stored))

	require.NoError(t, os.WriteFile(path, []byte(`[{"name":"a","comparison":"ratio","ours":[1],"theirs":[1,2]}]`), 0o600))
	_, err = Load(path)
	assert.ErrorContains(t, err, "samples")
}
