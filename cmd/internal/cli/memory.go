package cli

import (
	"fmt"
	"sync"
)

const (
	// checkEvery is how many bytes Allocate hands out between two questions to the system.
	checkEvery = 16 << 20
	// headroom is for the rest of the program. Go grows its heap in steps of 64 MiB.
	headroom = 192 << 20
)

var allocations struct {
	sync.Mutex
	unchecked int
}

// Allocate is make([]byte, size), for a size that a user or a peer chose. Go cannot
// survive a refused allocation, so this first asks whether the system would refuse.
func Allocate(size int) ([]byte, error) {
	allocations.Lock()
	defer allocations.Unlock()
	if size >= checkEvery-allocations.unchecked {
		if err := checkMemory(size + headroom); err != nil {
			return nil, fmt.Errorf("no memory for a buffer of %d bytes: %w: make the test smaller, or raise the limit (ulimit -v or -d)", size, err)
		}
		allocations.unchecked = 0
	} else {
		allocations.unchecked += size
	}
	return make([]byte, size), nil
}
