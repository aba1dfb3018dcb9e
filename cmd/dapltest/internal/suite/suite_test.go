package suite

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/internal/cli"
)

func TestEachOutcomeIsReported(t *testing.T) {
	returning := func(name string, err error) Case {
		return Case{Name: name, Run: func(context.Context) error { return err }}
	}
	skip := link.UnsupportedError("no atomics")
	var stdout, junit strings.Builder
	results, err := Run(t.Context(), cli.NewConsole("", &stdout, io.Discard), []Case{
		returning("a/fails", errors.New("<wrong>\x1b")),
		returning("a/passes", nil),
		returning("b/skips", errors.Join(skip, nil)),
		returning("b/leaks", errors.Join(skip, errors.New("a zone is left"))),
	})
	require.EqualError(t, err, "2 of 4 cases failed")
	assert.Regexp(t, `^FAIL  a/fails .*\nPASS  a/passes .*\nSKIP  b/skips .* no atomics\nFAIL  b/leaks .*\n1 passed, 2 failed, 1 skipped\n$`, stdout.String())

	require.NoError(t, results.WriteJUnit(&junit, "suite", System{}))
	assert.Contains(t, junit.String(), `tests="4" failures="2" errors="0" skipped="1"`)
	assert.Contains(t, junit.String(), `<skipped message="no atomics">`)
	assert.Contains(t, junit.String(), "<failure message=\"&lt;wrong&gt;\ufffd\">")
}
