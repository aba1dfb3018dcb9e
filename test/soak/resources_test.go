//go:build linux

package soak

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"

	"github.com/udapl/udapl/internal/testenv"
)

// resources is what the process holds, as the runtime and the kernel see it.
type resources struct {
	descriptors, goroutines int
	// sharedMappings holds a kernel device's queues, and memory shared with peers.
	sharedMappings int
	pinnedKiB      int
}

var (
	sharedMapping = regexp.MustCompile(`(?m)^\S+ ...s `)
	pinnedLine    = regexp.MustCompile(`VmPin:\s*(\d+)`)
)

func countResources() resources {
	descriptors := must(os.ReadDir("/proc/self/fd"))
	mappings := must(os.ReadFile("/proc/self/maps"))
	status := must(os.ReadFile("/proc/self/status"))
	r := resources{
		descriptors: len(descriptors), goroutines: runtime.NumGoroutine(),
		sharedMappings: len(sharedMapping.FindAll(mappings, -1)),
	}
	if pinned := pinnedLine.FindSubmatch(status); pinned != nil {
		r.pinnedKiB = must(strconv.Atoi(string(pinned[1])))
	}
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// withAllowance allows n more of each thing that an open adapter may keep.
func (r resources) withAllowance(n int) resources {
	return resources{r.descriptors + n, r.goroutines + n, r.sharedMappings + n, r.pinnedKiB + n*os.Getpagesize()/1024}
}

func (r resources) within(limit resources) bool {
	return r.descriptors <= limit.descriptors && r.goroutines <= limit.goroutines &&
		r.sharedMappings <= limit.sharedMappings && r.pinnedKiB <= limit.pinnedKiB
}

// awaitResources polls, because no event says that a goroutine or a socket has gone.
func awaitResources(when string, limit resources) error {
	deadline := time.Now().Add(testenv.Patience)
	for !countResources().within(limit) {
		if time.Now().After(deadline) {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder takes everything
			return fmt.Errorf("%s, the process holds %+v, which is more than %+v\n%s", when, countResources(), limit, &stacks)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}
