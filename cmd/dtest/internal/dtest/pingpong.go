package dtest

import (
	"context"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
)

// pingPong is a series of round trips that the client starts. An end prepares and sends, and
// awaits and checks; only the time from its send to the answer counts.
type pingPong struct {
	name   testName
	size   int
	rounds int
	// The client times count rounds from first. The server times from each answer
	// to the next round, and so starts one sooner.
	first, count int
	verified     coverage

	prepare, send, await, check func(round int) error
}

func (l *link) runPingPong(r pingPong) error {
	samples := newSampler(r.count)
	progress := l.progress(r.name, r.rounds)
	defer progress.Stop()
	var sent time.Time
	var elapsed time.Duration
	transmit := func(round int) error {
		if err := r.prepare(round); err != nil {
			return err
		}
		sent = time.Now()
		return r.send(round)
	}
	receive := func(round int) error {
		if err := r.await(round); err != nil {
			return err
		}
		if round >= r.first && round < r.first+r.count {
			trip := time.Since(sent)
			elapsed += trip
			samples.add(trip / 2)
		}
		return r.check(round)
	}
	steps := []func(int) error{transmit, receive}
	if l.role == roleServer {
		steps = []func(int) error{receive, transmit}
	}
	for round := range r.rounds {
		for _, step := range steps {
			if err := step(round); err != nil {
				return fmt.Errorf("round %d with %d bytes: %w", round+1, r.size, err)
			}
		}
		progress.Add(1)
	}
	result := roundTrips(r.name, r.size, r.count, elapsed, samples)
	result.Verified = r.verified
	return l.record(result, nil)
}

// goPingPong puts count timed rounds between two that carry fresh data, which is
// checked where it lands. With -D every round does.
func (l *link) goPingPong(ctx context.Context, name testName, count int, incoming []byte, send func(signal bool) error, await func() error) pingPong {
	rounds := count + 3
	checked := func(round int) bool { return round == 0 || round >= rounds-1 || l.has(flagCheckEach) }
	data := func(from role, round int) pattern { return pattern{name, from, len(incoming), round} }
	return pingPong{
		name: name, size: len(incoming), rounds: rounds, first: 2, count: count, verified: everyByte,
		prepare: func(round int) error {
			if !checked(round) {
				return nil
			}
			if err := l.drain(ctx); err != nil {
				return err
			}
			data(l.role, round).fill(l.source.Bytes()[:len(incoming)])
			return nil
		},
		// The source must be this end's again before it is refilled.
		send:  func(round int) error { return send(checked(round + 1)) },
		await: func(int) error { return await() },
		check: func(round int) error {
			if !checked(round) {
				return nil
			}
			return data(l.role.other(), round).verify(incoming, 0)
		},
	}
}

func (l *link) pingTest(ctx context.Context) error {
	send := func(signal bool) error {
		return l.post(ctx, dat.Request{Op: dat.OpSend}, l.source.Segment(0, l.size), signal)
	}
	await := func() error {
		_, err := l.await(ctx, dat.OpRecv, l.size)
		return err
	}
	incoming := l.inbox.Bytes()[:l.size]
	if l.goPeer {
		return l.runPingPong(l.goPingPong(ctx, testPing, l.pings, incoming, send, await))
	}

	if l.role == roleClient {
		if err := pause(ctx, cPingPause); err != nil {
			return err
		}
	}
	l.source.Bytes()[0] = cPingByte[l.role]
	want := cPingByte[l.role.other()]
	return l.runPingPong(pingPong{
		name: testPing, size: l.size, rounds: l.pings, first: 1, count: l.pings - 1, verified: someBytes,
		prepare: func(int) error { return nil },
		send:    func(int) error { return send(false) },
		await:   func(int) error { return await() },
		check: func(int) error {
			defer clear(incoming[:1])
			return verifyAll(incoming[:1], 0, want)
		},
	})
}

func (l *link) writePingTests(ctx context.Context) error {
	newPingPong := l.cWritePingPong
	if l.goPeer {
		newPingPong = l.goWritePingPong
	}
	for _, size := range l.sizes() {
		if err := l.runPingPong(newPingPong(ctx, size)); err != nil {
			return err
		}
	}
	return nil
}

// goWritePingPong announces each write with an event, which alone orders memory in
// Go: by immediate data, or else by an empty message behind it.
func (l *link) goWritePingPong(ctx context.Context, size int) pingPong {
	segment := l.source.Segment(0, size)
	send := func(signal bool) error { return l.post(ctx, immediateWrite, segment, signal) }
	await := func() error { return l.awaitImmediate(ctx, size) }
	if !l.has(flagImmediate) {
		send = func(signal bool) error {
			if err := l.post(ctx, dat.Request{Op: dat.OpWrite}, segment, false); err != nil {
				return err
			}
			return l.post(ctx, dat.Request{Op: dat.OpSend}, l.control.Segment(0, 0), signal)
		}
		await = func() error {
			_, err := l.await(ctx, dat.OpRecv, 0)
			return err
		}
	}
	return l.goPingPong(ctx, testWritePing, l.burst, l.target.Bytes()[:size], send, await)
}

// cWritePingPong counts the rounds in the last byte. With -D the server echoes the rest.
func (l *link) cWritePingPong(ctx context.Context, size int) pingPong {
	out, in := l.source.Bytes()[:size], l.target.Bytes()[:size]
	last := size - 1
	echo := l.has(flagCheckEach) && size > 1
	fill := func(round int) (byte, bool) {
		if i := round % (len(cEchoFills) + 1); i < len(cEchoFills) {
			return cEchoFills[i], true
		}
		return 0, false
	}
	r := pingPong{name: testWritePing, size: size, rounds: l.burst, first: 1, count: l.burst - 1, verified: someBytes}
	if echo && l.role == roleClient {
		r.verified = everyByte
	}
	r.prepare = func(round int) error {
		if err := l.drain(ctx); err != nil {
			return err
		}
		if echo && l.role == roleServer {
			copy(out, in)
		} else if echo {
			pattern{testWritePing, l.role, size, round}.fill(out)
			out[0], _ = fill(round) // the one byte that C's server checks
		}
		out[last] = byte(round + 1)
		return nil
	}
	r.send = func(int) error { return l.post(ctx, dat.Request{Op: dat.OpWrite}, l.source.Segment(0, size), true) }
	r.await = func(round int) error { return l.spin(ctx, &in[last], byte(round+1)) }
	r.check = func(round int) error {
		if echo && l.role == roleClient {
			return compare(in, out, 0)
		}
		want, known := fill(round)
		if echo && known {
			return verifyAll(in[:last], 0, want)
		}
		return nil
	}
	return r
}

// spin waits for the peer to write want to *at. Go calls that a data race, but C
// gives no other sign. The poll keeps the compiler from caching the byte, notices
// a connection that has ended, and on soft also does the receiving.
func (l *link) spin(ctx context.Context, at *byte, want byte) error {
	start := time.Now()
	pacer := &l.waiter.Pacer
	pacer.Begin()
	defer pacer.End()
	for *at != want {
		if err := l.pollCompletion(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if time.Since(start) > l.Timeout {
			return fmt.Errorf("%w: no write came in %v (see --timeout)", dat.ErrTimeoutExpired, l.Timeout)
		}
		pacer.Relax()
	}
	return nil
}
