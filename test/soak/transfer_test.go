//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// The workload "transfer" has one connection with an EVD of its own, which goes
// through a few laps. In each, the server lends memory, as a region or a window.
// The client reads it, overwrites it, and sends a burst of messages behind the
// writes. The server may be slow to post its receives.
func init() { workloads["transfer"] = workload{serveTransfers, visitTransfer} }

const (
	maxLent    = 512 << 10
	maxMessage = 96 << 10
	// margin lies on each side of a window, and must stay as it is.
	margin = 64
)

type lap struct {
	lent               int // bytes
	window, invalidate bool
	messages           []int // their sizes
}

type transferEnd int

const (
	clientDisconnects transferEnd = iota // gracefully, with the last burst still posted
	clientAborts
	clientCloses
	serverAborts
	serverCloses
)

type transferPlan struct {
	laps    []lap
	starved bool
	end     transferEnd
}

// The streams of a plan's data. Each message has one after these.
const (
	streamPlan = iota
	streamTiming
	streamRead
	streamWritten
	firstMessageStream
	streamsPerLap = 100
)

func planTransfer(client hello) transferPlan {
	random := client.random(streamPlan)
	plan := transferPlan{starved: random.IntN(3) == 0, end: transferEnd(max(0, random.IntN(9)-4))}
	// The first lap lends nothing, because on iWARP the client must speak first.
	plan.laps = []lap{{messages: []int{1}}}
	for range 1 + random.IntN(4) {
		l := lap{lent: anySize(random, maxLent), window: random.IntN(2) == 0, invalidate: random.IntN(2) == 0}
		for range 1 + random.IntN(12) {
			l.messages = append(l.messages, anySize(random, maxMessage)-1)
		}
		plan.laps = append(plan.laps, l)
	}
	return plan
}

// transferSide is either end of the connection.
type transferSide struct {
	*endpoint
	transferPlan
	owner
	ctx    context.Context
	events *evd.EVD
	// messages has a buffer for each message of each lap, and offers one for each lap's offer.
	messages [][]dat.Segment
	offers   *ia.LMR
}

func newTransferSide(ctx context.Context, h *host, client hello) (s *transferSide, err error) {
	s = &transferSide{transferPlan: planTransfer(client), owner: owner{host: h}, ctx: ctx}
	if s.events, err = s.newEVD(); err != nil {
		return s, err
	}
	if s.offers, err = s.register(len(s.laps)*dat.RemoteSize, dat.LocalAccess); err != nil {
		return s, err
	}
	for _, l := range s.laps {
		region, err := s.register(len(l.messages)*(slices.Max(l.messages)+1), dat.LocalAccess)
		if err != nil {
			return s, err
		}
		var buffers []dat.Segment
		for i, size := range l.messages {
			buffers = append(buffers, region.Segment(i*slices.Max(l.messages), size))
		}
		s.messages = append(s.messages, buffers)
	}
	s.endpoint, err = h.newEndpoint(s.events, nil, client)
	return s, err
}

// free closes the endpoint first, which may still be using the rest.
func (s *transferSide) free() {
	if s.endpoint != nil {
		s.owned = append(s.owned, s.EP)
	}
	s.close()
}

func (s *transferSide) offer(lap int) dat.Segment {
	return s.offers.Segment(lap*dat.RemoteSize, dat.RemoteSize)
}

// await takes events until done holds.
func (s *transferSide) await(what string, done func() bool) error {
	for !done() {
		if s.ended() {
			return fmt.Errorf("waiting for %s: %w", what, s.endedEarly())
		}
		event, err := s.events.Wait(s.ctx)
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if err := s.note(event); err != nil {
			return err
		}
	}
	return nil
}

func (s *transferSide) awaitEstablished() error {
	return s.await("the connection", func() bool { return s.established })
}

func (s *transferSide) awaitArrival() error {
	return s.await("a message", func() bool { return len(s.arrivals) > 0 })
}

func (s *transferSide) awaitEnd() error { return s.await("the final event", s.ended) }

func (s *transferSide) disconnect(flags dat.CloseFlags) error {
	if err := s.Disconnect(flags); err != nil {
		return err
	}
	return s.awaitEnd()
}

// unlessPlanned excuses an early end that the plan has the other side cause.
func (s *transferSide) unlessPlanned(err error, ends ...transferEnd) error {
	if errors.Is(err, errEnded) && slices.Contains(ends, s.end) {
		return nil
	}
	return err
}

