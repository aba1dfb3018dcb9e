package ia_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

func useEntryForSoft(t *testing.T) (name string) {
	file := filepath.Join(t.TempDir(), "dat.conf")
	line := `laptop u2.0 threadsafe default libdaplgo.so.2 dapl.2.0 "soft:127.0.0.1" ""`
	require.NoError(t, os.WriteFile(file, []byte(line), 0o600))
	t.Setenv("DAT_OVERRIDE", file)
	return "laptop"
}

func TestAnEntryForTheCProviderOpensByItsName(t *testing.T) {
	adapter, err := ia.Open(useEntryForSoft(t), ia.Config{})
	require.NoError(t, err)
	defer adapter.Close()
	assert.Equal(t, "laptop", adapter.Name())
	assert.Equal(t, "soft", adapter.Attributes().Device)
}

func TestOpenCallsALackOfDescriptorsALackOfResources(t *testing.T) {
	names := []string{useEntryForSoft(t), "soft:127.0.0.1", "roce:127.0.0.1", "lo"}
	// Go's own poller takes its descriptors at first use, and cannot do without them.
	first, err := ia.Open("soft:127.0.0.1", ia.Config{})
	require.NoError(t, err)
	require.NoError(t, first.Close())

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	t.Cleanup(func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) })
	for _, name := range names {
		_, err := ia.Open(name, ia.Config{})
		require.ErrorIs(t, err, dat.ErrInsufficientResources, name)
		require.ErrorIs(t, err, syscall.EMFILE, name)
	}
}
