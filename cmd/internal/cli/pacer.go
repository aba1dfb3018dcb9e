package cli

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	passesPerLook = 64
	// yieldEvery is under the 10 ms after which Go's monitor thread takes a
	// goroutine's processor, and then stays busy for a while.
	yieldEvery = 8 * time.Millisecond
)

// polling counts the goroutines that are between Begin and End.
var polling atomic.Int32

// Pacer tells a polling goroutine when to let others run. That wakes a thread if a
// processor is idle, so it is frequent only when none is.
type Pacer struct {
	passes     uint
	yieldAt    time.Time
	processors int32 // as of the last yield
}

// Begin precedes a polling loop.
func (*Pacer) Begin() { polling.Add(1) }

// End follows it.
func (*Pacer) End() { polling.Add(-1) }

// Relax follows each pass that found nothing.
func (p *Pacer) Relax() {
	p.passes++
	if p.passes%passesPerLook != 0 {
		return
	}
	now := time.Now()
	if now.After(p.yieldAt) {
		p.yieldAt, p.processors = now.Add(yieldEvery), int32(runtime.GOMAXPROCS(0))
	} else if polling.Load() < p.processors {
		return
	}
	runtime.Gosched()
}