func visitTransfer(ctx context.Context, v visit) error {
	s, err := newTransferSide(ctx, v.host, v.hello)
	defer s.free()
	if err != nil {
		return err
	}
	for i := 1; i < len(s.laps); i++ {
		if err := s.postRecv(s.offer(i)); err != nil {
			return err
		}
	}
	release, err := s.connect(v)
	defer release()
	if err != nil {
		return err
	}
	if err := s.awaitEstablished(); err != nil {
		return err
	}
	return s.unlessPlanned(s.runClient(), serverAborts, serverCloses)
}

func (s *transferSide) runClient() error {
	for i := range s.laps {
		if err := s.clientLap(i); err != nil {
			return fmt.Errorf("lap %d: %w", i, err)
		}
	}
	switch s.end {
	case clientDisconnects:
		if err := s.disconnect(dat.Graceful); err != nil {
			return err
		}
		return s.checkCleanEnd()
	case clientAborts:
		return s.disconnect(dat.Abrupt)
	case clientCloses:
		return nil
	}
	return s.awaitEnd()
}

func (s *transferSide) clientLap(i int) error {
	l := s.laps[i]
	var invalidate dat.RemoteKey
	if l.lent > 0 {
		if err := s.awaitArrival(); err != nil {
			return err
		}
		s.arrivals = s.arrivals[1:]
		remote, err := dat.ParseRemote(s.offer(i).Bytes())
		if err != nil {
			return err
		}
		if err := s.readAndOverwrite(i, remote); err != nil {
			return err
		}
		if l.window && l.invalidate && s.host.Attributes().ScopeEP {
			invalidate = remote.Key
		}
	}
	for n, buffer := range s.messages[i] {
		s.fill(buffer.Bytes(), i*streamsPerLap+firstMessageStream+n)
		request := dat.Request{Op: dat.OpSend, Segments: []dat.Segment{buffer}}
		last := n == len(l.messages)-1
		if last {
			request.Invalidate = invalidate
		}
		if err := s.post(request, last || n%3 == 0); err != nil {
			return err
		}
	}
	return nil
}

func (s *transferSide) readAndOverwrite(lap int, remote dat.Remote) error {
	local, err := s.register(s.laps[lap].lent, dat.LocalAccess|dat.ReadTarget)
	if err != nil {
		return err
	}
	lastRead, err := s.postInPieces(dat.OpRead, local, remote)
	if err != nil {
		return err
	}
	if err := s.await("the reads", func() bool { return s.succeeded >= lastRead }); err != nil {
		return err
	}
	if err := s.verify(local.Bytes(), lap*streamsPerLap+streamRead); err != nil {
		return fmt.Errorf("reading: %w", err)
	}
	s.fill(local.Bytes(), lap*streamsPerLap+streamWritten)
	_, err = s.postInPieces(dat.OpWrite, local, remote)
	return err
}

// postInPieces moves all of local, and returns the cookie that the last piece should have.
func (s *transferSide) postInPieces(op dat.Op, local *ia.LMR, remote dat.Remote) (dat.Cookie, error) {
	size := len(local.Bytes())
	piece := size/(1+size%7) + 1
	last := s.posted
	for offset := 0; offset < size; offset += piece {
		length := min(piece, size-offset)
		request := dat.Request{Op: op, Segments: []dat.Segment{local.Segment(offset, length)}, Remote: remote.Slice(offset, length)}
		if err := s.post(request, op == dat.OpRead && offset+length == size); err != nil {
			return 0, err
		}
		last++
	}
	return last, nil
}

func serveTransfers(h *host) (port uint16, stop func() error, err error) {
	requests, err := evd.New(h.IA, evd.Config{})
	if err != nil {
		return 0, nil, err
	}
	point, err := h.Listen(dat.AnyQualifier, requests, ia.ListenOptions{})
	if err != nil {
		return 0, nil, err
	}
	listening, stopListening := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			event, err := requests.Wait(listening)
			if listening.Err() != nil {
				return
			}
			client, helloErr := parseHello(event.PrivateData)
			if err := errors.Join(err, helloErr); err != nil {
				h.fail(err)
				return
			}
			running.Go(func() { h.judge("transfer", client, serveTransfer(h, event.CR, client)) })
		}
	})
	return point.Qualifier().Port(), func() error {
		stopListening()
		running.Wait()
		return errors.Join(point.Close(), requests.Close())
	}, nil
}

