package layers

import (
	"fmt"
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers go from the bottom up. A folder belongs to the longest entry that it lies
// under. An entry that ends in a slash covers what is inside that folder only.
var layers = [][]string{
	{"internal/handle", "internal/env", "internal/textfile", "internal/testenv"},
	{"internal/device"},
	{"internal/device/"},
	{"dat"},
	{"internal"},
	{"evd"},
	{"ep", "provider"},
	{"ia"},
	{"dat/"},
	{"cmd", "examples"},
	{"test"},
}

// layerOf returns -1 for a folder that has no layer.
func layerOf(folder string) int {
	layer, longest := -1, 0
	for i, entries := range layers {
		for _, entry := range entries {
			inside := strings.HasSuffix(entry, "/") && strings.HasPrefix(folder, entry)
			if (inside || under(folder, entry)) && len(entry) > longest {
				layer, longest = i, len(entry)
			}
		}
	}
	return layer
}

// rule returns what is wrong with a file.
type rule func(file) []string

func importsGoDown(f file) (faults []string) {
	own := layerOf(f.folder())
	if own < 0 {
		return []string{"its folder has no layer: add it to the table of layers"}
	}
	// An example of a public package is a user's program, which starts from ia.
	if strings.HasSuffix(f.Name.Name, "_test") && !under(f.folder(), "internal") {
		return nil
	}
	for _, imported := range f.ownImports() {
		if layerOf(imported) > own {
			faults = append(faults, "it imports "+imported+", which lies above it")
		}
	}
	return faults
}

func endpointsAndProvidersMeetThroughSPI(f file) (faults []string) {
	for _, imported := range f.ownImports() {
		crosses := under(f.folder(), "ep") && under(imported, "provider") || under(f.folder(), "provider") && under(imported, "ep", "evd")
		if f.shipped() && crosses {
			faults = append(faults, "it imports "+imported+", which it may meet only through internal/spi")
		}
	}
	return faults
}

func servicesUseThePublicAPI(f file) (faults []string) {
	for _, imported := range f.ownImports() {
		if f.shipped() && layerOf(f.folder()) == layerOf("dat/datnet") && under(imported, "internal") {
			faults = append(faults, "it imports "+imported+", which is not the public API")
		}
	}
	return faults
}

// spiHasInterfacesAlone allows the plain types that those take and return.
func spiHasInterfacesAlone(f file) (faults []string) {
	if !f.shipped() || !under(f.folder(), "internal/spi") {
		return nil
	}
	for _, declaration := range f.Decls {
		general, isGeneral := declaration.(*ast.GenDecl)
		if !isGeneral || general.Tok == token.VAR {
			faults = append(faults, "it has a function or a variable, which belongs in a package named for its job")
		}
	}
	return faults
}

func unsafeIsConfined(f file) (faults []string) {
	if !f.shipped() || under(f.folder(), "internal/device", "cmd/libdapl") {
		return nil
	}
	for _, imported := range f.imports() {
		if imported == "unsafe" || imported == "C" {
			faults = append(faults, "it imports "+imported+", which only devices and the C provider may")
		}
	}
	return faults
}

func librariesImportOnlyGo(f file) (faults []string) {
	if !f.shipped() || under(f.folder(), "cmd", "examples") {
		return nil
	}
	for _, imported := range f.imports() {
		host, _, _ := strings.Cut(imported, "/")
		standard := !strings.Contains(host, ".")
		if !standard && !strings.HasPrefix(imported, module) && !strings.HasPrefix(imported, "golang.org/x/") {
			faults = append(faults, "it imports "+imported+", which every user of the library would need")
		}
	}
	return faults
}

var (
	drivers = regexp.MustCompile(`^(rxe|siw|mlx|irdma|bnxt|cxgb|qedr|erdma|mana|efa|hns|ionic|hfi)$`)
	// vendors are the PCI and IEEE numbers that those drivers report.
	vendors = []uint64{0x626d74, 0x02c9, 0x15b3, 0x8086, 0x14e4, 0x1425, 0x1077, 0x1ded, 0x1414, 0x1d0f, 0x19e5, 0x1dd8, 0x1175}
	word    = regexp.MustCompile(`0[xX][[:xdigit:]]+|[A-Z]?[a-z]+|[A-Z]+`)
)

// onlyVerbsNamesDrivers reads identifiers and literals. A comment may give an example.
func onlyVerbsNamesDrivers(f file) (faults []string) {
	if !f.shipped() || under(f.folder(), "internal/device/verbs") {
		return nil
	}
	ast.Inspect(f.File, func(node ast.Node) bool {
		var text string
		switch node := node.(type) {
		case *ast.Ident:
			text = node.Name
		case *ast.BasicLit:
			text = node.Value
		}
		for _, w := range word.FindAllString(text, -1) {
			number, _ := strconv.ParseUint(w, 0, 64) // zero for a word of letters
			if drivers.MatchString(strings.ToLower(w)) || slices.Contains(vendors, number) {
				faults = append(faults, fmt.Sprintf("it names a driver or a vendor, in %s", text))
			}
		}
		return true
	})
	return faults
}

// rules has each rule with a file that breaks it.
var rules = map[string]struct {
	check      rule
	path, text string
}{
	"imports go down":          {importsGoDown, "internal/device/soft/a_test.go", `package soft_test; import "` + module + `ia"`},
	"ep and providers":         {endpointsAndProvidersMeetThroughSPI, "ep/a.go", `package ep; import "` + module + `provider/openibcma"`},
	"services":                 {servicesUseThePublicAPI, "dat/datnet/a.go", `package datnet; import "` + module + `internal/spi"`},
	"spi":                      {spiHasInterfacesAlone, "internal/spi/a.go", `package spi; func F() {}`},
	"unsafe":                   {unsafeIsConfined, "ep/a.go", `package ep; import "unsafe"`},
	"libraries' imports":       {librariesImportOnlyGo, "ia/a.go", `package ia; import "example.com/x"`},
	"only verbs names drivers": {onlyVerbsNamesDrivers, "cmd/dtest/a.go", `package main; var isSIW = vendor == "0x626d74"`},
}

func TestLayers(t *testing.T) {
	files := readModule(t)
	for name, r := range rules {
		t.Run(name, func(t *testing.T) {
			require.NotEmpty(t, r.check(parse(t, r.path, r.text)), "the rule must be able to fail")
			for _, f := range files {
				assert.Empty(t, r.check(f), f.path)
			}
		})
	}
}
