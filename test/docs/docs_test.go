// Package docs tests the manual: its links, the names that it uses, and its programs
// and commands.
package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

// pages returns the text of each page, by its path from the root.
func pages(t *testing.T) map[string]string {
	texts := make(map[string]string)
	for _, pattern := range []string{"README.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			name, err := filepath.Rel(root, path)
			require.NoError(t, err)
			texts[filepath.ToSlash(name)] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
	}
	require.Contains(t, texts, "README.md")
	return texts
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	for page, text := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):# ]+)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(root, filepath.Dir(page), link[1]))
			require.NoError(t, err, "in %s", page)
		}
		if strings.HasPrefix(page, "docs/") {
			assert.Contains(t, all["README.md"], "("+page+")", "the README lists every page")
		}
	}
}

func TestGoNamesExist(t *testing.T) {
	known := make(map[string]bool)
	for _, dir := range []string{"dat", "dat/datnet", "ia", "ep", "evd", "provider/openibcma"} {
		addNames(t, filepath.Join(root, dir), known)
	}
	mention := regexp.MustCompile(`\b(?:dat|datnet|ia|ep|evd|openibcma)(?:\.[A-Z]\w*){1,2}`)
	for page, text := range pages(t) {
		for _, quoted := range regexp.MustCompile("`[^`\n]+`").FindAllString(text, -1) {
			for _, name := range mention.FindAllString(quoted, -1) {
				assert.True(t, known[name], "%s names %s, which does not exist", page, name)
			}
		}
	}
}

// addNames adds "pkg.Name" and "pkg.Type.Member" for the package in dir.
func addNames(t *testing.T, dir string, known map[string]bool) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		add := func(parts ...string) { known[file.Name.Name+"."+strings.Join(parts, ".")] = true }
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				add(append(receiver(node), node.Name.Name)...)
			case *ast.ValueSpec:
				for _, name := range node.Names {
					add(name.Name)
				}
			case *ast.TypeSpec:
				add(node.Name.Name)
				for _, member := range members(node.Type) {
					for _, name := range member.Names {
						add(node.Name.Name, name.Name)
					}
				}
			default:
				return true
			}
			return false
		})
	}
}

func receiver(f *ast.FuncDecl) []string {
	if f.Recv == nil {
		return nil
	}
	expr := f.Recv.List[0].Type
	if star, ok := expr.(*ast.StarExpr); ok {
		expr = star.X
	}
	if name, ok := expr.(*ast.Ident); ok {
		return []string{name.Name}
	}
	return []string{"generic"}
}

func members(expr ast.Expr) []*ast.Field {
	switch expr := expr.(type) {
	case *ast.StructType:
		return expr.Fields.List
	case *ast.InterfaceType:
		return expr.Methods.List
	}
	return nil
}
