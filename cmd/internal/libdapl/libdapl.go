// Package libdapl builds the provider for C programs, and writes its lines of dat.conf.
package libdapl

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/udapl/udapl/internal/registry"
)

const source = "github.com/udapl/udapl/cmd/libdapl"

// Build compiles the library into folder, and returns its absolute path. It runs go,
// for which the working directory must be in this module or one that requires it.
func Build(ctx context.Context, folder string) (string, error) {
	if runtime.GOOS != "linux" {
		return "", fmt.Errorf("the provider for C programs needs Linux, and this is %s", runtime.GOOS)
	}
	library, err := filepath.Abs(filepath.Join(folder, registry.Library))
	if err != nil {
		return "", err
	}
	if strings.ContainsAny(library, "\"\\\n") {
		return "", fmt.Errorf("dat.conf cannot hold the path %q; choose a folder with no quote, backslash or line break in it", library)
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-buildmode=c-shared", "-o", library, source)
	build.Env = append(os.Environ(), "CGO_ENABLED=1")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build, which needs a C compiler: %w: %s", err, out)
	}
	// The header declares what only the provider's table should call.
	return library, os.Remove(strings.TrimSuffix(library, filepath.Ext(library)) + ".h")
}

// Entry returns the line of dat.conf by which name opens adapter through library.
// It says nonthreadsafe since libdat2 gives a program only an entry of its own kind,
// and DAT's headers make that the program's.
func Entry(name, library, adapter string) string {
	if strings.ContainsAny(library, " \t#") {
		library = `"` + library + `"`
	}
	return fmt.Sprintf("%s u2.0 nonthreadsafe default %s udapl.1.0 \"%s\" \"\"\n", name, library, adapter)
}
