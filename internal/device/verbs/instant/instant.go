// Package instant builds a stand-in for libibverbs and librdmacm whose one
// device completes each request at once. A process that finds it through
// LD_LIBRARY_PATH runs the verbs device unchanged, with no RDMA in the kernel.
package instant

import (
	"bytes"
	"context"
	_ "embed" // for the source
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed testdata/instant.c
var source []byte

// Addr is an address for the device, which sends nothing, and takes any that no
// real RDMA device has.
const Addr = "198.51.100.77"

// ErrNoTools means that this machine cannot build the library.
var ErrNoTools = errors.New("needs Linux, gcc, libibverbs-dev and librdmacm-dev")

// Build puts libibverbs.so.1 and librdmacm.so.1 in folder. The flags go to gcc.
func Build(ctx context.Context, folder string, flags ...string) error {
	if err := Compile(ctx, []byte("#include <rdma/rdma_cma.h>\n"), "-fsyntax-only"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoTools, err)
	}
	const verbs = "libibverbs.so.1"
	output := []string{"-shared", "-fPIC", "-Wl,-soname," + verbs, "-o", filepath.Join(folder, verbs)}
	if err := Compile(ctx, source, append(output, flags...)...); err != nil {
		return err
	}
	return os.Symlink(verbs, filepath.Join(folder, "librdmacm.so.1"))
}

// Compile runs gcc on C text, with optimisation.
func Compile(ctx context.Context, text []byte, args ...string) error {
	gcc := exec.CommandContext(ctx, "gcc", append([]string{"-O2", "-Wall", "-xc", "-", "-xnone"}, args...)...)
	gcc.Stdin = bytes.NewReader(text)
	if out, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w: %s", err, out)
	}
	return nil
}
