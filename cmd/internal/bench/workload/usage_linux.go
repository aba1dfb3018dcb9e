package workload

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func readUsage() (u usage, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return u, err
	}
	for name, value := range map[string]*int{"VmRSS:": &u.resident, "VmPTE:": &u.pageTables, "Threads:": &u.threads} {
		_, rest, _ := strings.Cut(string(status), name)
		if _, err := fmt.Sscan(rest, value); err != nil {
			return u, fmt.Errorf("reading %s in /proc/self/status: %w", name, err)
		}
	}
	u.resident <<= 10
	u.pageTables <<= 10
	var cpu unix.Timespec
	err = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &cpu)
	u.cpu = time.Duration(cpu.Nano())
	return u, err
}
