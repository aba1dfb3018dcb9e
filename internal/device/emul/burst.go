package emul

import "time"

// A system call costs as much as some fifty small posts, so posts that come in
// a burst share one. The first few go at once, and so does a post that answers
// a message, which leaves a request and its reply as fast as without this.
const (
	burstGap   = 3 * time.Microsecond // a longer pause ends a burst
	burstStart = 2                    // posts that are sent at once
	burstBytes = 16 << 10             // as much as this is worth a call of its own
	clockEvery = 8                    // see paused
	// When postponed posts were left to the timer, the program does not come back
	// for them by itself, and so many posts are then sent at once.
	strandedAfter   = 100 * time.Microsecond
	strandedPenalty = 1024
)

// Flusher is something whose output waits for more; see [Poller.Postpone].
type Flusher interface {
	// Flush is called with no lock held. byTimer says that no program came for it.
	Flush(byTimer bool)
}

// Burst decides whether one connection's posts wait for more. The connection's lock guards it.
type Burst struct {
	last    time.Duration // when the last post that was timed returned
	posts   int
	waiting int    // of them, those postponed
	bytes   uint64 // not yet sent
	penalty int
	listed  bool // with the poller
}

// Postpone reports whether a post that has just added bytes to q can wait for more. If so,
// f's Flush follows, and asks Due. If not, the caller sends, and calls Sent.
func (b *Burst) Postpone(q *QP, f Flusher, bytes uint64) bool {
	b.bytes += bytes
	if b.penalty > 0 {
		b.penalty--
		return false
	}
	b.posts++
	if b.posts <= burstStart {
		return false
	}
	if b.paused() {
		b.posts = 1
		return false
	}
	if b.bytes >= burstBytes || q.Sends.Full() || q.spansPollers() {
		return false
	}
	b.waiting++
	b.listed = q.poller.Postpone(f, b.listed)
	return b.listed
}

// paused reports whether the program has paused since it was last asked. Reading the clock
// is a sixth of a post's cost, so once many posts wait it is read for only some.
func (b *Burst) paused() bool {
	if b.waiting > clockEvery && b.waiting%clockEvery != 0 {
		return false
	}
	before := b.last
	b.last = Now()
	return b.last-before > burstGap
}

// Due reports whether Flush has posts to send.
func (b *Burst) Due(byTimer bool) bool {
	b.listed = false
	if b.bytes == 0 {
		return false
	}
	if byTimer && Now()-b.last > strandedAfter {
		b.penalty = strandedPenalty
	}
	return true
}

// Sent notes that the program's posts have gone.
func (b *Burst) Sent() {
	b.Drained()
	// Only a post that could be postponed compares the time.
	if b.posts >= burstStart {
		b.last = Now()
	}
}

// Drained notes that the posts have gone with some other output.
func (b *Burst) Drained() { b.bytes, b.waiting = 0, 0 }

// Heard notes a message or a response from the peer, which the next post may answer.
func (b *Burst) Heard() { b.posts = 0 }
