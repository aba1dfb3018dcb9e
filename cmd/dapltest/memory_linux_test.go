//go:build !race

package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func peakMiB(t *testing.T, s goServer) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	require.NoError(t, err)
	kibibytes, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	require.NoError(t, err)
	return kibibytes >> 10
}

func TestMaxMemoryBoundsWhatTheServerHolds(t *testing.T) {
	onHost(t)
	s := startServer(t, testenv.Soft, "--max-memory", "64M")
	pass(t, "-T T -i 1"+s.client+pingPong)
	idle := peakMiB(t, s)
	for _, test := range []string{
		"-T P -i 1" + s.client + "RW 52000000",
		"-T P -i 1" + s.client + "RW 54000000",
		"-T T -i 2 -V -w 100" + s.client + "client SR 150000 server SR 150000",
		"-T P -i 1" + s.client + "RW 56000000",
	} {
		pass(t, test)
		assert.LessOrEqual(t, peakMiB(t, s)-idle, 64, test)
	}
}
