//go:build linux && cgo

package verbs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFirstHeapIsToldFromTheOthersInEveryLayout(t *testing.T) {
	for name, layout := range map[string]struct{ first, end, other uint64 }{
		"fixed program":            {0x0151_02a0, 0x0153_1000, 0x7f3c_a400_0b70},
		"PIE":                      {0x557f_1e2a_72a0, 0x557f_1e2c_8000, 0x7f3c_a400_0b70},
		"PIE with unlimited stack": {0x557f_1e2a_72a0, 0x557f_1e2c_8000, 0x149b_6c00_0b70},
	} {
		assert.True(t, inFirstHeap(layout.first, layout.end), name)
		assert.False(t, inFirstHeap(layout.other, layout.end), name)
	}
}
