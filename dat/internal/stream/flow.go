package stream

import "github.com/udapl/udapl/dat/internal/engine"

const (
	// minReceives is how many receives an end always has posted, and maxReceives the
	// most. Each that the peer knows of is a credit for one message.
	minReceives, maxReceives = 6, 24
	// reservedCredits are not for ordinary messages. One is for returning the peer's
	// credits, or both ends could run out. The last is for closing.
	reservedCredits = 2
)

// flow is one end's account of both directions. It decides when a message is sent
// and whether the peer's makes sense, and does no I/O.
type flow struct {
	window uint64
	now    header // the truth about this end
	told   header // the last that was sent
	peer   header // the last that was received

	sent             uint32 // messages, modulo 2^32
	written, arrived uint64 // payload bytes sent, and received
	unseen           int    // the messages up to the last with payload that the peer has yet to see

	mute     bool // nothing may be sent yet
	greeting bool // a message is owed, even with nothing to say
	finished bool // the last message has been sent
}

func newFlow() flow {
	start := header{receives: receiveList{count: minReceives}}
	return flow{now: start, told: start, peer: start}
}

// credits returns the peer's receives that this end has yet to use.
func (f *flow) credits() receiveList { return f.peer.receives.skip(int(f.sent - f.peer.seen)) }

// peerCredits returns the receives here that the peer knows of, and has yet to fill.
func (f *flow) peerCredits() receiveList { return f.told.receives.skip(int(f.now.seen - f.told.seen)) }

// room returns how many more bytes the window lets this end send.
func (f *flow) room() int { return int(f.window - (f.written - f.peer.consumed)) }

func (f *flow) unread() int { return int(f.arrived - f.now.consumed) }

// owesCredits reports whether the peer should hear of the receives posted since it
// last did: because it is running low, or so that it can give large ones back.
func (f *flow) owesCredits() bool {
	known := f.peerCredits().count
	untold := f.now.receives.skip(known)
	return untold.count > 0 && (known <= f.now.receives.count/2 || f.peer.demand == 0 && untold.hasLarge())
}

// returning reports whether this end should use up credits with empty messages. That
// is the only way for the peer to get a posted buffer back.
func (f *flow) returning() bool { return f.now.demand == 0 && f.credits().hasLarge() }

// due reports whether a message should be sent, and may be, when so many bytes wait.
func (f *flow) due(unsent int) bool {
	credits := f.credits()
	closing := f.now.stage == Closed
	switch {
	case f.mute || f.finished || credits.count == 0:
		return false
	case f.peer.stage == Closed:
		return f.peer.confirm
	case closing && unsent <= credits.capacity():
		return true
	case credits.count < reservedCredits:
		return false
	case f.owesCredits():
		return true
	case credits.count == reservedCredits:
		return false
	}
	return unsent > 0 || f.hasNews() || f.returning()
}

func (f *flow) hasNews() bool {
	now, told := &f.now, &f.told
	return f.greeting || now.stage != told.stage || now.discarding != told.discarding || now.fetched != told.fetched ||
		now.consumed-told.consumed >= f.window/2 || now.demand == 0 && told.demand != 0
}

// send records a message with so much payload, and returns its header. A stage is
// announced only behind the stream's last byte.
func (f *flow) send(payload int, more bool) *header {
	f.sent++
	f.written += uint64(payload)
	if payload > 0 {
		f.unseen = int(f.sent - f.peer.seen)
	}
	stage := f.now.stage
	if more {
		stage = f.told.stage
	}
	f.told, f.greeting = f.now, false
	f.told.stage = stage
	f.finished = stage == Closed || f.peer.stage == Closed
	return &f.told
}

// receive takes the peer's message, unless it is impossible.
func (f *flow) receive(h *header, payload int) error {
	newlySeen := h.seen - f.peer.seen
	switch {
	case f.peerCredits().count == 0:
		return engine.ProtocolError("the peer sent a message without a credit")
	case f.peer.stage == Closed:
		return engine.ProtocolError("the peer sent a message after its last")
	case h.stage < f.peer.stage || h.stage > Closed:
		return engine.ProtocolError("the peer went from stage %d to %d", f.peer.stage, h.stage)
	case payload > 0 && f.peer.stage != Open:
		return engine.ProtocolError("the peer wrote after the end of its stream")
	case f.arrived+uint64(payload) > f.told.consumed+f.window:
		return engine.ProtocolError("the peer wrote %d bytes, outside its window", f.arrived+uint64(payload))
	case h.consumed < f.peer.consumed || h.consumed > f.written:
		return engine.ProtocolError("the peer claims to have read %d bytes of %d", h.consumed, f.written)
	case newlySeen > f.sent-f.peer.seen:
		return engine.ProtocolError("the peer claims to have seen %d messages of %d", h.seen, f.sent)
	case int(newlySeen)+h.receives.count < f.peer.receives.count:
		return engine.ProtocolError("the peer took back a credit")
	}
	f.peer, f.mute = *h, false
	f.unseen = max(f.unseen-int(newlySeen), 0)
	f.arrived += uint64(payload)
	f.now.seen++
	f.now.receives = f.now.receives.skip(1)
	return nil
}
