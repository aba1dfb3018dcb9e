package emul

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"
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
	origin origin
	Bytes  []byte
	grant  *grant
}

// Release ends the hold.
func (s Span) Release() { s.grant.release() }

// CopyIn fills the span from src, which is at least as long, and releases it. It
// reports whether every page could be written.
func (s Span) CopyIn(src []byte) (ok bool) {
	if s.grant.region.polled {
		ok = Guard(func() { copyInOrder(s.Bytes, src) })
	} else {
		ok = guardedCopy(s.Bytes, src, s.origin)
	}
	s.grant.release()
	return ok
}

// copyInOrder stores the end of dst last and only once, for a program that spins on it and
// then resets it. The built-in copy may store in any order, and some bytes twice.
func copyInOrder(dst, src []byte) {
	const word = 8
	if body := len(dst) - word; body >= 0 {
		copyUnseen(dst[:body], src)
		storeBarrier()
		copyUnseen(dst[body:], src[body:])
		return
	}
	for i := range dst {
		storeByte(&dst[i], src[i])
		storeBarrier()
	}
}

//go:norace
func storeByte(to *byte, value byte) { *to = value }

// storeBarrier keeps the processor from passing earlier stores with later ones.
func storeBarrier() { new(atomic.Uint32).Add(1) }

// CopyOut copies the span to dst, which is at least as long, and releases it. It
// reports whether every page could be read.
func (s Span) CopyOut(dst []byte) bool {
	ok := guardedCopy(dst, s.Bytes, s.origin)
	s.grant.release()
	return ok
}

// Copy is the built-in copy for slices that may be a [Span]'s. It reports whether no
// page faulted. The race detector does not see it.
func Copy(dst, src []byte) bool { return guardedCopy(dst, src, fromPeer()) }

// guardedCopy hides a one-sided copy from the race detector, as an adapter's would be.
// It is Guard written out, which saves each small message two calls.
func guardedCopy(dst, src []byte, from origin) (ok bool) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		if !ok {
			expectFault(recover())
		}
	}()
	if from.isPeer() {
		copyUnseen(dst, src)
	} else {
		copy(dst, src)
	}
	return true
}

// Guard calls touch, and reports whether it finished without a page fault.
func Guard(touch func()) (ok bool) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		if !ok {
			expectFault(recover())
		}
	}()
	touch()
	return true
}

// expectFault panics again, unless a page fault was the cause.
func expectFault(cause any) {
	if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
		panic(cause)
	}
}
