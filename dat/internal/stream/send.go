package stream

import (
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pool"
)

const (
	// maxInFlight is how many messages the device may hold.
	maxInFlight = 24
	// A message asks for a completion, which frees the buffers before it too, once so
	// many messages or bytes of buffer have gone without.
	signalMessages, signalBytes = 8, 256 << 10
	// Stride is what one Write copies of a long slice: enough to be worth a system call,
	// and little enough to be in the processor's cache for it. With its headers it fits
	// in four of TCP's largest packets, where 256 KiB would need a fifth.
	Stride = 255 << 10
	// maxTail is the longest rest of a slice that goes with the stride before it.
	maxTail = 8 << 10
	// maxHeldWrite is the longest write that is copied aside to wait for a credit.
	maxHeldWrite = 8 << 10

	// starvedDemand is the least that an end asks for once it has run out of credits.
	starvedDemand = 64 << 10
	// demandPerWrite is how many writes like the present one it wants room for.
	demandPerWrite = 4
	// decayInterval is how often demand is lowered to what the traffic needs.
	decayInterval = 250 * time.Millisecond
)

type sender struct {
	// held has the bytes that were written and wait for a credit.
	held      queue
	dropped   bool // some never got one
	deferring bool // they wait for more too, unless a message goes anyway

	inFlight [ringSize]*pool.Buffer // by the number of the message
	retired  uint32                 // the messages that have completed
	// reserve is the connection's own, for when the pool has nothing.
	reserve     *pool.Buffer
	reserveBusy bool

	unsignalled, unsignalledBytes int
	signalling                    bool // an empty write is on its way, to get a completion

	decaying    chore.Chore
	sentAtDecay uint32
	peakDemand  int // since the last decay

	requests     [batchSize]dat.Request
	sendSegments [batchSize]dat.Segment
}

// Room returns how many more bytes the window allows.
func (s *Stream) Room() int { return s.flow.room() - s.held.length }

// Held returns how many bytes wait for a credit.
func (s *Stream) Held() int { return s.held.length }

// Write takes as much of b as it can now. It takes only what fits in receives that the
// peer has posted, so closing can deliver it all without the help of the peer's process.
func (s *Stream) Write(b []byte) int {
	length := len(b)
	if length > Stride+maxTail {
		b = b[:Stride]
	}
	b = b[:min(len(b), s.Room())]
	if len(b) == 0 {
		return 0
	}
	s.expect(length)
	sent := s.transmit(b)
	switch {
	case sent > 0 || s.conn.Err != nil:
		return sent
	case len(b) <= maxHeldWrite && s.held.length+len(b) <= min(s.flow.credits().capacity(), Stride):
		s.hold(b)
		return len(b)
	case s.starved():
		s.demand(max(2*s.flow.told.demand, starvedDemand))
	}
	return 0
}

// WriteAll takes all of head and body, which must be within [Stream.Room].
func (s *Stream) WriteAll(head, body []byte) {
	s.deferring = false
	s.expect(len(body))
	s.append(head)
	body = body[s.transmit(body):]
	if s.held.length+len(body) > 0 {
		s.hold(body)
	}
}

// Defer is like [Stream.WriteAll], but the bytes need not leave before the next call of
// that or of [Stream.AppendDeferred].
func (s *Stream) Defer(head, body []byte) {
	s.deferring = true
	s.append(head)
	s.append(body)
}

// AppendDeferred adds the messages for deferred bytes to requests, which the caller must
// post before it uses the stream again. If bytes are still held, [Stream.WriteAll] follows.
func (s *Stream) AppendDeferred(requests []dat.Request) []dat.Request {
	if !s.deferring {
		return requests
	}
	s.deferring = false
	if s.conn.Err != nil || !s.conn.Established || s.flow.now.stage != Open || s.flow.peer.stage == Closed {
		return requests
	}
	s.decaying.Schedule()
	composed, _ := s.composeBatch(nil)
	return append(requests, composed...)
}

func (s *Stream) append(b []byte) {
	if s.conn.Err != nil {
		return
	}
	if err := s.held.write(b); err != nil {
		s.dropped = true
		s.conn.End(engine.WithErrno(err))
	}
}

func (s *Stream) starved() bool { return s.flow.credits().count <= reservedCredits }

func (s *Stream) hold(b []byte) {
	if s.starved() {
		s.demand(max(starvedDemand, demandPerWrite*s.held.length))
	}
	s.conn.Urge() // the caller may not be back
	s.append(b)
}

// expect asks for receives that suit writes of this length.
func (s *Stream) expect(length int) {
	if length > pool.Size1K.Payload() {
		s.demand(demandPerWrite * min(length, MaxWindow/demandPerWrite))
	}
}

func (s *Stream) demand(bytes int) {
	bytes = min(bytes, int(s.flow.window))
	s.peakDemand = max(s.peakDemand, bytes)
	s.flow.now.demand = max(s.flow.now.demand, bytes)
}

