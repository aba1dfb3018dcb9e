//go:build !unix

package pages

// Without mmap, the heap has to do.

func mapPages(size int) ([]byte, error) { return make([]byte, size), nil }

func unmapPages([]byte) {}
