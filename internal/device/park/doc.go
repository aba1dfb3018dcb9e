// Package park has the two ways in which a device on Linux waits for a
// descriptor: in Go's netpoller, through a [Gate], and in the kernel, on the
// waiter's own [Thread].
package park
