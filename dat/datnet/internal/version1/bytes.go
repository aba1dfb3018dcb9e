package version1

// piece returns the part of a ring that starts at a position of its stream: at
// most limit bytes, and at most a stride.
func (l *Link) piece(ring []byte, position uint64, limit int) []byte {
	rest := ring[position%l.flow.window : l.flow.window]
	return rest[:min(len(rest), limit, l.flow.stride())]
}

// Buffered returns how many bytes can be read.
func (l *Link) Buffered() int { return l.flow.readable() }

// Front returns the first of them in place.
func (l *Link) Front() []byte { return l.piece(l.in.Bytes(), l.flow.now.consumed, l.Buffered()) }

// Peek copies the first of them to b.
func (l *Link) Peek(b []byte) int { return copy(b, l.Front()) }

// Consume drops the first n bytes, and hands their room back to the peer.
func (l *Link) Consume(n int) {
	l.flow.now.consumed += uint64(n)
	l.update()
}

// Write takes as much of b as it can now. The peer has consumed what was in that part
// of the ring, so the device is done with it.
func (l *Link) Write(b []byte) int {
	f := &l.flow
	n := copy(l.piece(l.out.Bytes(), f.now.written, f.writable()), b)
	f.now.written += uint64(n)
	l.update()
	if f.told.written != f.now.written {
		l.conn.Urge() // these bytes wait for a credit, and the caller may not be back
	}
	return n
}

// PeerFinished reports whether the peer's last byte has arrived.
func (l *Link) PeerFinished() bool { return l.flow.peer.stage != open }

// PeerClosed reports whether the peer reads no more.
func (l *Link) PeerClosed() bool { return l.flow.peer.stage == closed }

// Finish ends the stream to the peer.
func (l *Link) Finish() {
	l.flow.now.stage = finished
	l.update()
}

// Shut implements engine.Protocol.
func (l *Link) Shut() {
	l.flow.now.stage = closed
	l.update()
}

// Sent implements engine.Protocol. Where the device cannot say what the peer's
// machine has, only the peer's answer will do.
func (l *Link) Sent() bool {
	if l.conn.Engine.IWARP() && !l.conn.SeesAcknowledgements() {
		return l.flow.parted()
	}
	return l.farewellCompleted()
}

func (l *Link) farewellCompleted() bool {
	return l.flow.farewell != 0 && l.flow.completed >= l.flow.farewell
}

// Confirmed implements engine.Protocol.
func (l *Link) Confirmed() bool {
	return l.flow.delivered() || l.PeerClosed() || !l.conn.Engine.IWARP() && l.farewellCompleted()
}
