package shm

import (
	"time"
	"unsafe"

	"github.com/udapl/udapl/internal/device/emul"
)

const (
	// longCopy is the least that is worth timing.
	longCopy = 8 << 10
	// One long copy in so many goes the slower way, in case that has changed.
	retryEvery = 128
)

// A copier stores into a ring, through the cache or past it. The first is twice as fast
// between cores that share a cache, and the second seven times between those that do not.
// The system moves processes about, and a virtual machine hides where, so it times both.
type copier struct {
	cached, uncached cost
	copies           uint
}

// cost is the recent time for a MiB, or zero at first.
type cost time.Duration

// note believes good news at once, since a copy that is interrupted only ever looks slow.
func (c *cost) note(took time.Duration, bytes int) {
	latest := cost(took<<20) / cost(bytes)
	if *c != 0 {
		latest = min(latest, *c+*c/8)
	}
	*c = latest
}

// copy is [emul.Copy].
func (c *copier) copy(dst, src []byte) (ok bool) {
	n := min(len(dst), len(src))
	if n < longCopy || !canBypassCache {
		return emul.Copy(dst, src)
	}
	start := emul.Now()
	if c.bypassNext() {
		ok = copyUncached(dst[:n], src)
		c.uncached.note(emul.Now()-start, n)
	} else {
		ok = emul.Copy(dst, src)
		c.cached.note(emul.Now()-start, n)
	}
	return ok
}

func (c *copier) bypassNext() bool {
	c.copies++
	// The cached way looks worse than it is, until a lap has brought the ring into the cache.
	return (2*c.uncached < c.cached) != (c.copies%retryEvery == 0)
}

// copyUncached fills dst, which is longer than two cache lines.
func copyUncached(dst, src []byte) bool {
	start := int(-uintptr(unsafe.Pointer(&dst[0])) % cacheLine)
	end := start + (len(dst)-start)&^(cacheLine-1)
	return emul.Copy(dst[:start], src) &&
		emul.Guard(func() { storeLines(dst[start:end], src[start:end]) }) &&
		emul.Copy(dst[end:], src[end:])
}
