//go:build unix

package pages

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/dat"
)

func mapPages(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes: %w", dat.ErrInsufficientResources, size, err)
	}
	return memory, nil
}

// unmapPages can fail only for a slice that mapPages did not return.
func unmapPages(memory []byte) { _ = unix.Munmap(memory) }
