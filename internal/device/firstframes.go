package device

import "time"

// The rule of first frames: on iWARP, a peer may mishandle the frames that closely follow
// the MPA reply. An acceptor may leave them unread until more bytes come, and a connector
// may take them for part of the reply, and fail. No event tells of either, so an acceptor
// pauses before it speaks first, and a connector that hears nothing sends more bytes.

// FirstFrameWait is the longest that an acceptor holds its frames back for the
// connector's first one. MPA would have it wait for ever, which hangs a program whose
// acceptor speaks first.
const FirstFrameWait = 500 * time.Millisecond

// FirstFramePause stands in for [FirstFrameWait] on a device that cannot hold frames back,
// and so puts off [Established]. It is shorter, as it delays a program that only listens too.
const FirstFramePause = 200 * time.Millisecond

// FirstFrameReminders is how many there are.
const FirstFrameReminders = 2

// FirstFrameReminder returns the pause before reminder n, counted from 0, if there is one.
// A reminder is an operation of no bytes, which makes a silent peer read.
func FirstFrameReminder(n int) (time.Duration, bool) {
	pauses := [FirstFrameReminders]time.Duration{200 * time.Millisecond, 2 * time.Second}
	if n >= len(pauses) {
		return 0, false
	}
	return pauses[n], true
}
