package dat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/testenv"
)

func header(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("/usr/include/dat2", name))
	if err != nil {
		testenv.Missing(t, "DAT's headers, from Debian's libdapl-dev: %v", err)
	}
	return string(text)
}

func TestConstantsMatchTheHeaders(t *testing.T) {
	header(t, "udat.h")
	constants := dat.Constants()
	delete(constants, dat.ReadTarget.String())
	// DAT has these names for reasons, and gives the events no number.
	for n, event := range []dat.EventNumber{dat.AsyncLowWatermark, dat.AsyncHighWatermark} {
		delete(constants, event.String())
		constants[fmt.Sprintf("DAT_EXTENSION_EVENT + %d", n+1)] = uint32(event)
	}
	source := "#define DAT_EXTENSIONS 1\n#include <netinet/in.h>\n#include <dat2/udat.h>\n#include <dat2/dat_ib_extensions.h>\n"
	for name, value := range constants {
		source += fmt.Sprintf("_Static_assert(%s == %#x, %[1]q);\n", name, value)
	}
	file := filepath.Join(t.TempDir(), "constants.c")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	testenv.Run(t, testenv.Tool(t, "gcc"), "-fsyntax-only", file)
}

// The test of the manual checks that each Go form in the table exists.
func TestPortingTableHasEveryFunction(t *testing.T) {
	var declared []string
	for _, match := range regexp.MustCompile(`extern\s+DAT_RETURN\s+DAT_API\s+(dat_\w+)`).FindAllStringSubmatch(header(t, "udat.h")+header(t, "dat.h"), -1) {
		declared = append(declared, match[1])
	}
	page, err := os.ReadFile("../docs/porting.md")
	require.NoError(t, err)
	mayHaveNone := []string{
		"dat_get_handle_type", "dat_strerror", "dat_csp_create", "dat_csp_query", "dat_csp_free",
		"dat_ep_common_connect", "dat_ep_post_rdma_read_to_rmr",
	}
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(dat_\\w+)` \\| (.*?) \\|(.*)\\|\r?$").FindAllStringSubmatch(string(page), -1) {
		function, form, note := row[1], row[2], strings.TrimSpace(row[3])
		listed = append(listed, function)
		if form == "none" {
			assert.True(t, slices.Contains(mayHaveNone, function), "%s needs a Go form", function)
			assert.NotEmpty(t, note, "%s needs a reason", function)
		} else {
			assert.Regexp(t, "^`(dat|ia|ep|evd)\\.", form)
		}
	}
	require.NotEmpty(t, declared)
	assert.ElementsMatch(t, declared, listed)
}
