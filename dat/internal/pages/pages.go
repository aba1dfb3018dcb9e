// Package pages gets memory from the system rather than from Go's heap, where a
// refusal would end the process and a release would wait for the collector.
package pages

// Map returns size bytes of zeros, which last until [Unmap]. Its error is
// dat.ErrInsufficientResources.
func Map(size int) ([]byte, error) { return mapPages(size) }

// Unmap gives back what [Map] returned. Nothing may use it afterwards.
func Unmap(memory []byte) { unmapPages(memory) }
