package emul

import "sync"

// Readiness is why a [Source] is served. It may be stale, and then costs a system call in vain.
// A source that is polled is served with neither Readable nor Writable.
type Readiness uint8

// The reasons.
const (
	Readable Readiness = 1 << iota
	Writable
	// IfIdle asks the source to do nothing if its lock is taken.
	IfIdle
)

// Source is the part of a wire that serves one descriptor. Its lock guards its Watch.
type Source interface {
	sync.Locker
	// Serve takes the lock, does what it can without blocking, and reports whether
	// there was anything to do. It may still be called after its Watch has closed.
	Serve(Readiness) bool
}
