package rc

import "time"

// InfiniBand counts on a link that loses nothing. UDP drops what a socket cannot hold,
// so this file is TCP's answer to that: a congestion window (RFC 5681), and a
// retransmission timer that follows the round trip (RFC 6298).

// The window's sizes, in packets.
const (
	initialWindow = 32
	maxWindow     = 256
	// windowAfterNAK is the least that a NAK leaves. Only later packets reveal a loss
	// quickly, so there must be some.
	windowAfterNAK     = 16
	windowAfterTimeout = 2
)

// window is how many packets may await their acknowledgement or response.
type window struct {
	size      int
	threshold int // it doubles each round trip up to here, and then grows by one
	credit    int // packets acknowledged towards the next one
}

func newWindow() window { return window{size: initialWindow, threshold: maxWindow} }

func (w *window) grow(acknowledged int) {
	if w.size < w.threshold {
		w.size = min(w.size+acknowledged, w.threshold)
		return
	}
	w.credit += acknowledged
	if w.credit >= w.size {
		w.credit, w.size = 0, min(w.size+1, maxWindow)
	}
}

// halve stops at floor, and never grows the window.
func (w *window) halve(floor int) {
	w.threshold = max(w.size/2, floor)
	w.size, w.credit = min(w.size, w.threshold), 0
}

func (w *window) collapse() {
	if w.size > windowAfterTimeout {
		w.halve(windowAfterNAK)
		w.size = windowAfterTimeout
	}
}

const (
	firstTimeout = 50 * time.Millisecond
	// minTimeout leaves room for a delayed ACK.
	minTimeout = 4 * time.Millisecond
	maxTimeout = time.Second
)

// roundTrip estimates how long an acknowledgement takes.
type roundTrip struct {
	mean, deviation time.Duration
	// timeout is how long to wait before sending again.
	timeout time.Duration
}

func (r *roundTrip) sample(took time.Duration) {
	if r.mean == 0 {
		r.mean, r.deviation = took, took/2
	}
	r.deviation += ((r.mean - took).Abs() - r.deviation) / 4
	r.mean += (took - r.mean) / 8
	r.reset()
}

// reset undoes backOff, once there is an estimate.
func (r *roundTrip) reset() {
	if r.mean != 0 {
		r.timeout = min(r.mean+max(4*r.deviation, minTimeout), maxTimeout)
	}
}

func (r *roundTrip) backOff() { r.timeout = min(2*r.timeout, maxTimeout) }
