//go:build unix

package cli

import "golang.org/x/sys/unix"

// checkMemory maps size bytes as Go's heap would, and gives them back untouched.
func checkMemory(size int) error {
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	return unix.Munmap(mapping)
}
