//go:build linux && !udapl_portable

package iwarp

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func TestQuerySaysWhichTransportAConnectionUses(t *testing.T) {
	for _, listener := range []testenv.Adapter{testenv.SharedMemory, testenv.Soft} {
		a, b := connect(t, testenv.SharedMemory, listener)
		for _, p := range []*program{a, b} {
			param, err := p.endpoint.Query()
			require.NoError(t, err)
			assert.Equal(t, listener == testenv.SharedMemory, param.SharedMemory)
		}
	}
}
