package postcost

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device/verbs/instant"
	"github.com/udapl/udapl/internal/testenv"
)

func build(tb testing.TB) *Programs {
	programs, err := Build(tb.Context(), tb.TempDir())
	if errors.Is(err, instant.ErrNoTools) {
		testenv.Missing(tb, "%v", err)
	}
	require.NoError(tb, err)
	return programs
}

func TestPostingAndCompletingAllocateNothing(t *testing.T) {
	programs := build(t)
	for _, batch := range []int{1, 16} {
		result, err := programs.Round(t.Context(), batch)
		require.NoError(t, err)
		assert.Zero(t, result.GoAllocations, "in batches of %d", batch)
		assert.Positive(t, result.Go)
		assert.Positive(t, result.C)
	}
}

func BenchmarkOverC(b *testing.B) {
	programs := build(b)
	for _, batch := range []int{1, 16} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			var inGo, inC float64
			for b.Loop() {
				result, err := programs.Round(b.Context(), batch)
				require.NoError(b, err)
				inGo, inC = inGo+result.Go, inC+result.C
			}
			b.ReportMetric(inGo/float64(b.N), "ns/op")
			b.ReportMetric(inC/float64(b.N), "C-ns/op")
			b.ReportMetric((inGo-inC)/float64(b.N), "extra-ns/op")
		})
	}
}
