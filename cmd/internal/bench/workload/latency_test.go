package workload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestQuantiles(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second} {
		var h histogram
		for i := range time.Duration(1000) {
			h.add((i + 1) * unit)
		}
		for share, want := range map[float64]time.Duration{0.001: 1, 0.1: 100, 0.5: 500, 0.99: 990, 1: 1000} {
			assert.GreaterOrEqual(t, h.quantile(share), want*unit)
			assert.LessOrEqual(t, h.quantile(share), want*unit+want*unit/64)
		}
	}
}
