//go:build !linux || udapl_portable

package emul

import (
	"runtime"
	"time"
)

// Poller has little to do here, where a wire reads with goroutines of its own.
type Poller struct{ writes writeWatch }

type spinner struct{ passes uint }

// PollerCount is how many pollers suit a device with a socket for each connection.
func PollerCount() int { return min(runtime.GOMAXPROCS(0), 16) }

// NewPoller returns a poller.
func NewPoller() (*Poller, error) { return &Poller{}, nil }

// Close does nothing.
func (*Poller) Close() {}

// Postpone refuses, so the caller sends at once.
func (*Poller) Postpone(Flusher, bool) bool { return false }

func (*Poller) interrupt()      {}
func (*Poller) addSpanning(int) {}
func (*Poller) flush()          {}
func (*Poller) park(w *waiter)  { <-w.signals }

// progress makes way for the wire's goroutines. Go looks at the network only
// when a processor is idle, or every 10 ms, so yielding alone is not enough.
func (*Poller) progress(spin *spinner) {
	const passesPerPause, pause = 256, 20 * time.Microsecond
	spin.passes++
	if spin.passes%passesPerPause == 0 {
		time.Sleep(pause)
	} else {
		runtime.Gosched()
	}
}
