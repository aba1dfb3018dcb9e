// Package postcost measures what a post and its completion cost on the host,
// through the public API and the real cgo path, beside a C loop. Both run on a
// verbs library that completes at once, so only their own cost is left.
package postcost

import (
	"bytes"
	"context"
	_ "embed" // for the C loop
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/udapl/udapl/internal/device/verbs/instant"
)

//go:embed testdata/loop.c
var cLoop []byte

const (
	goLoop = "github.com/udapl/udapl/cmd/internal/bench/postcost/goloop"

	// MaxBatch is the largest batch that a round takes.
	MaxBatch = 64

	// A round is the median of many short laps, which sheds the ones that were
	// interrupted.
	laps        = 41
	postsPerLap = 1 << 14
)

// Programs is the library and the two loops.
type Programs struct{ folder string }

// Build compiles the programs into folder, which the caller removes. It runs gcc,
// and go, for which the working directory must be in this module. Without gcc or
// rdma-core's headers, the error wraps [instant.ErrNoTools].
func Build(ctx context.Context, folder string) (*Programs, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	p := &Programs{folder}
	if err := instant.Build(ctx, folder); err != nil {
		return nil, err
	}
	if err := instant.Compile(ctx, cLoop, p.path("libibverbs.so.1"), "-o", p.path("cloop")); err != nil {
		return nil, err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", p.path("goloop"), goLoop)
	build.Env = append(os.Environ(), "CGO_ENABLED=1")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("go build: %w: %s", err, out)
	}
	entry := fmt.Sprintf("instant u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"%s 0\" \"\"\n", instant.Addr)
	return p, os.WriteFile(p.path("dat.conf"), []byte(entry), 0o600)
}

func (p *Programs) path(name string) string { return filepath.Join(p.folder, name) }

// Result is the cost of one post and its completion.
type Result struct {
	Go, C         float64 // nanoseconds
	GoAllocations float64
}

// Round runs each loop once, for a fraction of a second, with batch requests to a
// post. A batch of one uses the API's single forms.
func (p *Programs) Round(ctx context.Context, batch int) (result Result, err error) {
	if batch < 1 || batch > MaxBatch {
		return result, fmt.Errorf("a batch of %d; use 1 to %d", batch, MaxBatch)
	}
	if result.C, _, err = p.run(ctx, "cloop", batch); err != nil {
		return result, err
	}
	result.Go, result.GoAllocations, err = p.run(ctx, "goloop", batch)
	return result, err
}

func (p *Programs) run(ctx context.Context, name string, batch int, variables ...string) (nanoseconds, allocations float64, err error) {
	batches := postsPerLap / batch
	loop := exec.CommandContext(ctx, p.path(name), strconv.Itoa(batch), strconv.Itoa(laps), strconv.Itoa(batches))
	loop.Env = append(os.Environ(), "LD_LIBRARY_PATH="+p.folder, "DAT_OVERRIDE="+p.path("dat.conf"))
	loop.Env = append(loop.Env, variables...)
	var out, complaints bytes.Buffer
	loop.Stdout, loop.Stderr = &out, &complaints
	if err := loop.Run(); err != nil {
		return 0, 0, fmt.Errorf("%s: %w: %s", name, err, &complaints)
	}
	times, counts := make([]float64, laps), make([]float64, laps)
	for i := range laps {
		if _, err := fmt.Fscanln(&out, &times[i], &counts[i]); err != nil {
			return 0, 0, fmt.Errorf("%s, lap %d: %w", name, i+1, err)
		}
	}
	slices.Sort(times)
	slices.Sort(counts)
	posts := float64(batches * batch)
	return times[laps/2] / posts, counts[laps/2] / posts, nil
}
