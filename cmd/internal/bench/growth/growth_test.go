package growth

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func TestEachOperationRuns(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for _, operation := range Operations {
		_, err := operation.Time(ctx, 5)
		require.NoError(t, err, operation.Name)
	}
}
