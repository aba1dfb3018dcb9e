package device

// Embedded is a [Device] that runs in the process, and can suit programs that were
// written for hardware. Both methods come before the device's first use.
type Embedded interface {
	// UseRealAddresses makes each region's address that of its memory, for programs
	// that send their own pointers to the peer. By default it is random.
	UseRealAddresses()
	// ExpectMemoryPolling has peers' writes placed promptly for a program that spins
	// on its memory and makes no call.
	ExpectMemoryPolling()
}

// AcknowledgedQP is a [QP] whose sends and writes complete before the peer has them,
// and which can tell when it does.
type AcknowledgedQP interface {
	// Unacknowledged counts the bytes that have left the send queue, and that the peer's
	// machine lacks. That is not known on every system, nor once the connection has
	// gone. Any goroutine may call it.
	Unacknowledged() (bytes int, known bool)
}

// SharingQP is a [QP] that may reach its peer through shared memory.
type SharingQP interface {
	// SharedMemory reports whether its connection does. Any goroutine may call it.
	SharedMemory() bool
}
