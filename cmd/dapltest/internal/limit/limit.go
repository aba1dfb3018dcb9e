// Package limit is dapltest -T L, which makes objects of each kind until the
// adapter refuses or a bound is reached.
package limit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

// Bounds end the test of a kind that the adapter does not end. The opener's
// timeout is one too.
type Bounds struct {
	// Width is how many adapters the objects are spread over.
	Width   int
	Maximum int
	Memory  int
}

// Stop says what ended the test of a kind.
type Stop string

// The stops.
const (
	AtLimit   Stop = "limit"
	AtMaximum Stop = "maximum"
	AtMemory  Stop = "memory"
	AtTimeout Stop = "timeout"
)

// Result is how far the test of a kind got.
type Result struct {
	Name string `json:"name"`
	// Count is of objects, except that for limit_size_lmr it is of bytes.
	Count int  `json:"count"`
	Stop  Stop `json:"stop"`
	// Refusal is the adapter's error, with [AtLimit].
	Refusal string `json:"refusal,omitempty"`
}

func (r Result) cause() string {
	return map[Stop]string{
		AtLimit: "refused: " + r.Refusal, AtMaximum: "stopped by -m",
		AtMemory: "stopped by --max-memory", AtTimeout: "stopped by --timeout",
	}[r.Stop]
}

// Check says so if one of names is not a limit.
func Check(names []string) error {
	var known []string
	for _, k := range kinds {
		known = append(known, k.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return cli.Usagef("there is no limit %q: try %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// Run tests the named kinds, or all if there are no names.
func Run(ctx context.Context, console *cli.Console, opener link.Opener, bounds Bounds, names []string) ([]Result, error) {
	var results []Result
	for _, k := range kinds {
		if len(names) > 0 && !slices.Contains(names, k.name) {
			continue
		}
		debug.FreeOSMemory() // what the last kind left would otherwise add to this one's
		t := &trial{ctx: ctx, opener: opener, Bounds: bounds, Result: Result{Name: k.name}, deadline: time.Now().Add(opener.Timeout)}
		if err := errors.Join(k.run(t), t.release()); err != nil {
			return results, fmt.Errorf("%s: %w", k.name, err)
		}
		console.Printf("%-14s  %s: %d (%s)", k.name, k.label, t.Count, t.cause())
		results = append(results, t.Result)
	}
	return results, nil
}

// trial is the test of one kind.
type trial struct {
	ctx    context.Context
	opener link.Opener
	Bounds
	Result
	deadline time.Time
	made     []io.Closer
}

// keep has the trial free an object, if its constructor succeeded.
func (t *trial) keep(object io.Closer, err error) error {
	if err == nil {
		t.made = append(t.made, object)
	}
	return err
}

// release frees each object singly. An adapter closes gracefully, so that fails
// if anything is left.
func (t *trial) release() (err error) {
	for _, object := range slices.Backward(t.made) {
		adapter, isAdapter := object.(*link.Adapter)
		if !isAdapter {
			err = cmp.Or(err, object.Close())
			continue
		}
		if left := adapter.CloseGraceful(); left != nil {
			err = errors.Join(err, left, adapter.Close())
		}
	}
	return err
}

// repeat calls add, and counts, until that is refused or a bound is reached.
func (t *trial) repeat(add func() error) error {
	runtime.GC()
	before := memoryInUse()
	for t.Stop == "" {
		switch {
		case t.ctx.Err() != nil:
			return t.ctx.Err()
		case t.Count == t.Maximum:
			t.Stop = AtMaximum
		case time.Now().After(t.deadline):
			t.Stop = AtTimeout
		case memoryInUse()-before >= int64(t.Memory):
			t.Stop = AtMemory
		default:
			if err := add(); err != nil {
				return t.refused(err)
			}
			t.Count++
		}
	}
	return nil
}

// refused records err if it marks a limit, and otherwise returns it.
func (t *trial) refused(err error) error {
	exhausted := slices.ContainsFunc(
		[]error{dat.ErrInsufficientResources, dat.ErrQualifierUnavailable, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC},
		func(kind error) bool { return errors.Is(err, kind) })
	if !exhausted || t.Count == 0 {
		return fmt.Errorf("after %d: %w", t.Count, err)
	}
	t.Stop, t.Refusal = AtLimit, err.Error()
	return nil
}

// memoryInUse counts Go's heap and stacks.
func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
