//go:build linux && !udapl_portable

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

func TestRoCETrialsRun(t *testing.T) {
	rows := roceRows()
	for _, trial := range []*trial{rows[0].ours[0], rows[0].peers[0], rows[1].peers[0], rows[3].ours[0]} {
		sample, err := trial.runOnce(t.Context(), options{duration: time.Millisecond}, "")
		require.NoError(t, err, trial.label)
		assert.Positive(t, sample[workload.Operations], trial.label)
	}
}
