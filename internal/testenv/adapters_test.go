package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoChildGetsItsParentsAddress(t *testing.T) {
	for range 1000 {
		require.NotEqual(t, EmbeddedRoCE.Addr, EmbeddedRoCE.ForChild().Addr)
	}
}
