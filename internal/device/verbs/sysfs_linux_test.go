package verbs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNUMANodeIsReadFromSysfs(t *testing.T) {
	folder := t.TempDir()
	_, known := numaNode(folder)
	assert.False(t, known, "a software device has no such file")

	require.NoError(t, os.Mkdir(filepath.Join(folder, "device"), 0o700))
	for text, want := range map[string]struct {
		node  int
		known bool
	}{"0\n": {0, true}, "3\n": {3, true}, "-1\n": {}} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "device/numa_node"), []byte(text), 0o600))
		node, known := numaNode(folder)
		assert.Equal(t, want.node, node, "%q", text)
		assert.Equal(t, want.known, known, "%q", text)
	}
}
