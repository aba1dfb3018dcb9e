//go:build linux && cgo

package postcost

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device/verbs/instant"
	"github.com/udapl/udapl/internal/testenv"
)

func TestPostsFromCAllocateNothing(t *testing.T) {
	if _, err := os.Stat("/usr/include/dat2/udat.h"); err != nil {
		testenv.Missing(t, "DAT's headers are not installed (libdapl-dev)")
	}
	programs, err := Build(t.Context(), t.TempDir())
	if errors.Is(err, instant.ErrNoTools) {
		testenv.Missing(t, "%v", err)
	}
	require.NoError(t, err)
	require.NoError(t, programs.AddProvider(t.Context()))
	nanoseconds, bytes, err := programs.ProviderRound(t.Context())
	require.NoError(t, err)
	assert.Positive(t, nanoseconds)
	assert.Less(t, bytes, 4.0)
}
