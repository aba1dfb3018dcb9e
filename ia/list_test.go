package ia_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

func TestListExplainsEntriesAndBadLines(t *testing.T) {
	file := filepath.Join(t.TempDir(), "dat.conf")
	require.NoError(t, os.WriteFile(file, []byte(`broken u2.0
absent u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "absent7 0" ""
`), 0o600))
	t.Setenv("DAT_OVERRIDE", file)

	listing, err := ia.List()
	require.NoError(t, err)
	assert.Equal(t, "absent", listing.Adapters[0].Name)
	require.ErrorContains(t, listing.Adapters[0].Err, "absent7")
	assert.Equal(t, ia.Entry{Name: "soft", Device: "soft"}, listing.Adapters[len(listing.Adapters)-1])
	require.Len(t, listing.Malformed, 1)
	assert.Contains(t, listing.Malformed[0].String(), file+":1: the line ends before field 3")
}

func TestListGoesOnWithoutItsFile(t *testing.T) {
	t.Setenv("DAT_OVERRIDE", filepath.Join(t.TempDir(), "missing"))
	listing, err := ia.List()
	require.ErrorIs(t, err, dat.ErrInternal)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Contains(t, listing.Adapters, ia.Entry{Name: "soft", Device: "soft"})
}