// transmit posts the messages that are due. They carry the held bytes, and then as
// many of b as it returns.
func (s *Stream) transmit(b []byte) (taken int) {
	if !s.conn.Established {
		return 0
	}
	if s.flow.peer.stage == Closed {
		s.held.discard()
	} else if s.flow.now.stage == Closed && !s.proofChosen {
		s.chooseProof()
	}
	for more := true; more && s.conn.Err == nil; {
		requests, copied := s.composeBatch(b[taken:])
		taken += copied
		if len(requests) > 0 {
			s.post(requests)
		}
		more = len(requests) == batchSize
	}
	return taken
}

// composeBatch returns the next messages that can go, and how much of b they take.
func (s *Stream) composeBatch(b []byte) (requests []dat.Request, taken int) {
	for n := range batchSize {
		copied, ok := s.compose(n, b[taken:])
		if !ok {
			return s.requests[:n], taken
		}
		taken += copied
	}
	return s.requests[:], taken
}

// compose makes the next message into request i, if one can go. It returns how much
// of b that takes.
func (s *Stream) compose(i int, b []byte) (copied int, ok bool) {
	f := &s.flow
	unsent := s.held.length + len(b)
	if f.sent-s.retired == maxInFlight || !f.due(unsent) || s.deferring && !f.due(0) {
		return 0, false
	}
	credits := f.credits()
	size := min(unsent, credits.first().Payload())
	buffer := s.sendBuffer(size)
	if buffer == nil {
		return 0, false
	}
	size = min(size, buffer.Class.Payload())
	if credits.count == 1 && size < unsent {
		s.freeSend(buffer) // the last credit is for the last message
		return 0, false
	}
	payload := buffer.Bytes[headerSize : headerSize+size]
	fromHeld := s.held.peek(payload, 0)
	s.held.skip(fromHeld)
	copied = copy(payload[fromHeld:], b)

	s.inFlight[f.sent%ringSize] = buffer
	f.send(size, s.held.length > 0).put(buffer.Bytes)
	s.sendSegments[i] = buffer.Segment(headerSize + size)
	request := &s.requests[i]
	request.Op, request.Cookie, request.Segments = dat.OpSend, dat.Cookie(f.sent), s.sendSegments[i:i+1]
	request.Flags = s.completionFlags(buffer)
	return copied, true
}

// completionFlags asks for few completions, since each wakes whoever waits for input.
func (s *Stream) completionFlags(buffer *pool.Buffer) dat.CompletionFlags {
	s.unsignalled++
	s.unsignalledBytes += len(buffer.Bytes)
	due := s.unsignalled >= signalMessages || s.unsignalledBytes >= signalBytes
	if !due && buffer != s.reserve && !s.flow.finished {
		return dat.CompletionSuppress
	}
	s.unsignalled, s.unsignalledBytes = 0, 0
	return dat.CompletionDefault
}

func (s *Stream) post(requests []dat.Request) {
	_, err := s.conn.Endpoint.Post(requests)
	if err == nil && s.probing && s.flow.finished && s.flow.peer.stage != Closed {
		// The peer's device answers this only once it has all that came before.
		err = s.conn.Endpoint.PostRead(0, dat.CompletionDefault, s.Peer.Probe, s.conn.Engine.ProbeTarget())
	}
	s.decaying.Schedule()
	s.conn.CheckPost(err)
}

// sendBuffer returns nil only while the reserve is in flight, so a completion is coming.
func (s *Stream) sendBuffer(size int) *pool.Buffer {
	if buffer := s.conn.Engine.Pool.Borrow(pool.ClassFor(size), pool.Size256); buffer != nil {
		return buffer
	}
	if s.reserveBusy {
		return nil
	}
	s.reserveBusy = true
	return s.reserve
}

func (s *Stream) freeSend(buffer *pool.Buffer) {
	if buffer == s.reserve {
		s.reserveBusy = false
	} else {
		buffer.Free()
	}
}

// retire frees the buffers of the messages up to this one.
func (s *Stream) retire(message uint32) {
	for ; s.retired != message; s.retired++ {
		slot := &s.inFlight[s.retired%ringSize]
		s.freeSend(*slot)
		*slot = nil
	}
}

func (s *Stream) freeSends() {
	for i, buffer := range s.inFlight {
		if buffer != nil {
			s.freeSend(buffer)
			s.inFlight[i] = nil
		}
	}
	if s.reserve != nil {
		s.reserve.Free()
	}
	s.dropped = s.dropped || s.held.length > 0
	s.held.discard()
	s.decaying.Stop()
}

// decay lowers the demand, and has an idle stream give back all that it borrowed at
// either end. No timer runs after that.
func (s *Stream) decay() {
	f := &s.flow
	idle := f.sent == s.sentAtDecay
	f.now.demand = max(s.peakDemand, f.now.demand/demandPerWrite)
	if idle || f.now.demand <= pool.Size1K.Payload() {
		f.now.demand = 0
	}
	s.sentAtDecay, s.peakDemand = f.sent, 0
	s.transmit(nil)
	if idle && s.unsignalled > 0 && !s.signalling && s.conn.Err == nil {
		s.unsignalled, s.unsignalledBytes, s.signalling = 0, 0, true
		s.conn.CheckPost(s.conn.Endpoint.PostWrite(dat.Cookie(f.sent), dat.CompletionDefault, s.Peer.Probe))
	}
	if !idle || s.unsignalled > 0 {
		s.decaying.Schedule()
	}
}
