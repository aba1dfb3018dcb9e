// Package park is how a device on Linux waits for a descriptor: in Go's netpoller,
// or for a short while in the kernel, on the waiter's own thread.
package park