func serveTransfer(h *host, request dat.CR, client hello) error {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	s, err := newTransferSide(ctx, h, client)
	defer s.free()
	if err != nil {
		return err
	}
	s.starved = s.starved && h.waitsForReceives()
	if !s.starved {
		for _, buffer := range slices.Concat(s.messages...) {
			if err := s.postRecv(buffer); err != nil {
				return err
			}
		}
	}
	if err := s.Accept(request, acceptOptions(h, client)); err != nil {
		return err
	}
	return s.unlessPlanned(s.runServer(), clientAborts, clientCloses)
}

func (s *transferSide) runServer() error {
	if err := s.awaitEstablished(); err != nil {
		return err
	}
	for i, l := range s.laps {
		var lent *ia.LMR
		var err error
		if l.lent > 0 {
			lent, err = s.lend(i)
		}
		if err != nil {
			return fmt.Errorf("lap %d: %w", i, err)
		}
		if i == len(s.laps)-1 && s.end >= serverAborts {
			return s.interrupt()
		}
		if err := s.takeBurst(i); err != nil {
			return fmt.Errorf("lap %d: %w", i, err)
		}
		if err := s.checkLent(i, lent); err != nil {
			return fmt.Errorf("lap %d: %w", i, err)
		}
	}
	if err := s.awaitEnd(); err != nil {
		return err
	}
	return s.checkCleanEnd()
}

// interrupt ends the connection while the client is using it.
func (s *transferSide) interrupt() error {
	dawdle(s.random(streamTiming))
	if s.end == serverCloses {
		return nil
	}
	return s.disconnect(dat.Abrupt)
}

// lend offers the client a lap's memory, and returns the region around it.
func (s *transferSide) lend(lap int) (*ia.LMR, error) {
	size := s.laps[lap].lent
	region, err := s.register(margin+size+margin, dat.AllPrivileges)
	if err != nil {
		return nil, err
	}
	segment := region.Segment(margin, size)
	s.fill(segment.Bytes(), lap*streamsPerLap+streamRead)
	remote := region.Remote().Slice(margin, size)
	if s.laps[lap].window && s.host.Attributes().ScopeEP {
		window, err := s.host.zone.NewRMR(ia.RMRConfig{})
		if err != nil {
			return nil, err
		}
		s.owned = append(s.owned, window)
		remote, err = s.PostBind(s.posted+1, dat.CompletionDefault, window, segment, dat.RemoteRead|dat.RemoteWrite)
		if err != nil {
			return region, unlessEnding(err)
		}
		s.posted++
		s.signalled = s.posted
	}
	copy(s.offer(lap).Bytes(), remote.Encode())
	// With no completion asked for, the client's disconnect has none to flush.
	return region, s.post(dat.Request{Op: dat.OpSend, Segments: []dat.Segment{s.offer(lap)}}, false)
}

func (s *transferSide) takeBurst(lap int) error {
	timing := s.random(lap*streamsPerLap + streamTiming)
	for n, buffer := range s.messages[lap] {
		if s.starved {
			dawdle(timing)
			if err := s.postRecv(buffer); err != nil {
				return err
			}
		}
		if err := s.awaitArrival(); err != nil {
			return err
		}
		if err := s.takeMessage(buffer.Bytes(), buffer.Length, lap*streamsPerLap+firstMessageStream+n); err != nil {
			return err
		}
	}
	return nil
}

func (s *transferSide) checkLent(lap int, region *ia.LMR) error {
	if region == nil {
		return nil
	}
	memory, size := region.Bytes(), s.laps[lap].lent
	if slices.Max(slices.Concat(memory[:margin], memory[margin+size:])) != 0 {
		return errors.New("a write went outside the memory that was lent")
	}
	return s.verify(memory[margin:margin+size], lap*streamsPerLap+streamWritten)
}

// acceptOptions gives up early on a client that may have been killed.
func acceptOptions(h *host, client hello) ep.AcceptOptions {
	options := ep.AcceptOptions{Transport: h.transport, Timeout: testenv.Patience / 2}
	if client.mortal {
		options.Timeout = testenv.Patience / 8
	}
	return options
}
