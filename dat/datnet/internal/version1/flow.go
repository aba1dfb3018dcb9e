package version1

import "github.com/udapl/udapl/dat/internal/engine"

const (
	// credits is how many receives each end posts, and so how many statuses may be
	// sent and not yet seen.
	credits = 32
	// sendSlots is how many statuses the device may hold. One in signalEvery asks
	// for a completion, which frees the slots before it too.
	sendSlots   = 32
	signalEvery = sendSlots / 2
)

// flow is one end's account of both directions. It decides when a status is
// sent and whether the peer's makes sense, and does no I/O.
type flow struct {
	window uint64
	now    status // the truth about this end
	told   status // the last that was sent
	peer   status // the last that was received

	sent, completed uint64 // statuses
	// The statuses, counted from 1, that announced the latest bytes and the close.
	lastBytes, farewell uint64
	// awaited means that the peer is waiting for a status: to begin, or to end its Close.
	awaited bool
	// mute means that this end accepted, and has yet to hear from the dialler.
	mute bool
}

// newFlow has the dialler speak first. Some iWARP devices fail a connect
// if data comes on the heels of the accept.
func newFlow(window int, dialled bool) flow {
	return flow{window: uint64(window), awaited: dialled, mute: !dialled}
}

func (f *flow) readable() int { return int(f.peer.written - f.now.consumed) }
func (f *flow) writable() int { return int(f.window - (f.now.written - f.peer.consumed)) }

// stride is how many bytes are worth a status. Two to a window keep both ends busy.
func (f *flow) stride() int { return int(f.window / 2) }

// due reports whether a status should be sent, and may be.
func (f *flow) due() bool {
	left := credits - (f.sent - f.peer.seen)
	switch {
	case f.mute || left == 0 || f.sent-f.completed == sendSlots:
		return false
	case f.now.seen-f.told.seen >= credits/2:
		return true
	case left == 1:
		// The last credit is kept for returning the peer's, or both ends could run out.
		return false
	}
	return f.awaited || f.now.written != f.told.written || f.now.stage != f.told.stage ||
		f.now.consumed-f.told.consumed >= uint64(f.stride())
}

// send records that f.now has been sent.
func (f *flow) send() {
	f.sent++
	if f.now.written != f.told.written {
		f.lastBytes = f.sent
	}
	if f.now.stage == closed && f.told.stage != closed {
		f.farewell = f.sent
	}
	f.told, f.awaited = f.now, false
}

// receive takes the peer's status, unless it is impossible.
func (f *flow) receive(s status) error {
	switch {
	case s.stage < f.peer.stage || s.stage > closed:
		return engine.ProtocolError("the peer went from stage %d to %d", f.peer.stage, s.stage)
	case s.written < f.peer.written || s.written > f.told.consumed+f.window:
		return engine.ProtocolError("the peer claims to have written %d bytes, outside its window", s.written)
	case s.written > f.peer.written && f.peer.stage != open:
		return engine.ProtocolError("the peer wrote after the end of its stream")
	case s.consumed < f.peer.consumed || s.consumed > f.told.written:
		return engine.ProtocolError("the peer claims to have read %d bytes of %d", s.consumed, f.told.written)
	case s.seen < f.peer.seen || s.seen > f.sent:
		return engine.ProtocolError("the peer claims to have seen %d messages of %d", s.seen, f.sent)
	}
	f.awaited = f.awaited || s.stage == closed && f.peer.stage != closed
	f.peer, f.mute = s, false
	f.now.seen++
	return nil
}

// delivered reports whether every byte written is known to be in the peer's ring.
func (f *flow) delivered() bool { return f.now.written == f.told.written && f.peer.seen >= f.lastBytes }

// parted reports whether the peer has seen this end close.
func (f *flow) parted() bool { return f.farewell != 0 && f.peer.seen >= f.farewell }
