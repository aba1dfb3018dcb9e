//go:build linux && cgo

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func source(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return regexp.MustCompile(`(?s)/\*.*?\*/`).ReplaceAllString(string(text), "")
}

func groups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func tableEntries(t *testing.T) []string {
	return groups(`(?m)^(?:ENTRY|IN_C|UNIMPLEMENTED)\((\w+)`, source(t, "../table.h"))
}

// declared returns a C expression for each size, offset and constant in our headers.
func declared(t *testing.T) (expressions []string) {
	header := source(t, "../abi.h")
	for _, name := range groups(`(?m)^(?:typedef \w+|}) (\w+);`, header) {
		expressions = append(expressions, "sizeof("+name+")", "_Alignof("+name+")")
	}
	field := func(structure, name string) {
		expressions = append(expressions, fmt.Sprintf("offsetof(%s, %s)", structure, name), fmt.Sprintf("sizeof(((%s *)0)->%s)", structure, name))
	}
	for _, structure := range regexp.MustCompile(`typedef struct {([^}]*)} (\w+);`).FindAllStringSubmatch(header, -1) {
		for _, name := range groups(`(\w+)(?:\[\w+\])*[,;]`, structure[1]) {
			// Ours stands for a union of which DAT names only the members.
			if name == "remote_ah" {
				expressions = append(expressions, fmt.Sprintf("offsetof(%s, %s)", structure[2], name))
			} else {
				field(structure[2], name)
			}
		}
	}
	for _, list := range groups(`enum {([^}]*)}`, header) {
		expressions = append(expressions, groups(`\b(D[A-Z0-9_]+)`, list)...)
	}
	expressions = append(expressions, groups(`#define (DAT_\w+) `, header)...)

	expressions = append(expressions, "sizeof(DAT_PROVIDER)")
	field("DAT_PROVIDER", "device_name")
	for _, entry := range tableEntries(t) {
		field("DAT_PROVIDER", entry+"_func")
	}
	return expressions
}

// evaluate prints each expression's value under some headers.
func evaluate(t *testing.T, includes string, expressions []string) []string {
	program := includes + "#include <stddef.h>\n#include <stdio.h>\nint main(void) {\n"
	for _, expression := range expressions {
		program += fmt.Sprintf("printf(\"%%s = %%lld\\n\", %q, (long long)(%s));\n", expression, expression)
	}
	path := filepath.Join(t.TempDir(), "values")
	require.NoError(t, os.WriteFile(path+".c", []byte(program+"}\n"), 0o600))
	testenv.Run(t, "gcc", "-I..", "-o", path, path+".c")
	return strings.Split(testenv.Run(t, path), "\n")
}

func TestDeclarationsMatchTheSystemsHeaders(t *testing.T) {
	hostOnly(t)
	needHeaders(t)
	t.Parallel()
	expressions := declared(t)
	require.Greater(t, len(expressions), 800, "the patterns have lost track of abi.h")
	const theirs = "#include <netinet/in.h>\n#include <dat2/udat.h>\n#include <dat2/dat_registry.h>\n#include <dat2/dat_ib_extensions.h>\n"
	assert.Equal(t, evaluate(t, theirs, expressions), evaluate(t, "#include \"provider.h\"\n", expressions))
}

// The check program is built with the system's headers, so its calls test each entry's
// parameters too.
func TestCheckProgramCallsEveryEntry(t *testing.T) {
	paths, err := filepath.Glob("testdata/check/*.c")
	require.NoError(t, err)
	var program string
	for _, path := range paths {
		program += source(t, path)
	}
	for _, entry := range tableEntries(t) {
		name := strings.Replace(entry, "handle_extendedop", "extension_op", 1)
		called := strings.Contains(program, "dat_"+name+"(") || strings.Contains(program, "THROUGH_TABLE("+name+",")
		assert.True(t, called, "nothing calls %s", entry)
	}
}
