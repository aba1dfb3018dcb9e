package emul

import (
	"fmt"
	"runtime/debug"
	"syscall"
)

// ErrPageFault is the failure to touch registered memory. Nothing pins it, so a page may
// be unmapped, read-only, or past the end of its file.
var ErrPageFault = fmt.Errorf("a page of registered memory is unmapped, read-only or past the end of its file: %w",
	syscall.EFAULT)

// Span is registered memory that stays registered until Release. It is held for one
// copy or one system call that does not block.
//
// Any page of it may fault. So only its methods, [Copy], code under [Guard] and system
// calls may touch Bytes.
type Span struct {
	Bytes    []byte
	grant    *grant
	oneSided bool
}

// Release ends the hold.
func (s Span) Release() { s.grant.release() }

// CopyIn fills the span from src, which is at least as long, and releases it. It
// reports whether every page could be written.
func (s Span) CopyIn(src []byte) bool {
	ok := guardedCopy(s.Bytes, src, s.oneSided)
	s.grant.release()
	return ok
}

// CopyOut copies the span to dst, which is at least as long, and releases it. It
// reports whether every page could be read.
func (s Span) CopyOut(dst []byte) bool {
	ok := guardedCopy(dst, s.Bytes, s.oneSided)
	s.grant.release()
	return ok
}

// Copy is the built-in copy for slices that may be a [Span]'s. It reports whether no
// page faulted. The race detector does not see it.
func Copy(dst, src []byte) bool { return guardedCopy(dst, src, true) }

// guardedCopy does a one-sided copy as an adapter would: unseen by the race detector,
// and with the last bytes landing last, since programs spin on those.
func guardedCopy(dst, src []byte, oneSided bool) (ok bool) {
	const lastBytes, inOrder = 8, 64 // Go's copy may store longer runs in any order.
	defer endGuard(debug.SetPanicOnFault(true))
	switch n := min(len(dst), len(src)); {
	case !oneSided:
		copy(dst, src)
	case n <= inOrder:
		copyUnseen(dst, src)
	default:
		copyUnseen(dst[:n-lastBytes], src)
		copyUnseen(dst[n-lastBytes:n], src[n-lastBytes:])
	}
	return true
}

// Guard calls touch, and reports whether it finished without a page fault.
func Guard(touch func()) (ok bool) {
	defer endGuard(debug.SetPanicOnFault(true))
	touch()
	return true
}

// endGuard is deferred. It recovers from a page fault, and from nothing else.
func endGuard(before bool) {
	debug.SetPanicOnFault(before)
	cause := recover()
	if cause == nil {
		return
	}
	if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
		panic(cause)
	}
}
