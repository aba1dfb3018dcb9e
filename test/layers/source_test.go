// Package layers holds the source to the layers of docs/architecture.md.
package layers

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/udapl/udapl/"

// file is a Go file, whatever its build tags.
type file struct {
	*ast.File
	path string // from the module's root
}

func parse(t *testing.T, name, text string) file {
	syntax, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
	require.NoError(t, err)
	return file{syntax, name}
}

func readModule(t *testing.T) (files []file) {
	root := os.DirFS("../..")
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata" || entry.Name() == ".git":
			if entry.IsDir() {
				return fs.SkipDir
			}
		case strings.HasSuffix(name, ".go"):
			text, err := fs.ReadFile(root, name)
			files = append(files, parse(t, name, string(text)))
			return err
		}
		return nil
	})
	require.NoError(t, err)
	require.NotEmpty(t, files)
	return files
}

func (f file) folder() string { return path.Dir(f.path) }

func (f file) imports() (paths []string) {
	for _, spec := range f.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
		paths = append(paths, imported)
	}
	return paths
}

// ownImports returns the folders of this module that f imports.
func (f file) ownImports() (folders []string) {
	for _, imported := range f.imports() {
		if folder, own := strings.CutPrefix(imported, module); own {
			folders = append(folders, folder)
		}
	}
	return folders
}

// testSupport holds the packages that only tests and benchmarks use.
var testSupport = []string{"test", "internal/testenv", "internal/device/devicetest", "internal/device/scripted", "cmd/internal/bench"}

// shipped reports whether f is part of a library or a command that users get.
func (f file) shipped() bool {
	return !strings.HasSuffix(f.path, "_test.go") && !under(f.folder(), testSupport...)
}

// under reports whether folder is one of trees, or lies in one.
func under(folder string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(folder+"/", tree+"/") })
}
